#include <cmath>
#include <numbers>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

using enum Typing;
using std::numbers::pi;

// Integers are whole already.
template <Op kOp>
Value toWhole(Value x) {
  return isFloat(x.dtype()) ? compute(kOp, {x}) : x;
}

Value roundToDecimals(const Site& s) {
  const Value x = s.floats(0);
  const int64_t decimals = s.integer(1);
  const Value scale = x.like(std::pow(10.0, std::fabs(static_cast<double>(decimals))));
  return (decimals < 0 ? compute(Op::Round, {x / scale}) * scale
                       : compute(Op::Round, {x * scale}) / scale)
      .to(x.dtype());
}

Value nanToNum(const Site& s) {
  const Value x = s.tensor(0);
  if (!isFloat(x.dtype())) return x;
  const double largest = std::get<double>(largestOf(x.dtype()));
  const Value finite =
      where(x == kInfinity, s.value(2, largest), where(x == -kInfinity, s.value(3, -largest), x));
  return where(isNan(x), s.value(1, 0), finite).to(x.dtype());
}

Value isFinite(Value x) { return isFloat(x.dtype()) ? abs(x) < kInfinity : !isNan(x); }

Value signBit(Value x) { return isFloat(x.dtype()) ? copysign(1, x) < 0 : x < x.like(0.0); }

// x * logarithm, except that 0 times anything but NaN is 0.
Value timesLog(Value x, Value y, Value logarithm) {
  return where(x == 0 && !isNan(y), 0, x * logarithm);
}

Value logit(Value x, Value eps) {
  // Eager tests the low bound first, which shows where eps is over 0.5.
  if (eps.exists() && !(eps < 0).is(1)) x = where(x < eps, eps, where(x > 1 - eps, 1 - eps, x));
  return log(x / (1 - x));
}

Value logitBackward(Value grad, Value x, Value eps) {
  const Value slope = grad / (x * (1 - x));
  if (eps.exists() && !(eps < 0).is(1)) return where(x < eps || x > 1 - eps, 0, slope);
  return where(x < 0 || x > 1, std::nan(""), slope);
}

// The logarithm of a sum of two powers of the base whose natural logarithm is `logBase`.
Value logAddExp(Value a, Value b, double logBase) {
  const Value general = maximum(a, b) + log1p(exp(-abs(a - b) * logBase)) / logBase;
  return where(isInf(a) && a == b, a, general);
}

Value isClose(Value a, Value b, Value rtol, Value atol, Value equalNan) {
  const Value distance = abs(a - b).to(a.dtype());
  const Value allowed = (atol + abs(rtol * b).to(a.dtype())).to(a.dtype());
  const Value bothNan = isNan(a) && isNan(b) && equalNan;
  return a == b || bothNan || (isFinite(distance) && distance <= allowed);
}

Value heaviside(const Site& s) {
  const Value x = s.tensor(0), atZero = s.tensor(1);
  require(x.dtype() == atZero.dtype(), "its dtypes differ");
  return where(x == 0, atZero, (x > 0).to(x.dtype()));
}

Value entropy(Value x) { return where(x < 0, -kInfinity, where(x == 0, 0, -x * log(x))); }

Value multivariateLogGamma(const Site& s) {
  const DType dtype = resultType(s, IntToFloat, {s.tensor(0)});
  const Value given = s.tensor(0).to(dtype).wide();
  const auto order = static_cast<double>(s.integer(1));
  require(order >= 1 && order <= 16, "its order is out of range");
  Value total = order * (order - 1) * std::log(pi) / 4;
  for (int term = 0; term < order; ++term)
    total = total + compute(Op::Lgamma, {given - term / 2.0});
  return total.to(dtype);
}

Value cross(const Site& s) {
  const Value a = s.tensor(0), b = s.tensor(1);
  const int dim = s.dim(2, a.rank());
  require(a.rank() == b.rank() && a.dtype() == b.dtype() && a.size(dim) == 3 && b.size(dim) == 3,
          "its operands are not alike vectors of three");
  Values components;
  for (const int i : {1, 2, 3}) {
    const auto at = [&](Value x, int k) { return slice(x, dim, k % 3, 1); };
    components.push_back((at(a, i) * at(b, i + 1) - at(a, i + 1) * at(b, i)).to(a.dtype()));
  }
  return concat(components, dim);
}

// A beta of 0 ignores the addend, even where that is NaN.
Value addOuterProduct(Value addend, Value column, Value row, Value beta, Value alpha) {
  require(beta.constant() && addend.rank() <= 2, "its beta or its addend does not fit");
  const Value outer = alpha * along(column, 0, 2) * along(row, 1, 2);
  addend = broadcast(addend, outer.shape());
  return beta.is(0) ? outer : beta * addend + outer;
}

}  // namespace

void addMath(Table& t) {
  t.formula("reciprocal", IntToFloat, [](Value x) { return 1 / x; });
  t.formula("floor", Numbers, toWhole<Op::Floor>);
  t.formula("ceil", Numbers, toWhole<Op::Ceil>);
  t.formula("trunc", Numbers, toWhole<Op::Trunc>);
  t.formula("round", Numbers, toWhole<Op::Round>);
  t.add("round.decimals", roundToDecimals);
  t.formula("sign sgn", Common, sign);
  t.formula("signbit", Common, signBit);
  t.formula("isnan", Common, isNan);
  t.formula("isinf", Common, isInf);
  t.formula("isfinite", Common, isFinite);
  t.formula("isposinf", Common,
            [](Value x) { return isFloat(x.dtype()) ? x == kInfinity : isInf(x); });
  t.formula("isneginf", Common,
            [](Value x) { return isFloat(x.dtype()) ? x == -kInfinity : isInf(x); });

  t.traits.composite = true;
  t.formula("square", Numbers, square);
  t.formula("frac", Floats, [](Value x) { return x - toWhole<Op::Trunc>(x); });
  t.formula("deg2rad", IntToFloat, [](Value x) { return x * (pi / 180); });
  t.formula("rad2deg", IntToFloat, [](Value x) { return x * (180 / pi); });
  t.formula("sinc", IntToFloat,
            [](Value x) { return where(x == 0, 1, compute(Op::Sin, {x * pi}) / (x * pi)); });
  t.formula("fmax", Common, [](Value a, Value b) { return where(isNan(b) || a > b, a, b); });
  t.formula("fmin", Common, [](Value a, Value b) { return where(isNan(b) || a < b, a, b); });
  t.formula("xlogy.*", IntToFloat, [](Value x, Value y) { return timesLog(x, y, log(y)); });
  t.formula("special_xlog1py.*", IntToFloat,
            [](Value x, Value y) { return timesLog(x, y, log1p(y)); });
  t.formula("special_entr", IntToFloat, entropy);
  t.formula("logit", Floats, logit);
  t.formula("logit_backward", Floats, logitBackward);
  t.formula("logaddexp", Floats, [](Value a, Value b) { return logAddExp(a, b, 1); });
  t.formula("logaddexp2", Floats,
            [](Value a, Value b) { return logAddExp(a, b, std::numbers::ln2); });
  t.formula("isclose", Floats, isClose);
  t.add("nan_to_num", nanToNum);
  t.add("heaviside", heaviside);
  t.add("mvlgamma", multivariateLogGamma);
  t.formula("addr", Floats, addOuterProduct);

  t.traits.result = Traits::Result::Contiguous;
  t.add("linalg_cross", cross);
}

}  // namespace gk::expanders
