#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <limits>

#include "cpu/sketch.h"
#include "support/reference.h"
#include "support/text.h"

namespace gk::testing {
namespace {

using Long = long double;
constexpr double kMostUlps = 4;

struct Function {
  Op op;
  Long (*exact)(Long x, Long y);
};

// As in eager, it is 0 once the exponential overflows a double.
Long sigmoid(Long x) {
  return std::isinf(std::exp(static_cast<double>(-x))) ? 0 : 1 / (1 + std::exp(-x));
}

#define GK_EXACT(op, expression)                                       \
  Function {                                                           \
    Op::op, [](Long x, [[maybe_unused]] Long y) { return expression; } \
  }
const std::array kFunctions{GK_EXACT(Rsqrt, 1 / std::sqrt(x)), GK_EXACT(Sigmoid, sigmoid(x)),
                            GK_EXACT(Exp, std::exp(x)),        GK_EXACT(Exp2, std::exp2(x)),
                            GK_EXACT(Expm1, std::expm1(x)),    GK_EXACT(Log, std::log(x)),
                            GK_EXACT(Log2, std::log2(x)),      GK_EXACT(Log10, std::log10(x)),
                            GK_EXACT(Log1p, std::log1p(x)),    GK_EXACT(Tanh, std::tanh(x)),
                            GK_EXACT(Erf, std::erf(x)),        GK_EXACT(Erfc, std::erfc(x)),
                            GK_EXACT(Sin, std::sin(x)),        GK_EXACT(Cos, std::cos(x)),
                            GK_EXACT(Tan, std::tan(x)),        GK_EXACT(Asin, std::asin(x)),
                            GK_EXACT(Acos, std::acos(x)),      GK_EXACT(Atan, std::atan(x)),
                            GK_EXACT(Sinh, std::sinh(x)),      GK_EXACT(Cosh, std::cosh(x)),
                            GK_EXACT(Asinh, std::asinh(x)),    GK_EXACT(Acosh, std::acosh(x)),
                            GK_EXACT(Atanh, std::atanh(x)),    GK_EXACT(Pow, std::pow(x, y)),
                            GK_EXACT(Atan2, std::atan2(x, y)), GK_EXACT(Hypot, std::hypot(x, y)),
                            GK_EXACT(Fmod, std::fmod(x, y)),   GK_EXACT(Lgamma, std::lgamma(x))};

// A quarter each: any bit pattern; around the origin; out to where exp overflows; and the floats
// nearest to multiples of pi/2, where argument reduction cancels.
template <typename T>
double sample(uint64_t seed, int64_t i) {
  const auto random = [&](int word) { return uniformValue(seed + word, i); };
  const double centred = 2 * (random(0) + random(1) * 0x1p-24 + random(2) * 0x1p-48) - 1;
  const auto bits = static_cast<uint64_t>((centred + 1) * 0x1p63);
  constexpr bool kSingle = sizeof(T) == 4;
  switch (i % 4) {
    case 0:
      return kSingle ? std::bit_cast<float>(static_cast<uint32_t>(bits >> 32))
                     : std::bit_cast<double>(bits ^ i);
    case 1:
      return centred * std::exp2(random(3) * 6 - 3);
    case 2:
      return centred * (kSingle ? 110 : 760);
    default:
      return static_cast<double>(std::round(centred * std::exp2(random(3) * (kSingle ? 22 : 48))) *
                                 std::acos(Long{0}));
  }
}

template <typename T>
double ulpsFrom(Long exact, T actual) {
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(actual))
    return std::isnan(rounded) == std::isnan(actual) ? 0 : INFINITY;
  if (std::signbit(rounded) != std::signbit(actual)) return INFINITY;
  if (std::isinf(rounded)) return rounded == actual ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(rounded), std::numeric_limits<T>::min_exponent - 1);
  return static_cast<double>(
      std::ldexp(std::fabs(actual - exact), std::numeric_limits<T>::digits - 1 - exponent));
}

// --gtest_shuffle --gtest_repeat=N sweeps other points each time.
template <typename T>
void sweep(DType dtype) {
  constexpr int64_t kPoints = 1 << 16;
  const uint64_t seed =
      16 * uint64_t(::testing::UnitTest::GetInstance()->random_seed() * GTEST_FLAG_GET(shuffle));
  for (const auto& [op, exact] : kFunctions) {
    SCOPED_TRACE(str(op));
    Sketch sketch({kPoints}, 1);
    const ValueId x = sketch.load(dtype, {1}, [&](int64_t i) { return sample<T>(seed, i); });
    const ValueId y =
        sketch.load(dtype, {1}, [&](int64_t i) { return sample<T>(seed + 8, i / 4 + i); });
    const int result =
        sketch.store(sketch.compute(op, x, defOf(op).arity == 2 ? y : kNoValue), {1});
    const Memory memory = sketch.run(allTargets().back());
    for (const cpu::Target target : allTargets()) sketch.expectSame(sketch.run(target), memory);

    const auto at = [&](int buffer, int64_t i) {
      return reinterpret_cast<const T*>(memory[buffer].data())[i];
    };
    double worst = 0;
    for (int64_t i = 0; i < kPoints; ++i) {
      // Its terms cancel there, so Math.LogGammaErrsAsItsLargestTerm judges it.
      if (op == Op::Lgamma && dtype == DType::F64 && at(0, i) < 3) continue;
      worst = std::max(worst, ulpsFrom<T>(exact(at(0, i), at(1, i)), at(result, i)));
      ASSERT_LE(worst, kMostUlps) << "at " << at(0, i) << ", " << at(1, i) << ": " << at(result, i);
    }
    std::printf("%s %.2f ulp\n", str(dtype, ' ', op).c_str(), worst);
  }
}

TEST(Math, LogGammaErrsAsItsLargestTerm) {
  constexpr int64_t kPoints = 1 << 16;
  Sketch sketch({kPoints}, 1);
  const ValueId x = sketch.load(DType::F64, {1}, [&](int64_t i) { return sample<double>(0, i); });
  const int result = sketch.store(sketch.compute(Op::Lgamma, x), {1});
  const Memory memory = sketch.run(allTargets().back());
  for (int64_t i = 0; i < kPoints; ++i) {
    const Long given = reinterpret_cast<const double*>(memory[0].data())[i];
    const double actual = reinterpret_cast<const double*>(memory[result].data())[i];
    const Long exact = std::lgamma(given);
    if (!std::isfinite(static_cast<double>(exact))) {
      ASSERT_EQ(ulpsFrom(exact, actual), 0) << "at " << given;
      continue;
    }
    const Long largest = std::max({Long{1}, std::fabs(exact), std::lgamma(std::fabs(given))});
    ASSERT_LE(std::fabs(actual - exact), kMostUlps * 0x1p-52 * largest) << "at " << given;
  }
}

TEST(Math, SingleIsWithinFourUlpAndAlikeOnEveryTarget) { sweep<float>(DType::F32); }
TEST(Math, DoubleIsWithinFourUlpAndAlikeOnEveryTarget) { sweep<double>(DType::F64); }

}  // namespace
}  // namespace gk::testing
