#include "passes/in_place.h"
#include "passes/nested_writes.h"
#include "support/rewrite.h"

namespace gk::testing {
namespace {

TEST(WriteInPlace, WritesIntoAnInputThatIsAssignedAnyway) {
  expectRewrite(writeInPlace, R"(graph(%x: f32[8], %at: i64[2], %new: f32[2]) {
    %base: f32[8] = copy(%x)
    %y: f32[8] = scatter(%base, %new, %at) dims=[-1]
    %a: f32[8] = assign(%x, %y)
    return %new
  })",
                R"(graph(%x: f32[8], %at: i64[2], %new: f32[2]) {
    %y: f32[8] = scatter(%x, %new, %at) dims=[-1]
    return %new
  })");
}

TEST(WriteInPlace, SparesAnInputThatIsNotAssigned) {
  expectNoRewrite(writeInPlace, R"(graph(%x: f32[8], %at: i64[2], %new: f32[2]) {
    %base: f32[8] = copy(%x)
    %y: f32[8] = scatter(%base, %new, %at) dims=[-1]
    return %y
  })");
}

TEST(WriteInPlace, SparesAValueThatIsReadLater) {
  expectNoRewrite(writeInPlace, R"(graph(%x: f32[8], %at: i64[2], %new: f32[2]) {
    %first: f32[8] = copy(%x)
    %y: f32[8] = scatter(%first, %new, %at) dims=[-1]
    %second: f32[8] = copy(%y)
    %z: f32[8] = scatter_sum(%second, %new, %at) dims=[-1]
    %difference: f32[8] = sub(%z, %y)
    return %difference
  })");
}

TEST(ComposeWrites, DropsAWriteOfWhatIsThere) {
  expectRewrite(composeWrites, R"(graph(%x: f32[8]) {
    %base: f32[8] = copy(%x)
    %y: f32[8] = scatter(%base, %x) dims=[0]
    return %y
  })",
                R"(graph(%x: f32[8]) {
    %base: f32[8] = copy(%x)
    return %base
  })");
}

TEST(ComposeWrites, KeepsAWriteOfOtherValues) {
  expectNoRewrite(composeWrites, R"(graph(%x: f32[8], %new: f32[8]) {
    %base: f32[8] = copy(%x)
    %y: f32[8] = scatter(%base, %new) dims=[0]
    return %y
  })");
}

}  // namespace
}  // namespace gk::testing
