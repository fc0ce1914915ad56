#include "codegen/cpu/values.h"

#include "vector/ops.h"

namespace gk::cpu {
namespace {

using vec::Code;
using vec::Type;
using vec::Value;

Value signExtend(Value value, int bits) {
  return apply(Code::ShiftRight, value << (32 - bits), 32 - bits);
}

Value check(Value value, Value holds, Fault fault) {
  value.builder().add({.code = Code::Require,
                       .type = Type::Mask,
                       .operands = {holds.id(), vec::kNone, vec::kNone},
                       .bits = static_cast<uint64_t>(fault)});
  return select(holds, value, 0);
}

}  // namespace

Type typeOf(DType dtype) {
  switch (computeType(dtype)) {
    case DType::Bool:
      return Type::Mask;
    case DType::I32:
      return Type::I32;
    case DType::I64:
      return Type::I64;
    case DType::F32:
      return Type::F32;
    default:
      return Type::F64;
  }
}

vec::Storage storageOf(DType dtype) {
  switch (dtype) {
    case DType::Bool:
    case DType::U8:
    case DType::E4M3:
    case DType::E5M2:
      return vec::Storage::U8;
    case DType::I8:
      return vec::Storage::I8;
    case DType::I16:
      return vec::Storage::I16;
    case DType::F16:
    case DType::BF16:
      return vec::Storage::U16;
    default:
      return vec::storageOf(typeOf(dtype));
  }
}

Value constant(vec::Builder& builder, Scalar value, DType dtype) {
  const Type type = typeOf(dtype);
  value = convert(value, dtype);
  if (isFloat(type)) return builder.constant(type, vec::bitsOf(type, std::get<double>(value)));
  const int64_t integer = std::get<int64_t>(value);
  return builder.constant(type, type == Type::Mask ? -integer : integer);
}

Value decode(Value stored, DType dtype) {
  if (dtype == DType::Bool) return stored != 0;
  if (dtype == DType::F16) return apply(Code::FromHalf, stored);
  if (dtype == DType::E5M2) return apply(Code::FromHalf, stored << 8);
  if (dtype == DType::E4M3) {
    const Value magnitude = stored & 0x7f, sign = (stored & 0x80) << 8;
    return apply(Code::FromHalf, select(magnitude == 0x7f, 0x7e00, magnitude << 7) | sign) * 256;
  }
  return (dtype == DType::BF16 ? stored << 16 : stored).as(typeOf(dtype));
}

Value encode(Value value, DType dtype) {
  if (dtype == DType::Bool) return convert(value, Type::I32);
  if (dtype == DType::BF16) return value.as(Type::I32) >> 16;
  if (dtype != DType::F16) return value;
  const vec::Instruction& source = value.builder()[value];
  if (source.code == Code::FromHalf) return {value.builder(), source.operands[0], Type::I32};
  return apply(Code::ToHalf, value);
}

Value cast(Value value, DType to) {
  // ATen takes floats to u8 by way of i64. Past an i32, the low byte of an f32 is 0 either way.
  if (to == DType::U8 && value.type() == Type::F64) value = convert(value, Type::I64);
  const bool exact = value.type() == Type::Mask;
  value = convert(value, typeOf(to));
  if (exact) return value;
  switch (to) {
    case DType::U8:
      return value & 0xff;
    case DType::I8:
      return signExtend(value, 8);
    case DType::I16:
      return signExtend(value, 16);
    case DType::F16:
      return apply(Code::FromHalf, apply(Code::ToHalf, value));
    case DType::BF16:
      return roundToBFloat(value);
    default:
      return value;
  }
}

Code combinerOf(Op op) {
  switch (defOf(op).combiner.value_or(Op::Add)) {
    case Op::Mul:
      return Code::Mul;
    case Op::Maximum:
      return Code::Maximum;
    case Op::Minimum:
      return Code::Minimum;
    default:
      return Code::Add;
  }
}

Value compute(const Instr& instr, std::span<const Value> operands) {
  if (instr.op == Op::Cast) return cast(operands[0], instr.dtype);
  if (instr.op == Op::Check) return check(operands[0], operands[1], instr.fault);
  return defOf(instr.op).cpu(operands.data());
}

}  // namespace gk::cpu
