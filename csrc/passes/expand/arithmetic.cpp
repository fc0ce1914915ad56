#include <bit>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

using enum Typing;

struct Operands {
  Value a, b;
  DType dtype;
};

// In half precision, eager lets some scalars reach the arithmetic unrounded. On CUDA those are the
// ones that live on the host. On CPU it is the right operand of a product or quotient, at any rank.
enum class Scalars : uint8_t { Sum, Product };

bool isOnHost(Value x) { return !x.isTensor() || x.node()->type.device.kind == Device::Kind::Cpu; }

bool isScalarOnCpu(Value x, DType dtype) {
  require(x.numel() == 1 || provablyDiffer(x.numel(), 1) || widens(x.dtype(), dtype),
          "how it rounds depends on a size");
  return x.numel() == 1;
}

Operands promote(const Site& s, Value a, Value b, Typing typing, Scalars rule) {
  require(a.isTensor() || b.isTensor(), "it is not on tensors");
  const DType dtype = resultType(s, typing, {a, b});
  const auto convert = [&](Value x, bool exactOnCpu) {
    if (!isHalf(dtype)) return x.to(dtype);
    const bool exact = s.onCpu() ? exactOnCpu && isScalarOnCpu(x, dtype) : isOnHost(x);
    return x.to(exact ? DType::F32 : dtype);
  };
  return {convert(a, false), convert(b, rule == Scalars::Product), dtype};
}

// left + alpha * right, or with `op` Sub their difference.
Value addScaled(const Site& s, Op op, Value left, Value right) {
  require(op == Op::Add || (left.dtype() != DType::Bool && right.dtype() != DType::Bool),
          "it subtracts bools");
  const auto [a, b, dtype] = promote(s, left, right, Common, Scalars::Sum);
  const Value alpha = s.isNone(2) ? s.number(1) : s.value(2);
  require(isFloat(dtype) || !isFloat(alpha.dtype()), "its alpha is not an integer");
  if (dtype == DType::Bool) return a || (b && alpha.to(dtype));
  require(alpha.dtype() != DType::Bool, "its alpha is a bool");
  if (alpha.is(1)) return compute(op, {a, b}).to(dtype);
  const Value factor = alpha.checkedTo(s.onCpu() ? dtype : computeType(dtype));
  const Value scale = op == Op::Add ? factor : -factor;
  return (isFloat(dtype) ? fma(b, scale, a) : a + b * scale).to(dtype);
}

Value multiply(const Site& s) {
  const auto [a, b, dtype] = promote(s, s.value(0), s.value(1), Common, Scalars::Product);
  return dtype == DType::Bool ? a && b : (a * b).to(dtype);
}

Value trueDivide(const Site& s) {
  const Value divisor = s.value(1);
  const auto [a, b, dtype] = promote(s, s.value(0), divisor, IntToFloat, Scalars::Product);
  if (s.onCpu() || !isOnHost(divisor)) return (a / b).to(dtype);
  // Eager on CUDA multiplies by the reciprocal, which it takes before it rounds the divisor.
  if (!divisor.isTensor()) return (a * (1 / divisor)).to(dtype);
  const DType exact = widens(divisor.dtype(), computeType(dtype)) ? computeType(dtype) : DType::F64;
  return (a * (1 / divisor.to(exact)).to(computeType(dtype))).to(dtype);
}

// Only eager on CPU raises.
Value nonzeroDivisor(const Site& s, Value a, Value b) {
  if (!s.onCpu() || isFloat(b.dtype()) || (b != 0).is(1)) return b;
  b = unlessEmpty(b, s.builder().broadcastShapes(a.shape(), b.shape()), 1);
  return check(b, b != 0, Fault::ZeroDivision);
}

std::optional<int> log2OfInteger(Value x) {
  const int64_t value = isFloat(x.dtype()) ? 0 : std::get<int64_t>(x.constant().value_or(0L));
  if (value <= 0 || !std::has_single_bit(static_cast<uint64_t>(value))) return std::nullopt;
  return std::countr_zero(static_cast<uint64_t>(value));
}

// Whether truncating division, which left `rest`, rounded up.
Value roundedUp(Value rest, Value b) { return rest != 0 && (rest < 0) != (b < 0); }

Value floorOfQuotient(Value a, Value b) {
  if (const auto shift = log2OfInteger(b)) return compute(Op::ShiftRight, {a, a.number(*shift)});
  if (!isFloat(a.dtype())) {
    const Value quotient = compute(Op::TruncDiv, {a, b});
    return where(roundedUp(a - quotient * b, b), quotient - 1, quotient);
  }
  // floor(a / b) is wrong where the quotient rounds up to an integer. Eager rounds each step.
  const auto rounded = [&](Value x) { return x.to(b.dtype()); };
  const Value rest = compute(Op::Fmod, {a, b}), whole = rounded(rounded(a - rest) / b);
  const Value quotient = where(roundedUp(rest, b), rounded(whole - 1), whole).wide();
  const Value below = floor(quotient);
  const Value nearest = where(quotient - below > 0.5, below + 1, below);
  return where(b == 0, a / b, where(quotient == 0, copysign(0, a / b), nearest));
}

Value floorDivide(const Site& s) {
  const auto [a, b, dtype] = promote(s, s.value(0), s.value(1), Numbers, Scalars::Product);
  return floorOfQuotient(a, nonzeroDivisor(s, a, b)).to(dtype);
}

Value truncDivide(const Site& s) {
  const auto [a, b, dtype] = promote(s, s.value(0), s.value(1), Numbers, Scalars::Product);
  if (!isFloat(dtype)) return compute(Op::TruncDiv, {a, nonzeroDivisor(s, a, b)}).to(dtype);
  return compute(Op::Trunc, {(a / b).to(b.dtype())}).to(dtype);
}

Value divide(const Site& s) {
  if (s.isNone(2)) return trueDivide(s);
  if (s.text(2) == "floor") return floorDivide(s);
  require(s.text(2) == "trunc", "its rounding mode is unknown");
  return truncDivide(s);
}

Value truncatedRest(Value a, Value b) { return compute(Op::Fmod, {a, b}); }

Value flooredRest(Value a, Value b) {
  if (log2OfInteger(b)) return a && (b - 1);
  const Value rest = truncatedRest(a, b);
  return where(roundedUp(rest, b), rest + b, rest);
}

Value modulo(const Site& s, Value (*rest)(Value, Value)) {
  const Value a = s.value(0), b = s.value(1);
  require(a.isTensor() || b.isTensor(), "it is not on tensors");
  const DType dtype = resultType(s, Numbers, {a, b});
  return rest(a.to(dtype), nonzeroDivisor(s, a, b.to(dtype))).to(dtype);
}

Value powerOfNumber(const Site& s) {
  const Value x = s.tensor(0), exponent = s.value(1);
  const DType dtype = resultType(s, Numbers, {x, exponent});
  require(isFloat(dtype) || (exponent >= 0).is(1), "an integer's exponent may be negative");
  const Value base = x.to(dtype);
  // Eager cubes halves in their own precision, except float16 on CPU.
  if (exponent.is(3) && !(s.onCpu() && dtype == DType::F16)) {
    return (square(base).to(dtype) * base).to(dtype);
  }
  return power(base, exponent.checkedTo(dtype)).to(dtype);
}

// self + value * (first `op` second).
Value addProduct(const Site& s, Op op) {
  const Values tensors{s.tensor(0), s.tensor(1), s.tensor(2)};
  const DType dtype = resultType(s, op == Op::Mul ? Numbers : Floats, tensors);
  require(op == Op::Mul || isFloat(tensors[1].dtype()) || isFloat(tensors[2].dtype()),
          "it divides integers");
  requireFits(s.value(3, 1), isFloat(dtype) ? computeType(dtype) : dtype);
  const Value scaled = s.value(3, 1) * tensors[1].to(dtype);
  return (tensors[0].to(dtype) + compute(op, {scaled, tensors[2].to(dtype)})).to(dtype);
}

// Exact at both ends, by starting from the nearer one.
Value lerp(Value start, Value end, Value weight) {
  weight = weight.to(computeType(start.dtype()));
  const Value isNearStart = abs(weight) < 0.5;
  return fma(where(isNearStart, weight, weight - 1), end - start, where(isNearStart, start, end));
}

Value clampBetween(const Site& s, Value low, Value high) {
  require(low.exists() || high.exists(), "it has no bound");
  const DType dtype = resultType(s, Numbers, {s.tensor(0), low, high});
  Value x = s.tensor(0).to(dtype);
  // A dynamic bound that lies beyond every value clamps nothing.
  const auto mayBeFar = [&](Value bound) {
    return dtype == DType::I32 && !bound.isTensor() && !bound.constant();
  };
  if (low.exists())
    x = maximum((mayBeFar(low) ? maximum(low, INT32_MIN) : low).checkedTo(dtype), x);
  if (high.exists())
    x = minimum((mayBeFar(high) ? minimum(high, INT32_MAX) : high).checkedTo(dtype), x);
  return x.to(dtype);
}

Value choose(const Site& s) {
  const Value a = s.value(1), b = s.value(2);
  const DType dtype = resultType(s, Common, {a, b});
  return where(s.tensor(0), a.checkedTo(dtype), b.checkedTo(dtype));
}

Value maskedFill(const Site& s) {
  const Value x = s.tensor(0), value = s.value(2);
  require(value.rank() == 0, "its value is not a scalar");
  return where(s.tensor(1), value.checkedTo(x.dtype()), x);
}

Value truth(const Site& s, size_t i) { return s.tensor(i).to(DType::Bool); }

// The rows of the op table that are an ATen op as they stand.
void addPrimitives(Table& t) {
  for (const Op op : allOps()) {
    const OpDef& def = defOf(op);
    if (def.promotion == Promotion::Expander) continue;
    t.addFormula(str(def.name, ".*"), def.promotion == Promotion::Common ? Common : IntToFloat,
                 def.arity, [op](const Values& operands) { return compute(op, operands); });
  }
}

void addLogic(Table& t) {
  t.formula("gt.*", Common, [](Value a, Value b) { return a > b; });
  t.formula("ge.*", Common, [](Value a, Value b) { return a >= b; });
  t.formula("__and__.*", Common, [](Value a, Value b) { return a && b; });
  t.formula("__or__.*", Common, [](Value a, Value b) { return a || b; });
  t.formula("__xor__.*", Common, [](Value a, Value b) { return compute(Op::Xor, {a, b}); });
  t.formula("__lshift__.*", Common, [](Value a, Value b) {
    return compute(Op::ShiftLeft, {a, b});
  });
  t.formula("__rshift__.*", Common, [](Value a, Value b) {
    return compute(Op::ShiftRight, {a, b});
  });
  t.formula("bitwise_not", Common, [](Value x) {
    return x.dtype() == DType::Bool ? !x : compute(Op::Xor, {x, -1});
  });
  t.add("logical_not", [](const Site& s) { return !truth(s, 0); });
  t.add("logical_and", [](const Site& s) { return truth(s, 0) && truth(s, 1); });
  t.add("logical_or", [](const Site& s) { return truth(s, 0) || truth(s, 1); });
  t.add("logical_xor", [](const Site& s) { return truth(s, 0) != truth(s, 1); });
  t.add("where.self where.ScalarSelf where.ScalarOther where.Scalar", choose);
  t.add("masked_fill.*", maskedFill);
}

}  // namespace

void addArithmetic(Table& t) {
  addPrimitives(t);
  addLogic(t);
  t.add("add.*", [](const Site& s) { return addScaled(s, Op::Add, s.value(0), s.value(1)); });
  t.add("sub.*", [](const Site& s) { return addScaled(s, Op::Sub, s.value(0), s.value(1)); });
  t.add("rsub.*", [](const Site& s) { return addScaled(s, Op::Sub, s.value(1), s.value(0)); });
  t.add("mul.*", multiply);
  t.add("div.* true_divide.*", divide);
  t.add("floor_divide.*", floorDivide);
  t.add("fmod.*", [](const Site& s) { return modulo(s, truncatedRest); });
  t.add("remainder.*", [](const Site& s) { return modulo(s, flooredRest); });
  t.add("pow.Tensor_Scalar", powerOfNumber);
  t.formula("pow.*", Numbers, [](Value a, Value b) { return compute(Op::Pow, {a, b}); });
  t.formula("max.other", Common, maximum);
  t.formula("min.other", Common, minimum);
  t.formula("prims::fma", Floats, fma);

  t.traits.composite = true;
  t.add("addcmul", [](const Site& s) { return addProduct(s, Op::Mul); });
  t.add("addcdiv", [](const Site& s) { return addProduct(s, Op::Div); });
  t.formula("lerp.*", Floats, lerp);
  t.add("clamp.* clip.*", [](const Site& s) { return clampBetween(s, s.value(1), s.value(2)); });
  t.add("clamp_min.*", [](const Site& s) { return clampBetween(s, s.value(1), {}); });
  t.add("clamp_max.*", [](const Site& s) { return clampBetween(s, {}, s.value(1)); });
}

}  // namespace gk::expanders
