#include "codegen/cpu/jit/legalize.h"

#include "vector/ops.h"

namespace gk::cpu::jit {
namespace {

using vec::Code;
using vec::Type;
using vec::Value;

// Each half is placed in the fraction of a power of two. Taking those away is exact, so only the
// last sum rounds.
Value toDouble(Value x) {
  const Value low = (x & x.withBits(UINT32_MAX)).as(Type::F64) | 0x1p52;
  const Value high = (x >> 32).as(Type::F64) ^ (0x1p84 + 0x1p63);
  return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}

// Where an f64 cannot hold x, its low bits become one that says whether any was set. That is all
// that rounding to an f32 needs of them.
Value withStickyBit(Value x) {
  const Value lost = -((x + 0x1p53) >> 54) >> 53;
  return (x | ((x & lost) + lost)) & ~lost;
}

// What is out of range or NaN becomes -2^63 or 2^63, which have the same bits.
Value fromDouble(Value x) {
  const Value whole = apply(Code::Trunc, atMost(apply(Code::Larger, x, -0x1p63), 0x1p63));
  const Value high = apply(Code::Floor, whole * 0x1p-32);
  const Value low = (fma(high, -0x1p32, whole) + 0x1p52).as(Type::I64);
  return (high + rounderOf(x)).as(Type::I64) << 32 | (low & low.withBits(UINT32_MAX));
}

Value shiftRight(Value x, Value count) {
  const Value sign = -(x >> 63);
  return (x ^ sign) >> count ^ sign;
}

Value legalize(vec::Builder& builder, const vec::Instruction& instruction) {
  const Type to = instruction.type, from = instruction.operandType;
  const Value x(builder, instruction.operands[0], from);
  if (instruction.code == Code::ShiftRight && to == Type::I64)
    return shiftRight(x, {builder, instruction.operands[1], from});
  if (instruction.code == Code::Convert && from == Type::I64 && isFloat(to))
    return convert(toDouble(to == Type::F32 ? withStickyBit(x) : x), to);
  if (instruction.code == Code::Convert && to == Type::I64 && isFloat(from))
    return fromDouble(convert(x, Type::F64));
  return builder.add(instruction);
}

// The same mask as an i64, given those of its operands. Nothing if it has no such form.
Value wideMask(vec::Builder& builder, vec::Instruction instruction, Value a, Value b) {
  if (instruction.type != Type::Mask || instruction.hasEffect()) return {};
  if (instruction.code == Code::Constant)
    return builder.constant(Type::I64, instruction.bits != 0 ? UINT64_MAX : 0);
  if (!isWide(instruction.operandType)) return a && b ? apply(instruction.code, a, b) : Value();
  instruction.type = Type::I64;
  return builder.add(instruction);
}

}  // namespace

vec::Program legalizeForAvx2(const vec::Program& program) {
  vec::Builder builder;
  std::vector<int> moved;
  std::vector<Value> wideMasks;
  const auto renumber = [&](int& input) { input = input == vec::kNone ? input : moved[input]; };
  const auto wideFormOf = [&](int input) {
    return input == vec::kNone ? Value() : wideMasks[input];
  };
  for (vec::Instruction instruction : program) {
    const Value a = wideFormOf(instruction.operands[0]), b = wideFormOf(instruction.operands[1]);
    for (int& operand : instruction.operands) renumber(operand);
    renumber(instruction.mask);
    if (instruction.code == Code::Select && isWide(instruction.type) && a)
      instruction.operands[0] = a.id();
    moved.push_back(legalize(builder, instruction).id());
    wideMasks.push_back(wideMask(builder, instruction, a, b));
  }
  return builder.finish();
}

}  // namespace gk::cpu::jit
