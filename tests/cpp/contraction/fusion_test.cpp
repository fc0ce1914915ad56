#include <gtest/gtest.h>

#include "contraction/trial.h"

namespace gk::testing {
namespace {

using Kind = Instr::Kind;

int64_t countOf(const Trial& trial, Kind kind) {
  return std::ranges::count(trial.kernels().at(0).nests.at(0).body, kind, &Instr::kind);
}

void expectOneRightKernel(const Trial& trial, const std::vector<Bindings>& sizes,
                          double tolerance = 0) {
  EXPECT_EQ(trial.kernels().size(), 1);
  for (const Bindings& each : sizes) trial.expectRight(each, tolerance);
}

TEST(Epilogue, TakesABiasAReluAndAResidualOfAnotherRank) {
  const Trial trial(R"(graph(%x: f32[b, s, 40], %w: f32[50, 40], %bias: f32[50], %r: f32[s, 50]) {
      %h = aten.linear.default(%x, %w, %bias)
      %a = aten.relu.default(%h)
      %y = aten.add.Tensor(%a, %r, 1)
      return %h, %y })");
  expectOneRightKernel(trial, {{{"b", 3}, {"s", 37}}, {{"b", 1}, {"s", 2}}, {{"b", 70}, {"s", 3}}});
}

TEST(Epilogue, ReadsSlicesOfOneProductAsSiblings) {
  const Trial trial(R"(graph(%x: f32[m, 24], %w: f32[24, 64]) {
      %h = aten.mm.default(%x, %w)
      %gate = aten.slice.Tensor(%h, 1, 0, 32, 1)
      %up = aten.slice.Tensor(%h, 1, 32, 64, 1)
      %y = aten.mul.Tensor(%gate, %up)
      return %y })");
  expectOneRightKernel(trial, {{{"m", 8}}, {{"m", 75}}});
  EXPECT_EQ(countOf(trial, Kind::Contract), 2);
}

TEST(Epilogue, SeesTheCoordinatesOfItsBox) {
  const Trial trial(R"(graph(%x: f32[m, 300], %w: f32[300, m]) {
      %h = aten.mm.default(%x, %w)
      %y = aten.tril.default(%h, 1)
      return %y })");
  expectOneRightKernel(trial, {{{"m", 101}}});
}

TEST(Epilogue, ReducesRowsInTheirTaskOrAfterAllHaveMet) {
  const Trial trial(R"(symbol n min=1
    graph(%x: f32[m, 96], %w: f32[n, 96]) {
      %h = aten.linear.default(%x, %w, none)
      %top = aten.amax.default(%h, [1], true)
      %y = aten.sub.Tensor(%h, %top, 1)
      %total = aten.sum.dim_IntList(%y, [1], false, none)
      return %y, %total })");
  const Bindings tall{{"m", 300}, {"n", 40}}, wide{{"m", 9}, {"n", 900}};
  EXPECT_FALSE(trial.blocking(tall, 2).shares);
  EXPECT_TRUE(trial.blocking(wide, 2).shares);
  expectOneRightKernel(trial, {tall, wide, {{"m", 1}, {"n", 700}}});
}

TEST(Epilogue, ReducesEachHeadOfARow) {
  const Trial trial(R"(graph(%x: f32[m, 64], %w: f32[64, 120]) {
      %h = aten.mm.default(%x, %w)
      %heads = aten.view.default(%h, [-1, 6, 20])
      %y = aten.cumsum.default(%heads, 2, none)
      return %y })");
  expectOneRightKernel(trial, {{{"m", 90}}, {{"m", 2}}});
}

TEST(Epilogue, NeverRepeatsAProduct) {
  const Trial trial(R"(graph(%x: f32[64, 64], %w: f32[64, 64], %r: f32[9, 1, 1]) {
      %h = aten.mm.default(%x, %w)
      %y = aten.mul.Tensor(%h, %r)
      return %y })");
  EXPECT_EQ(trial.kernels().size(), 2);
  trial.expectRight();
}

TEST(Factor, IsComputedAsItIsPacked) {
  const Trial trial(R"(graph(%x: f32[m, 280], %q: i8[45, 280], %scale: f32[45, 1]) {
      %a = aten.relu.default(%x)
      %w = aten.mul.Tensor(%q, %scale)
      %y = aten.linear.default(%a, %w, none)
      return %y })");
  expectOneRightKernel(trial, {{{"m", 1}}, {{"m", 7}}, {{"m", 70}}});
}

TEST(Factor, MayHaveItsTermsInSeveralRuns) {
  const Trial trial(R"(graph(%x: f32[4, m, d], %w: f32[30, 4 * d]) {
      %t = aten.transpose.int(%x, 0, 1)
      %rows = aten.flatten.using_ints(%t, 1, 2)
      %y = aten.linear.default(%rows, %w, none)
      return %y })");
  expectOneRightKernel(trial,
                       {{{"m", 50}, {"d", 5}}, {{"m", 50}, {"d", 40}}, {{"m", 2}, {"d", 40}}});
}

TEST(Siblings, OfOneShapeShareANestAndOthersALaunch) {
  const Trial trial(R"(graph(%x: f32[m, 48], %wq: f32[64, 48], %wk: f32[16, 48], %wv: f32[16, 48]) {
      %q = aten.linear.default(%x, %wq, none)
      %k = aten.linear.default(%x, %wk, none)
      %v = aten.linear.default(%x, %wv, none)
      return %q, %k, %v })");
  expectOneRightKernel(trial, {{{"m", 1}}, {{"m", 33}}});
  EXPECT_EQ(trial.kernels()[0].nests.size(), 2);
}

TEST(Attention, IsOneKernelThatStoresNoScores) {
  const Trial trial(
      R"(symbol n min=1
    graph(%q: f32[2, 3, m, 16], %k: f32[2, 1, n, 16], %v: f32[2, 1, n, 16], %mask: f32[m, n]) {
      %keys = aten.transpose.int(%k, 2, 3)
      %scores = aten.matmul.default(%q, %keys)
      %masked = aten.add.Tensor(%scores, %mask, 1)
      %weights = aten._softmax.default(%masked, 3, false)
      %y = aten.matmul.default(%weights, %v)
      return %y })");
  expectOneRightKernel(trial,
                       {{{"m", 1}, {"n", 70}},
                        {{"m", 45}, {"n", 45}},
                        {{"m", 80}, {"n", 7}},
                        {{"m", 3}, {"n", 300}}},
                       1e-5);
  EXPECT_EQ(countOf(trial, Kind::ContractRow), 1);
  EXPECT_EQ(countOf(trial, Kind::Store), 1);
}

}  // namespace
}  // namespace gk::testing
