#include "passes/bounds.h"

#include <gmock/gmock.h>

#include "ir/text.h"

namespace gk {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

Graph guarded(const std::string& body) {
  Graph graph = parseGraph(
      "symbol s0 min=1 max=99 symbol s1 min=1 max=99 "
      "graph(%x: f32[s0], %i: i64[s1]) {" +
      body + " return %y }");
  guardBounds(graph);
  return graph;
}

TEST(GuardBounds, RequiresNothingOfAViewThatProvablyFits) {
  EXPECT_THAT(guarded("%y: f32[s0 - 1] = view(%x) dims=[0] starts=[1] steps=[1]").requirements,
              IsEmpty());
}

TEST(GuardBounds, SendsAViewThatMayNotFitToAten) {
  for (const char* view :
       {"%y: f32[s1] = view(%x) dims=[0] starts=[0] steps=[1]",
        "%y: f32[2] = view(%x) dims=[0] starts=[0] steps=[-1]", "%y: f32[] = view(%x) starts=[1]",
        "%y: f32[s1] = gather(%x) dims=[0]"}) {
    EXPECT_THAT(toText(guarded(view)), HasSubstr("else unfused")) << view;
  }
}

TEST(GuardBounds, ChecksAnIndexOnce) {
  Graph graph = guarded("%y: f32[s1] = gather(%x, %i) dims=[-1]");
  EXPECT_EQ(graph.nodesOf(Op::Check).size(), 1);
  EXPECT_FALSE(guardBounds(graph));
}

}  // namespace
}  // namespace gk
