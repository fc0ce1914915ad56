#include "vector/builder.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "support/hash.h"

namespace gk::vec {
namespace {

bool isComparison(Code code) { return code >= Code::Eq && code <= Code::Le; }

// Masks only take bit operations, so they are compared and selected by way of those.
Value applyToMasks(Code code, Value a, Value b) {
  switch (code) {
    case Code::Eq:
      return ~(a ^ b);
    case Code::Ne:
      return a ^ b;
    case Code::Lt:
      return ~a & b;
    case Code::Le:
      return ~a | b;
    case Code::Maximum:
      return a | b;
    case Code::Minimum:
      return a & b;
    default:
      return a.builder().add(
          {.code = code, .type = Type::Mask, .operands = {a.id(), b.id(), kNone}});
  }
}

// Whether it is a float constant and no NaN.
bool isNumber(Value x) {
  const Instruction& source = x.builder()[x];
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return isFloat(x.type()) && source.code == Code::Constant &&
         (source.bits & ~signBit(x.type())) <= bitsOf(x.type(), kInfinity);
}

// As an i32, if it is an i64 that is known to fit one.
Value narrowed(Value x) {
  if (isWidenedInteger(x)) return convert(x, Type::I32);
  const Instruction source = x.builder()[x];
  const bool fits = x.type() == Type::I64 && source.code == Code::Constant &&
                    std::in_range<int32_t>(static_cast<int64_t>(source.bits));
  return fits ? x.builder().constant(Type::I32, source.bits) : Value();
}

}  // namespace

uint64_t bitsOf(Type type, double number) {
  switch (type) {
    case Type::Mask:
      return number != 0 ? UINT32_MAX : 0;
    case Type::I32:
      return static_cast<uint32_t>(static_cast<int64_t>(number));
    case Type::I64:
      return static_cast<int64_t>(number);
    case Type::F32:
      return std::bit_cast<uint32_t>(static_cast<float>(number));
    default:
      return std::bit_cast<uint64_t>(number);
  }
}

bool Value::isUniform() const { return builder()[*this].uniform; }

Value Value::withBits(uint64_t bits) const { return builder_->constant(type_, bits); }

size_t Builder::Hash::operator()(const Instruction& instruction) const {
  size_t hash = hashCombine(static_cast<size_t>(instruction.code), instruction.bits);
  for (const int operand : instruction.operands) hash = hashCombine(hash, operand);
  return hashCombine(hash, instruction.stream);
}

Value Builder::add(Instruction instruction) {
  const int next = static_cast<int>(program_.size());
  if (instruction.hasEffect()) {
    program_.push_back(instruction);
    return {*this, next, instruction.type};
  }
  if (instruction.code != Code::Load && instruction.code != Code::Column) {
    instruction.uniform = std::ranges::all_of(
        instruction.inputs(), [&](int input) { return input == kNone || program_[input].uniform; });
  }
  const auto [entry, isNew] = known_.try_emplace(instruction, next);
  if (isNew) program_.push_back(instruction);
  return {*this, entry->second, instruction.type};
}

Value Builder::constant(Type type, uint64_t bits) {
  return add(
      {.code = Code::Constant, .type = type, .bits = isWide(type) ? bits : bits & UINT32_MAX});
}

Program Builder::finish() const {
  std::vector<bool> live(program_.size());
  for (size_t id = program_.size(); id-- > 0;) {
    if (!live[id] && !program_[id].hasEffect()) continue;
    live[id] = true;
    for (const int input : program_[id].inputs()) {
      if (input != kNone) live[input] = true;
    }
  }
  Program program;
  program.reserve(program_.size());
  std::vector<int> moved(program_.size());
  const auto renumber = [&](int& input) { input = input == kNone ? kNone : moved[input]; };
  for (size_t id = 0; id < program_.size(); ++id) {
    if (!live[id]) continue;
    moved[id] = static_cast<int>(program.size());
    Instruction& instruction = program.emplace_back(program_[id]);
    std::ranges::for_each(instruction.operands, renumber);
    renumber(instruction.mask);
  }
  return program;
}

Value apply(Code code, Value a) {
  Type type = a.type();
  if (code == Code::FromHalf) type = Type::F32;
  if (code == Code::ToHalf) type = Type::I32;
  return a.builder().add(
      {.code = code, .type = type, .operandType = a.type(), .operands = {a.id(), kNone, kNone}});
}

Value apply(Code code, Operand a, Operand b) {
  const Value left = a.beside(b);
  const Value right = b.beside(a);
  if (left.type() == Type::Mask) return applyToMasks(code, left, right);
  if (isComparison(code) && narrowed(left) && narrowed(right))
    return apply(code, narrowed(left), narrowed(right));
  // AVX2 cannot multiply i64s, and strides are often powers of two.
  const Instruction factor = right.builder()[right];
  if (code == Code::Mul && left.type() == Type::I64 && factor.code == Code::Constant &&
      std::has_single_bit(factor.bits)) {
    return left << std::countr_zero(factor.bits);
  }
  // The plain instructions pass on a NaN in their second operand.
  if (code == Code::Maximum && isNumber(left)) code = Code::Larger;
  if (code == Code::Minimum && isNumber(left)) code = Code::Smaller;
  return left.builder().add({.code = code,
                             .type = isComparison(code) ? Type::Mask : left.type(),
                             .operandType = left.type(),
                             .operands = {left.id(), right.id(), kNone}});
}

Value operator-(Value a) { return isFloat(a.type()) ? a ^ a.withBits(signBit(a.type())) : 0 - a; }

Value fma(Value a, Operand b, Operand c) {
  return a.builder().add({.code = Code::Fma,
                          .type = a.type(),
                          .operands = {a.id(), b.beside(a).id(), c.beside(a).id()}});
}

Value select(Value mask, Operand yes, Operand no) {
  const Value first = yes.beside(no);
  const Value second = no.beside(yes);
  if (first.type() == Type::Mask) return second ^ (mask & (first ^ second));
  return mask.builder().add({.code = Code::Select,
                             .type = first.type(),
                             .operands = {mask.id(), first.id(), second.id()}});
}

bool isWidenedInteger(Value a) {
  const Instruction& source = a.builder()[a];
  return source.code == Code::Convert && source.operandType == Type::I32 &&
         source.type == Type::I64 && a.type() == Type::I64;
}

Value convert(Value a, Type to) {
  Builder& builder = a.builder();
  if (a.type() == to) return a;
  if (to == Type::Mask) return a != 0;
  if (a.type() == Type::Mask) return select(a, builder.constant(to, bitsOf(to, 1)), 0);
  // Indices are widened i32s wherever they fit, and convert faster from there.
  if (isWidenedInteger(a)) return convert({builder, builder[a].operands[0], Type::I32}, to);
  return builder.add({.code = Code::Convert,
                      .type = to,
                      .operandType = a.type(),
                      .operands = {a.id(), kNone, kNone}});
}

Value call(ScalarFunction function, const Value* operands, int arity, Value mask) {
  Instruction instruction{
      .code = Code::Call, .type = operands[0].type(), .mask = mask.id(), .function = function};
  for (int i = 0; i < arity; ++i) instruction.operands.at(i) = operands[i].id();
  return operands[0].builder().add(instruction);
}

}  // namespace gk::vec
