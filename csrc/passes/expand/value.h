#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "ir/builder.h"

// The language that expanders are written in. An expression on Values appends its primitives.
//
// Arithmetic runs in computeType() and stays there, so a formula on halves rounds once, at its
// final `to`. Numbers take the dtype of the tensor that they meet. Tensors of different compute
// types, or of a dtype that an op lacks, throw Unsupported.
namespace gk::expanders {

// A tensor, a Python number, a literal in a formula, or nothing.
class Value {
 public:
  Value() = default;
  Value(double literal) : literal_(literal), kind_(Kind::Literal) {}  // NOLINT(*-explicit-*)
  Value(Builder& builder, Node* node) : builder_(&builder), node_(node), kind_(Kind::Tensor) {}
  // Numbers are Bool, I64 or F64 values of rank 0.
  static Value number(Builder& builder, Node* node);

  bool exists() const { return kind_ != Kind::Nothing; }
  bool isTensor() const { return kind_ == Kind::Tensor; }
  bool isLiteral() const { return kind_ == Kind::Literal; }
  std::optional<Scalar> constant() const;
  // Whether it is that constant.
  bool is(double value) const;

  // The rest need a node, which literals lack.
  Builder& builder() const;
  Node* node() const;
  DType dtype() const { return node()->dtype(); }
  const Sizes& shape() const { return node()->shape(); }
  int rank() const { return node()->rank(); }
  const Size& size(int dim) const { return shape().at(dim); }
  Size numel() const { return product(shape()); }

  Value to(DType dtype) const;
  // Likewise, but a number that does not fit is refused, as ATen refuses such a Scalar.
  Value checkedTo(DType dtype) const;
  Value wide() const { return to(computeType(dtype())); }

  // Other values in the same graph.
  Value wrap(Node* node) const { return {builder(), node}; }
  Value number(const Size& size) const;
  // A tensor of rank 0 with this dtype.
  Value like(Scalar value) const;

 private:
  enum class Kind : uint8_t { Nothing, Literal, Number, Tensor };

  Builder* builder_ = nullptr;
  Node* node_ = nullptr;
  double literal_ = 0;
  Kind kind_ = Kind::Nothing;
};

using Values = std::vector<Value>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The largest finite value.
Scalar largestOf(DType dtype);

// Refuses a constant number that overflows `dtype`, as ATen refuses such a Scalar.
void requireFits(Value x, DType dtype);

Value numberOf(Builder& builder, const Size& size);

Value compute(Op op, const Values& operands);

Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator-(Value x);
Value operator==(Value a, Value b);
Value operator!=(Value a, Value b);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator>(Value a, Value b);
Value operator>=(Value a, Value b);
Value operator&&(Value a, Value b);
Value operator||(Value a, Value b);
Value operator!(Value x);

// a * b + c, rounded once.
Value fma(Value a, Value b, Value c);
// At least one of `a` and `b` is no literal.
Value where(Value condition, Value a, Value b);
// `x`, but the kernel raises `fault` unless `holds`.
Value check(Value x, Value holds, Fault fault);

inline Value abs(Value x) { return compute(Op::Abs, {x}); }
inline Value sqrt(Value x) { return compute(Op::Sqrt, {x}); }
inline Value rsqrt(Value x) { return compute(Op::Rsqrt, {x}); }
inline Value exp(Value x) { return compute(Op::Exp, {x}); }
inline Value expm1(Value x) { return compute(Op::Expm1, {x}); }
inline Value log(Value x) { return compute(Op::Log, {x}); }
inline Value log1p(Value x) { return compute(Op::Log1p, {x}); }
inline Value sigmoid(Value x) { return compute(Op::Sigmoid, {x}); }
inline Value tanh(Value x) { return compute(Op::Tanh, {x}); }
inline Value erf(Value x) { return compute(Op::Erf, {x}); }
inline Value floor(Value x) { return compute(Op::Floor, {x}); }
inline Value maximum(Value a, Value b) { return compute(Op::Maximum, {a, b}); }
inline Value minimum(Value a, Value b) { return compute(Op::Minimum, {a, b}); }
inline Value copysign(Value a, Value b) { return compute(Op::CopySign, {a, b}); }
inline Value square(Value x) { return x * x; }
// The bounds go first, so that a zero that ties with one keeps its sign.
inline Value clamp(Value x, Value low, Value high) { return minimum(high, maximum(low, x)); }

// These take any dtype.
Value isNan(Value x);
Value isInf(Value x);
// -1, 0 or 1, and 0 for NaN.
Value sign(Value x);
// With the shortcuts that eager takes for constant exponents.
Value power(Value base, Value exponent);

// The dtype that eager gives an op on these: tensors with dimensions decide, then those without,
// then numbers, each only where it is of a higher category (bool, integer, float) than the last.
DType commonType(const Values& operands, DType defaultFloat);

}  // namespace gk::expanders
