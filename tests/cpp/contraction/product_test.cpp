#include <gtest/gtest.h>

#include <random>
#include <set>

#include "contraction/trial.h"
#include "support/text.h"

namespace gk::testing {
namespace {

using Form = cpu::Blocking::Form;

// Bit 0 of `transposed` stores the left factor by columns, and bit 1 the right.
Trial productOf(int transposed, const std::string& dtype = "f32") {
  return Trial(str("graph(%a: ", dtype, "[m, k]", transposed & 1 ? "{1, m}" : "", ", %b: ", dtype,
                   "[k, n]", transposed & 2 ? "{1, k}" : "",
                   ") { %c = aten.mm.default(%a, %b) return %c }"));
}

Bindings sizesOf(int64_t m, int64_t n, int64_t k) { return {{"m", m}, {"n", n}, {"k", k}}; }

TEST(Product, IsRightAtRandomSizesInEveryLayout) {
  std::mt19937 random(1);
  const auto side = [&](double most) {
    return std::llround(std::pow(most, std::uniform_real_distribution()(random)));
  };
  for (const char* dtype : {"f32", "f64"}) {
    for (int transposed = 0; transposed < 4; ++transposed) {
      const Trial trial = productOf(transposed, dtype);
      for (int round = 0; round < 6; ++round) {
        const int64_t m = side(110), n = side(110);
        trial.expectRight(sizesOf(m, n, side(600)));
      }
    }
  }
}

// The widest engine offsets one factor by 128, as VNNI needs.
TEST(Product, OfBytesIsExact) {
  const Trial trial(
      "graph(%a: i8[m, k], %b: i8[k, n]{1, k}) { %c: i32[m, n] = aten._int_mm.default(%a, %b) "
      "return %c }");
  for (const Bindings& sizes :
       {sizesOf(1, 70, 259), sizesOf(11, 101, 259), sizesOf(37, 83, 130), sizesOf(70, 9, 3)})
    trial.expectRight(sizes);
}

TEST(Product, DecodesANarrowWeight) {
  for (const char* dtype : {"f16", "bf16", "i8"}) {
    const Trial trial(
        str("graph(%a: f32[m, k], %b: ", dtype, "[k, n]{1, k}) {",
            "%w = aten._to_copy.default(%b, 6) %c = aten.mm.default(%a, %w) return %c }"));
    EXPECT_EQ(trial.kernels().size(), 1);
    EXPECT_EQ(trial.blocking(sizesOf(11, 301, 259), 2, true).form, Form::Dot);
    for (const Bindings& sizes :
         {sizesOf(1, 70, 259), sizesOf(6, 130, 259), sizesOf(11, 101, 70), sizesOf(37, 83, 130)})
      trial.expectRight(sizes);
  }
}

TEST(Product, OfNoTermsIsZeroAndOfNoRowsIsEmpty) {
  for (const Bindings& sizes :
       {sizesOf(5, 7, 0), sizesOf(1, 40, 0), sizesOf(0, 7, 3), sizesOf(5, 0, 3)})
    productOf(2).expectRight(sizes);
}

TEST(Product, ReadsAWeightInPlaceForAFewRows) {
  for (const int rows : {1, 4}) {
    const Bindings sizes = sizesOf(rows, 301, 259);
    const cpu::Blocking linear = productOf(2).blocking(sizes, 2),
                        plain = productOf(0).blocking(sizes, 2);
    EXPECT_TRUE(linear.form == Form::Dot && !linear.packsRows);
    EXPECT_TRUE(plain.form == Form::Stream && !plain.packsLanes);
    productOf(2).expectRight(sizes);
    productOf(0).expectRight(sizes);
  }
}

TEST(Product, PacksTheActivationsOfALinearLayerAndNotItsWeight) {
  const cpu::Blocking blocking = productOf(2).blocking(sizesOf(128, 3072, 768), 2);
  EXPECT_TRUE(blocking.laneSide == cpu::kLeft && !blocking.packsRows);
}

TEST(Product, SplitsManyTermsOfFewResults) {
  const Bindings sizes = sizesOf(9, 10, 9001);
  EXPECT_GT(productOf(1).blocking(sizes, 1).parts, 1);
  productOf(1).expectRight(sizes);
}

TEST(Product, KeepsSixtyFourThreadsEvenlyBusy) {
  constexpr int kThreads = 64;
  for (const bool widest : {false, true}) {
    for (const auto& [m, n, k] : {std::array{128, 768, 3072},
                                  {128, 3072, 768},
                                  {384, 384, 1536},
                                  {1500, 1536, 384},
                                  {4096, 4096, 4096},
                                  {1, 50257, 768},
                                  {16, 4096, 4096},
                                  {1, 4096, 4096},
                                  {4096, 8, 4096},
                                  {32, 32, 1 << 20}}) {
      for (const int transposed : {0, 2}) {
        const cpu::Blocking blocking =
            productOf(transposed).blocking(sizesOf(m, n, k), kThreads, widest);
        const int64_t rounds = divideUp(blocking.boxes(1) * blocking.parts, blocking.threads);
        const int64_t longest =
            rounds * blocking.division[0].largest() * blocking.division[1].largest();
        const double busy = static_cast<double>(int64_t{m} * n * blocking.parts) /
                            static_cast<double>(longest * kThreads);
        EXPECT_GE(busy, 0.66) << m << 'x' << n << " over " << k << ": " << blocking.describe();
      }
    }
  }
}

}  // namespace
}  // namespace gk::testing
