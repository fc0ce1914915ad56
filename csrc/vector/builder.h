#pragma once

#include <unordered_map>

#include "vector/program.h"

namespace gk::vec {

class Builder;

constexpr uint64_t signBit(Type type) { return uint64_t{1} << (8 * byteWidth(type) - 1); }
// `number` as a value of `type`.
uint64_t bitsOf(Type type, double number);

// An instruction's result. Arithmetic on values appends to the program that they belong to.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, int id, Type type) : builder_(&builder), id_(id), type_(type) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  int id() const { return id_; }
  Type type() const { return type_; }
  bool isUniform() const;

  // The same bits, read as another type of that width.
  Value as(Type type) const { return {*builder_, id_, type}; }
  // Constants of this value's type.
  Value like(double number) const { return withBits(bitsOf(type_, number)); }
  Value withBits(uint64_t bits) const;

 private:
  Builder* builder_ = nullptr;
  int id_ = kNone;
  Type type_ = Type::Mask;
};

class Builder {
 public:
  // Returns the earlier result where an equal instruction without effects exists.
  Value add(Instruction instruction);
  Value constant(Type type, uint64_t bits);
  const Instruction& operator[](Value value) const { return program_[value.id()]; }

  // The program, without the instructions that no effect depends on.
  Program finish() const;

 private:
  struct Hash {
    size_t operator()(const Instruction& instruction) const;
  };

  Program program_;
  std::unordered_map<Instruction, int, Hash> known_;
};

// A value, or a number that takes the type of the value beside it.
class Operand {
 public:
  Operand(Value value) : value_(value) {}      // NOLINT(google-explicit-constructor)
  Operand(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)

  Value beside(const Operand& other) const { return value_ ? value_ : other.value_.like(number_); }

 private:
  Value value_;
  double number_ = 0;
};

Value apply(Code code, Value a);
Value apply(Code code, Operand a, Operand b);

inline Value operator+(Operand a, Operand b) { return apply(Code::Add, a, b); }
inline Value operator-(Operand a, Operand b) { return apply(Code::Sub, a, b); }
inline Value operator*(Operand a, Operand b) { return apply(Code::Mul, a, b); }
inline Value operator/(Operand a, Operand b) { return apply(Code::Div, a, b); }
inline Value operator&(Operand a, Operand b) { return apply(Code::And, a, b); }
inline Value operator|(Operand a, Operand b) { return apply(Code::Or, a, b); }
inline Value operator^(Operand a, Operand b) { return apply(Code::Xor, a, b); }
inline Value operator<<(Value a, Operand b) { return apply(Code::ShiftLeft, a, b); }
inline Value operator>>(Value a, Operand b) { return apply(Code::ShiftRightLogical, a, b); }
inline Value operator==(Operand a, Operand b) { return apply(Code::Eq, a, b); }
inline Value operator!=(Operand a, Operand b) { return apply(Code::Ne, a, b); }
inline Value operator<(Operand a, Operand b) { return apply(Code::Lt, a, b); }
inline Value operator<=(Operand a, Operand b) { return apply(Code::Le, a, b); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value operator~(Value a) { return a ^ a.withBits(~uint64_t{0}); }
Value operator-(Value a);

// a * b + c, rounded once.
Value fma(Value a, Operand b, Operand c);
Value select(Value mask, Operand yes, Operand no);
// Whether it is an i64 that was converted from an i32.
bool isWidenedInteger(Value a);
// A mask converts to 0 or 1, and a number to whether it is nonzero.
Value convert(Value a, Type to);
// `function` of the first `arity` operands, one lane at a time; given a mask, only in its lanes.
Value call(ScalarFunction function, const Value* operands, int arity, Value mask = {});

}  // namespace gk::vec
