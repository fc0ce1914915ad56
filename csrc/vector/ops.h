#pragma once

#include <limits>

#include "vector/builder.h"

// What the op table's `cpu` column is written in.
namespace gk::vec {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// basic.cpp
Value abs(Value x);
Value copySign(Value magnitude, Value sign);
// Whether the sign bit is set.
Value isNegative(Value x);
Value uniform(Value seed, Value counter);
// The f32 nearest to `x` that bf16 holds, ties to even.
Value roundToBFloat(Value x);
// The polynomial with these coefficients, the constant term first.
Value polynomial(Value x, const std::vector<double>& coefficients);

// division.cpp
Value truncDiv(Value a, Value b);
Value truncMod(Value a, Value b);

// exponential.cpp
Value exp(Value x);
// Of x + tail, where the tail is below the last place of x.
Value exp(Value x, Value tail);
Value exp2(Value x);
Value expm1(Value x);
Value sigmoid(Value x);
Value tanh(Value x);
Value sinh(Value x);
Value cosh(Value x);
Value erf(Value x);
Value erfc(Value x);

// logarithm.cpp
Value log(Value x);
Value log2(Value x);
Value log10(Value x);
Value log1p(Value x);
// log(x) = exponent ln 2 + log(mantissa), with the mantissa in [sqrt(1/2), sqrt(2)).
struct Binade {
  Value exponent, mantissa;
};
// For a positive, finite x.
Binade binadeOf(Value x);
Value asinh(Value x);
Value acosh(Value x);
Value atanh(Value x);

// power.cpp
// Integers with large exponents are left to `definition`.
Value pow(Value x, Value y, int64_t (*definition)(const int64_t*));

// gamma.cpp
Value lgamma(Value x, double (*definition)(const double*));

// trigonometry.cpp
Value sin(Value x);
Value cos(Value x);
Value tan(Value x);
// For |x| <= pi/2.
Value sinOfSmall(Value x);
Value asin(Value x);
Value acos(Value x);
Value atan(Value x);
Value atan2(Value y, Value x);
Value hypot(Value x, Value y);

inline Value sqrt(Value x) { return apply(Code::Sqrt, x); }
inline Value isNan(Value x) { return x != x; }  // NOLINT(misc-redundant-expression)
// Added to a much smaller number, it leaves that rounded to a whole one in the low bits.
inline double rounderOf(Value x) { return isWide(x.type()) ? 0x1.8p52 : 0x1.8p23; }
// Both keep a NaN in `x`.
inline Value atMost(Value x, double limit) { return apply(Code::Smaller, limit, x); }
inline Value atLeast(Value x, double limit) { return apply(Code::Larger, limit, x); }

// `formula` of f32 operands, worked out in f64 where its cancellations do no harm.
template <typename Formula, typename... Rest>
Value inDouble(Formula formula, Value first, Rest... rest) {
  return convert(formula(convert(first, Type::F64), convert(rest, Type::F64)...), Type::F32);
}

}  // namespace gk::vec
