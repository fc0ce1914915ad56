#include <numbers>

#include "vector/ops.h"

namespace gk::vec {
namespace {

// log(x) = exponent ln 2 + rest.
struct Logarithm {
  Value exponent, rest;
};

// log(1 + f) = 2 atanh(s) for s = f / (2 + f), arranged so that f itself carries most of the sum.
Value logNearOne(Value f) {
  const Value s = f / (f + 2);
  const Value z = s * s;
  std::vector<double> series;
  for (int k = 1; k <= (isWide(f.type()) ? 10 : 4); ++k) series.push_back(2.0 / (2 * k + 1));
  return fma(s, z * polynomial(z, series) - f, f);
}

// For a positive, finite x.
Logarithm split(Value x) {
  const auto [exponent, mantissa] = binadeOf(x);
  return {exponent, logNearOne(mantissa - 1)};
}

Value withSpecialValues(Value x, Value logarithm) {
  const Value notPositive = select(x == 0, x.like(-kInfinity), kNan);
  return select(x > 0, select(x == kInfinity, x, logarithm), notPositive);
}

// log(a + sqrt(a^2 +- 1)), given that sum less 1. Before the square can overflow, the root is a.
Value logOfSumWithRoot(Value a, Value excess) {
  const Value isLarge = a > 0x1p60;
  return log1p(select(isLarge, a, excess)) + select(isLarge, a.like(std::numbers::ln2), 0);
}

}  // namespace

Binade binadeOf(Value x) {
  const Type type = x.type();
  const bool wide = isWide(type);
  const Type integer = wide ? Type::I64 : Type::I32;
  const int fractionBits = wide ? 52 : 23;
  const double bias = wide ? 1023 : 127;

  const Value subnormal = x < (wide ? 0x1p-1022 : 0x1p-126);
  const Value bits = select(subnormal, x * 0x1p64, x).as(integer);
  const Value lowest = bits.withBits(bitsOf(type, std::numbers::sqrt2 / 2));
  const Value shifted =
      bits + bits.withBits(bitsOf(type, 1) - bitsOf(type, std::numbers::sqrt2 / 2));
  const Value mantissa = (shifted & bits.withBits((uint64_t{1} << fractionBits) - 1)) + lowest;
  const Value biased = convert(convert(shifted >> fractionBits, Type::I32), type);
  return {biased - select(subnormal, x.like(bias + 64), bias), mantissa.as(type)};
}

Value log(Value x) {
  const auto [exponent, rest] = split(x);
  return withSpecialValues(x, fma(exponent, std::numbers::ln2, rest));
}

Value log2(Value x) {
  const auto [exponent, rest] = split(x);
  return withSpecialValues(x, fma(rest, std::numbers::log2e, exponent));
}

// log10(2) comes in two parts, so that whole powers of ten give whole numbers.
Value log10(Value x) {
  const auto [exponent, rest] = split(x);
  constexpr long double kLog2 =
      std::numbers::ln2_v<long double> / std::numbers::ln10_v<long double>;
  const double high = isWide(x.type()) ? static_cast<double>(kLog2) : static_cast<float>(kLog2);
  const Value low = fma(rest, std::numbers::log10e, exponent * static_cast<double>(kLog2 - high));
  return withSpecialValues(x, fma(exponent, high, low));
}

// The second term gives back what rounding 1 + x lost.
Value log1p(Value x) {
  const Value u = x + 1;
  const auto [exponent, rest] = split(u);
  const Value sum = fma(exponent, std::numbers::ln2, rest + (x - (u - 1)) / u);
  return select(u == 1, x, withSpecialValues(u, sum));
}

Value asinh(Value x) {
  const Value a = abs(x), square = a * a;
  return copySign(logOfSumWithRoot(a, a + square / (1 + sqrt(square + 1))), x);
}

Value acosh(Value x) {
  const Value t = x - 1;
  return select(x < 1, kNan, logOfSumWithRoot(x, t + sqrt(fma(t, t, t + t))));
}

Value atanh(Value x) {
  const Value a = abs(x);
  return copySign(select(a > 1, kNan, log1p((a + a) / (1 - a)) * 0.5), x);
}

}  // namespace gk::vec
