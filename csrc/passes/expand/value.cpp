#include "passes/expand/value.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "ir/fold.h"
#include "support/error.h"

namespace gk::expanders {
namespace {

double realOf(Scalar value) { return std::get<double>(convert(value, DType::F64)); }

Domain domainOf(DType dtype) {
  if (dtype == DType::Bool) return kBools;
  return isFloat(dtype) ? kFloats : kIntegers;
}

DType promote(DType a, DType b) {
  if (a < b) std::swap(a, b);
  if (a == DType::I8 && b == DType::U8) return DType::I16;
  return a == DType::BF16 && b == DType::F16 ? DType::F32 : a;
}

// The dtype that an op on `operands` runs in.
DType workingType(const Values& operands, Domain domain) {
  std::optional<DType> tensors;
  DType numbers = domain == kFloats ? DType::F64 : DType::Bool;
  for (const Value& operand : operands) {
    if (operand.isTensor()) {
      const DType dtype = computeType(operand.dtype());
      if (tensors.value_or(dtype) != dtype)
        throw Unsupported("it mixes ", *tensors, " and ", dtype);
      tensors = dtype;
    } else if (operand.isLiteral()) {
      const double literal = realOf(*operand.constant());
      const bool isWhole = std::isfinite(literal) && literal == std::trunc(literal);
      numbers = promote(numbers, isWhole ? DType::I64 : DType::F64);
    } else {
      numbers = promote(numbers, operand.dtype());
    }
  }
  return tensors.value_or(numbers);
}

Node* nodeOf(Builder& builder, const Value& value, DType dtype) {
  return value.isLiteral() ? builder.constant(convert(*value.constant(), dtype), dtype)
                           : value.to(dtype).node();
}

Node* pointwiseOrFolded(Builder& builder, Op op, std::vector<Node*> operands) {
  if (std::ranges::all_of(operands, [](const Node* x) { return x->op == Op::Constant; })) {
    std::vector<Scalar> values;
    for (const Node* operand : operands) values.push_back(operand->value);
    const DType dtype = defOf(op).predicate ? DType::Bool : operands.back()->dtype();
    if (const auto folded = fold(op, dtype, values)) return builder.constant(*folded, dtype);
  }
  return builder.pointwise(op, std::move(operands));
}

bool overflows(Scalar value, DType dtype) {
  if (dtype == DType::Bool) return false;
  const double given = realOf(value), converted = realOf(convert(value, dtype));
  if (dtype == DType::F16) return std::isfinite(given) && std::fabs(given) > 65504;
  if (isFloat(dtype)) return std::isfinite(given) && !std::isfinite(converted);
  return converted != std::trunc(given);
}

// Whether the half that `value` becomes depends on how eager gets there. See narrowing.h.
bool isNearTie(Scalar value, DType dtype) {
  const double* real = std::get_if<double>(&value);
  if (!real || !isHalf(dtype) || std::isnan(*real) || value == convert(value, DType::F32))
    return false;
  return convert(*real * (1 - 0x1p-22), dtype) != convert(*real * (1 + 0x1p-22), dtype);
}

}  // namespace

Scalar largestOf(DType dtype) {
  if (dtype == DType::F16) return 65504.0;
  if (dtype == DType::BF16) return 0x1.fep127;
  if (isFloat(dtype)) return dtype == DType::F32 ? FLT_MAX : DBL_MAX;
  if (dtype == DType::Bool || dtype == DType::U8) return convert(int64_t{UINT8_MAX}, dtype);
  return INT64_MAX >> (64 - 8 * byteWidth(dtype));
}

void requireFits(Value x, DType dtype) {
  if (!x.isTensor() && x.constant() && overflows(*x.constant(), dtype))
    throw Unsupported("a number does not fit in ", dtype);
}

Value Value::number(Builder& builder, Node* node) {
  Value value(builder, node);
  value.kind_ = Kind::Number;
  return value;
}

Value numberOf(Builder& builder, const Size& size) {
  return Value::number(builder, size.isConstant() ? builder.constant(size.constant(), DType::I64)
                                                  : builder.sizeValue(size));
}

Value Value::like(Scalar value) const {
  return wrap(builder().constant(convert(value, dtype()), dtype()));
}

Value Value::number(const Size& size) const { return numberOf(builder(), size); }

Builder& Value::builder() const {
  if (!builder_) throw Unsupported("it lacks an operand");
  return *builder_;
}

Node* Value::node() const {
  if (!node_) throw Unsupported("it lacks an operand");
  return node_;
}

std::optional<Scalar> Value::constant() const {
  if (isLiteral()) return literal_;
  return node_ && node_->op == Op::Constant ? std::optional(node_->value) : std::nullopt;
}

bool Value::is(double value) const {
  const auto known = constant();
  return known && realOf(*known) == value;
}

Value Value::to(DType dtype) const {
  if (dtype == DType::Other) throw Unsupported("only ATen handles its dtype");
  const auto known = constant();
  return wrap(known && !isNearTie(*known, dtype) ? builder().constant(convert(*known, dtype), dtype)
                                                 : builder().cast(node(), dtype));
}

Value Value::checkedTo(DType dtype) const {
  if (isTensor() || widens(this->dtype(), dtype)) return to(dtype);
  requireFits(*this, dtype);
  if (!constant() && isInteger(dtype)) {
    if (dtype != DType::I32) throw Unsupported("a number may not fit in ", dtype);
    return check(to(dtype), *this >= INT32_MIN && *this <= INT32_MAX, Fault::Domain);
  }
  return to(dtype);
}

Value compute(Op op, const Values& operands) {
  const OpDef& def = defOf(op);
  const DType dtype = workingType(operands, def.domain);
  if (!(def.domain & domainOf(dtype))) throw Unsupported("there is no ", op, " of ", dtype);
  const auto anchor = std::ranges::find_if_not(operands, &Value::isLiteral);
  Builder& builder = (anchor == operands.end() ? operands[0] : *anchor).builder();
  std::vector<Node*> nodes;
  for (const Value& operand : operands) nodes.push_back(nodeOf(builder, operand, dtype));
  Node* result = pointwiseOrFolded(builder, op, std::move(nodes));
  const bool isTensor = std::ranges::any_of(operands, &Value::isTensor);
  return isTensor ? Value(builder, result) : Value::number(builder, result);
}

Value operator+(Value a, Value b) { return compute(Op::Add, {a, b}); }
Value operator-(Value a, Value b) { return compute(Op::Sub, {a, b}); }
Value operator*(Value a, Value b) { return compute(Op::Mul, {a, b}); }
Value operator/(Value a, Value b) { return compute(Op::Div, {a, b}); }
Value operator-(Value x) { return compute(Op::Neg, {x}); }
Value operator==(Value a, Value b) { return compute(Op::Eq, {a, b}); }
Value operator!=(Value a, Value b) { return compute(Op::Ne, {a, b}); }
Value operator<(Value a, Value b) { return compute(Op::Lt, {a, b}); }
Value operator<=(Value a, Value b) { return compute(Op::Le, {a, b}); }
Value operator>(Value a, Value b) { return b < a; }
Value operator>=(Value a, Value b) { return b <= a; }
Value operator&&(Value a, Value b) { return compute(Op::And, {a, b}); }
Value operator||(Value a, Value b) { return compute(Op::Or, {a, b}); }
Value operator!(Value x) { return compute(Op::Not, {x}); }

Value fma(Value a, Value b, Value c) { return compute(Op::Fma, {a, b, c}); }

Value where(Value condition, Value a, Value b) {
  if (condition.dtype() != DType::Bool) throw Unsupported("its mask is not bool");
  // Selecting does no arithmetic, so narrow operands stay narrow.
  const bool alike = a.isTensor() && b.isTensor() && a.dtype() == b.dtype();
  const DType dtype = alike ? a.dtype() : workingType({a, b}, kAnything);
  Builder& builder = condition.builder();
  Node* result = pointwiseOrFolded(
      builder, Op::Where, {condition.node(), nodeOf(builder, a, dtype), nodeOf(builder, b, dtype)});
  const bool isTensor = condition.isTensor() || a.isTensor() || b.isTensor();
  return isTensor ? Value(builder, result) : Value::number(builder, result);
}

Value check(Value x, Value holds, Fault fault) {
  return holds.is(1) ? x : x.wrap(x.builder().check(x.node(), holds.node(), fault));
}

Value isNan(Value x) {
  if (isFloat(x.dtype()) || !x.isTensor()) return x != x;  // NOLINT(misc-redundant-expression)
  return x.wrap(x.builder().broadcast(x.like(0.0).to(DType::Bool).node(), x.shape()));
}

Value isInf(Value x) { return isFloat(x.dtype()) ? abs(x) == kInfinity : isNan(x); }

Value sign(Value x) {
  if (x.dtype() == DType::Bool) return x;
  x = x.wide();
  return where(x > 0, 1, where(x < 0, -1, x.like(0.0)));
}

Value power(Value base, Value exponent) {
  if (exponent.is(1)) return base;
  if (exponent.is(2)) return square(base);
  if (exponent.is(3)) return square(base) * base;
  if (isFloat(base.dtype())) {
    if (exponent.is(0.5)) return sqrt(base);
    if (exponent.is(-0.5)) return rsqrt(base);
    if (exponent.is(-1)) return 1 / base;
    if (exponent.is(-2)) return 1 / square(base);
  }
  return compute(Op::Pow, {base, exponent});
}

DType commonType(const Values& operands, DType defaultFloat) {
  std::optional<DType> tiers[3];
  for (const Value& operand : operands) {
    if (!operand.exists()) continue;
    const bool isFloatNumber = !operand.isTensor() && isFloat(operand.dtype());
    const DType dtype = isFloatNumber ? defaultFloat : operand.dtype();
    auto& tier = tiers[operand.isTensor() ? operand.rank() == 0 : 2];
    tier = promote(tier.value_or(dtype), dtype);
  }
  DType common = DType::Bool;
  for (const auto& tier : tiers) {
    if (tier && domainOf(*tier) > domainOf(common)) common = *tier;
  }
  return common;
}

}  // namespace gk::expanders
