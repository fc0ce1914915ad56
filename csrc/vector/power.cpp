#include <numbers>

#include "vector/ops.h"

namespace gk::vec {
namespace {

// A number with twice the precision of an f64, as a sum.
struct Twofold {
  Value high, low;
};

// Either `a` is 0, or it is no smaller than `b`.
Twofold operator+(Twofold a, Twofold b) {
  const Value sum = a.high + b.high;
  return {sum, (a.high - sum + b.high) + (a.low + b.low)};
}

Twofold operator*(Twofold a, Twofold b) {
  const Value product = a.high * b.high;
  return {product, fma(a.high, b.low, fma(a.low, b.high, fma(a.high, b.high, -product)))};
}

// The series of 2 atanh(s), with s = (m - 1) / (m + 1), to about 64 bits.
Twofold preciseLog(Value x) {
  const auto [exponent, m] = binadeOf(x);
  const Value zero = x.like(0), f = m - 1, perSum = 1 / (m + 1), rough = f * perSum;
  const Twofold s{rough, fma(-rough, f, fma(rough, -2, f)) * perSum}, z = s * s;
  std::vector<double> series;
  for (int k = 2; k <= 12; ++k) series.push_back(2.0 / (2 * k + 1));
  const Twofold twoThirds{x.like(2.0 / 3), x.like(0x1.5555555555555p-55)};
  const Twofold ln2{x.like(std::numbers::ln2), x.like(0x1.abc9e3b39803fp-56)};
  const Twofold inner = twoThirds + Twofold{z.high * polynomial(z.high, series), zero};
  return Twofold{exponent, zero} * ln2 + s * (Twofold{x.like(2), zero} + z * inner);
}

// For an x that is not negative.
Value widePower(Value x, Value y) {
  const Twofold logarithm = preciseLog(x);
  const Value edge = select(x == 0, -kInfinity, x);
  const Value high = select((x > 0) & (x < kInfinity), logarithm.high, edge);
  const Twofold exponent = Twofold{high, logarithm.low} * Twofold{y, y.like(0)};
  return exp(exponent.high, exponent.low);
}

// By squaring. Larger exponents overflow all but a few bases, and take their turn one by one.
Value integerPower(Value x, Value y, ScalarFunction exact) {
  constexpr int kBits = 6;
  const Value isInverse = y < 0, isLarge = y >= 1 << kBits, operands[] = {x, y};
  const Value exponent = convert(select(isInverse, y & 1, y), Type::I32);
  Value power = x.like(1), square = x;
  for (int bit = 0; bit < kBits; ++bit, square = square * square)
    power = select((exponent & 1 << bit) == 0, power, power * square);
  power = select(isInverse & (abs(x) != 1), 0, power);
  return select(isLarge, call(exact, operands, 2, isLarge), power);
}

}  // namespace

Value pow(Value x, Value y, int64_t (*definition)(const int64_t*)) {
  if (!isFloat(x.type())) return integerPower(x, y, {.integer = definition});
  const Value power = isWide(x.type())
                          ? widePower(abs(x), y)
                          : inDouble([](Value a, Value b) { return exp(b * log(a)); }, abs(x), y);
  const Value magnitude =
      select((y == 0) | (x == 1) | ((x == -1) & (abs(y) == kInfinity)), 1, power);
  const Value whole = apply(Code::Trunc, y) == y;
  const Value odd = whole & (apply(Code::Trunc, y * 0.5) != y * 0.5);
  const Value undefined = ~whole & (x < 0) & (x > -kInfinity);
  return select(undefined, kNan, select(odd & isNegative(x), -magnitude, magnitude));
}

}  // namespace gk::vec
