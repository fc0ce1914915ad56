#include "vector/ops.h"

namespace gk::vec {
namespace {

constexpr int kDeepestLook = 4;
// Horner's rule waits for each step, which a longer polynomial cannot hide.
constexpr size_t kLongestChain = 12, kLeadingTerms = 4;

// Whether its low 16 bits are known to be 0.
bool fitsBFloat(Value x, int depth) {
  Builder& builder = x.builder();
  const Instruction& source = builder[x];
  const auto operand = [&](int i) { return Value(builder, source.operands[i], x.type()); };
  const auto fits = [&](int i) { return depth > 0 && fitsBFloat(operand(i), depth - 1); };
  switch (source.code) {
    case Code::Constant:
      return (source.bits & UINT16_MAX) == 0;
    case Code::ShiftLeft:
      return builder[operand(1)].code == Code::Constant && builder[operand(1)].bits == 16;
    case Code::And:
      return fits(0) || fits(1);
    case Code::Or:
    case Code::Xor:
    case Code::Larger:
    case Code::Smaller:
    case Code::Maximum:
    case Code::Minimum:
      return fits(0) && fits(1);
    case Code::Select:
      return fits(1) && fits(2);
    default:
      return false;
  }
}

}  // namespace

Value abs(Value x) {
  return isFloat(x.type()) ? x & x.withBits(~signBit(x.type())) : apply(Code::Maximum, x, -x);
}

Value copySign(Value magnitude, Value sign) {
  return abs(magnitude) | (sign & sign.withBits(signBit(sign.type())));
}

Value isNegative(Value x) { return x.as(isWide(x.type()) ? Type::I64 : Type::I32) < 0; }

// SplitMix64. Its last step only changes bits below the 24 that are used.
Value uniform(Value seed, Value counter) {
  Value z = seed + counter * seed.withBits(0x9e3779b97f4a7c15);
  z = (z ^ z >> 30) * z.withBits(0xbf58476d1ce4e5b9);
  z = (z ^ z >> 27) * z.withBits(0x94d049bb133111eb);
  return convert(convert(z >> 40, Type::I32), Type::F32) * 0x1p-24;
}

Value roundToBFloat(Value x) {
  if (fitsBFloat(x, kDeepestLook)) return x;
  const Value bits = x.as(Type::I32);
  const Value rounded = (bits + 0x7fff + (bits >> 16 & 1)) & bits.withBits(0xffff0000);
  return select(x != x, x.withBits(0x7fc00000),
                rounded.as(Type::F32));  // NOLINT(misc-redundant-expression)
}

Value polynomial(Value x, const std::vector<double>& coefficients) {
  Value sum = x.like(coefficients.back());
  size_t left = coefficients.size() - 1;
  if (coefficients.size() > kLongestChain) {
    std::array<std::vector<double>, 2> halves;
    for (size_t i = left = kLeadingTerms; i < coefficients.size(); ++i)
      halves.at(i % 2).push_back(coefficients[i]);
    sum = fma(polynomial(x * x, halves[1]), x, polynomial(x * x, halves[0]));
  }
  for (size_t i = left; i-- > 0;) sum = fma(sum, x, coefficients[i]);
  return sum;
}

}  // namespace gk::vec
