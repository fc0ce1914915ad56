#include <cmath>

#include "vector/ops.h"

namespace gk::vec {
namespace {

struct Division {
  Value quotient, rest;
};

// The quotient of two i32s is exact in f64.
Division divideNarrow(Value a, Value b) {
  const Value quotient = convert(convert(a, Type::F64) / convert(b, Type::F64), Type::I32);
  return {quotient, a - quotient * b};
}

Value roughQuotient(Value a, Value b) {
  return convert(convert(a, Type::F64) * (1 / convert(b, Type::F64)), Type::I64);
}

Value nearestQuotient(Value a, Value b, Type real) {
  return convert(apply(Code::Round, convert(a, real) * (1 / convert(b, real))), Type::I32);
}

// A rough quotient leaves a rest whose own quotient is small. With the nearest to that added, the
// result is right or one too far from zero, and then the rest has the wrong sign.
Division divideWide(Value a, Value b) {
  const Value rough = roughQuotient(a, b), roughRest = a - rough * b;
  const Value correction = convert(nearestQuotient(roughRest, b, Type::F64), Type::I64);
  const Value rest = roughRest - correction * b;
  const Value overshot = (rest != 0) & ((rest ^ a) < 0), signsDiffer = (a ^ b) < 0;
  return {rough + correction - select(overshot, select(signsDiffer, -1, a.like(1)), 0),
          select(overshot, rest + select(signsDiffer, -b, b), rest)};
}

// The same, where b is positive and so small that every rest fits an i32.
Division divideBySmall(Value a, Value b) {
  const Value rough = roughQuotient(a, b), divisor = convert(b, Type::I32);
  const Value roughRest = convert(a, Type::I32) - convert(rough, Type::I32) * divisor;
  const Value correction = nearestQuotient(roughRest, divisor, Type::F32);
  const Value rest = roughRest - correction * divisor, isBelow = a < 0;
  const Value excess = select(isBelow, select(rest > 0, -1, rest.like(0)), rest >> 31);
  return {rough + convert(correction - excess, Type::I64),
          convert(rest + excess * divisor, Type::I64)};
}

Division divide(Value a, Value b) {
  const Instruction divisor = a.builder()[b];
  const bool isSmall = divisor.code == Code::Constant && divisor.bits - 1 < 1 << 30;
  if (isSmall && isWidenedInteger(a)) {
    const auto [quotient, rest] = divideNarrow(convert(a, Type::I32), convert(b, Type::I32));
    return {convert(quotient, Type::I64), convert(rest, Type::I64)};
  }
  if (isSmall) return isWide(a.type()) ? divideBySmall(a, b) : divideNarrow(a, b);
  const auto [quotient, rest] = isWide(a.type()) ? divideWide(a, b) : divideNarrow(a, b);
  return {select(b == 0, 0, quotient), select(b == 0, 0, rest)};
}

// Exact while the quotient is a whole number that the type holds. If that was rounded up, the rest
// is negative. Larger quotients go to the C library.
Value floatRest(Value a, Value b) {
  const Value dividend = abs(a), divisor = abs(b), quotient = dividend / divisor;
  const Value rest = fma(-apply(Code::Trunc, quotient), divisor, dividend);
  const Value magnitude =
      select(rest < 0, rest + divisor, select(dividend < divisor, dividend, rest));
  const Value isHuge = quotient >= (isWide(a.type()) ? 0x1p53 : 0x1p24), operands[] = {a, b};
  const auto exact = [](const double* x) { return std::fmod(x[0], x[1]); };
  return select(isHuge, call({.real = exact}, operands, 2, isHuge), copySign(magnitude, a));
}

}  // namespace

Value truncDiv(Value a, Value b) { return divide(a, b).quotient; }

Value truncMod(Value a, Value b) { return isFloat(a.type()) ? floatRest(a, b) : divide(a, b).rest; }

}  // namespace gk::vec
