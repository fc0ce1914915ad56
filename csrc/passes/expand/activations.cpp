#include <numbers>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

using enum Typing;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

// GELU's tanh form is x * sigmoid(x * (kLinear + kCubic * x^2)), as 1 + tanh(u) is 2 sigmoid(2u).
constexpr double kLinear = 2 * sqrt2 * inv_sqrtpi;
constexpr double kCubic = kLinear * 0.044715;

Value tanhGate(Value x) { return sigmoid(x * fma(square(x), kCubic, kLinear)); }
Value normalCdf(Value x) { return fma(erf(x * (1 / sqrt2)), 0.5, 0.5); }

bool isTanhForm(const Site& s, size_t i) {
  require(s.text(i) == "tanh" || s.text(i) == "none", "its approximation is unknown");
  return s.text(i) == "tanh";
}

Value gelu(const Site& s) {
  const Value x = s.floats(0);
  return (x * (isTanhForm(s, 1) ? tanhGate(x) : normalCdf(x))).to(x.dtype());
}

Value geluSlope(Value x) {
  return fma(x * (inv_sqrtpi / sqrt2), exp(square(x) * -0.5), normalCdf(x));
}

Value tanhGeluSlope(Value x) {
  const Value gate = tanhGate(x);
  return fma(x * fma(square(x), 3 * kCubic, kLinear), gate * (1 - gate), gate);
}

Value geluBackward(const Site& s) {
  const Value x = s.floats(1);
  return (s.floats(0) * (isTanhForm(s, 2) ? tanhGeluSlope(x) : geluSlope(x))).to(x.dtype());
}

Value siluBackward(Value grad, Value x) {
  const Value gate = sigmoid(x);
  return grad * gate * fma(x, 1 - gate, 1);
}

Value mishBackward(Value grad, Value x) {
  const Value gate = tanh(log1p(exp(x)));
  return grad * fma(x * sigmoid(x), 1 - square(gate), gate);
}

Value elu(Value x, Value alpha, Value scale, Value inputScale) {
  return where(x > 0, x * scale, expm1(x * inputScale) * (alpha * scale));
}

Value eluBackward(Value grad, Value alpha, Value scale, Value inputScale, Value isResult, Value x) {
  require(isResult.is(0) || (alpha >= 0).is(1), "its input cannot be told from its result");
  const Value negative = isResult.is(1) ? x + alpha * scale : exp(x * inputScale) * (alpha * scale);
  return grad * where(x <= 0, negative * inputScale, scale);
}

Value celu(Value x, Value alpha) {
  require((alpha != 0).is(1), "its alpha may be 0");
  return where(x > 0, x, expm1(x * (1 / alpha)) * alpha);
}

Value softplus(Value x, Value beta, Value threshold) {
  return where(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
}

Value softplusBackward(Value grad, Value x, Value beta, Value threshold) {
  return where(x * beta > threshold, grad, grad * sigmoid(x * beta));
}

Value leakyRelu(Value x, Value slope) { return where(x > 0, x, x * slope); }

Value leakyReluBackward(Value grad, Value x, Value slope, Value isResult) {
  require(isResult.is(0) || (slope >= 0).is(1), "its input cannot be told from its result");
  return where(x > 0, grad, grad * slope);
}

Value hardswishBackward(Value grad, Value x) {
  return where(x <= -3, 0, where(x < 3, grad * fma(x, 1.0 / 3, 0.5), grad));
}

// Eager compares with the bound in the tensor's own dtype.
Value isWithin(Value x, Value bound) { return abs(x) <= bound.to(x.dtype()); }

Value softshrink(Value x, Value bound) {
  require((bound >= 0).is(1), "its bound may be negative");
  return where(isWithin(x, bound), 0, x - copysign(bound.to(x.dtype()), x));
}

Value logSigmoid(Value x) { return minimum(0, x) - log1p(exp(-abs(x))); }

Values logSigmoidForward(const Site& s) {
  const Value x = s.floats(0);
  // ATen's backward reads this on CPU.
  const Value buffer = s.onCpu() ? exp(-abs(x)).to(x.dtype()) : broadcast(x.like(0.0), {0});
  return {logSigmoid(x).to(x.dtype()), buffer};
}

Values preluBackward(const Site& s) {
  const Value grad = s.floats(0), x = s.floats(1);
  return {where(x > 0, grad, grad * s.floats(2)).to(x.dtype()),
          where(x > 0, 0, grad * x).to(x.dtype())};
}

// The operand and the gate.
std::pair<Value, Value> halves(Value x, int dim) {
  const auto half = divideExactly(x.size(dim), 2);
  require(half.has_value(), "its dimension may be odd");
  return {slice(x, dim, 0, *half), sigmoid(slice(x, dim, *half, *half))};
}

Value glu(const Site& s) {
  const Value x = s.floats(0);
  const auto [operand, gate] = halves(x, s.dim(1, x.rank()));
  return (operand * gate).to(x.dtype());
}

Value gluBackward(const Site& s) {
  const Value x = s.floats(1);
  const int dim = s.dim(2, x.rank());
  const auto [operand, gate] = halves(x, dim);
  const Value gated = s.floats(0) * gate;
  return concat({gated.to(x.dtype()), (gated * operand * (1 - gate)).to(x.dtype())}, dim);
}

void addPiecewiseLinear(Table& t) {
  t.formula("relu", Numbers, [](Value x) { return maximum(0, x); });
  t.formula("relu6", Numbers, [](Value x) { return clamp(x, 0, 6); });
  t.formula("threshold", Floats,
            [](Value x, Value bound, Value value) { return where(x <= bound, value, x); });
  t.formula("threshold_backward", Floats,
            [](Value grad, Value x, Value bound) { return where(x <= bound, 0, grad); });
  t.formula("hardtanh", Floats, clamp);
  t.formula("hardtanh_backward", Floats, [](Value grad, Value x, Value low, Value high) {
    return where(x <= low || x >= high, 0, grad);
  });
  t.formula("leaky_relu _prelu_kernel", Floats, leakyRelu);
  t.formula("leaky_relu_backward", Floats, leakyReluBackward);
  t.addTuple("_prelu_kernel_backward", preluBackward);
  t.formula("hardsigmoid", Floats, [](Value x) { return clamp(x + 3, 0, 6) / 6; });
  // Eager's slope is a float even for float64.
  t.formula("hardsigmoid_backward", Floats,
            [](Value grad, Value x) { return where(abs(x) < 3, grad * double{1.0F / 6}, 0); });
  t.formula("hardswish", Floats, [](Value x) { return x * clamp(x + 3, 0, 6) / 6; });
  t.formula("hardswish_backward", Floats, hardswishBackward);
  t.formula("hardshrink", Floats,
            [](Value x, Value bound) { return where(isWithin(x, bound), 0, x); });
  t.formula("softshrink", Floats, softshrink);
  t.formula("hardshrink_backward softshrink_backward", Floats,
            [](Value grad, Value x, Value bound) { return where(isWithin(x, bound), 0, grad); });
}

}  // namespace

void addActivations(Table& t) {
  t.traits.composite = true;
  addPiecewiseLinear(t);
  t.formula("sigmoid_backward", Floats, [](Value grad, Value y) { return grad * (1 - y) * y; });
  t.formula("tanh_backward", Floats, [](Value grad, Value y) { return grad * (1 - square(y)); });
  t.add("gelu", gelu);
  t.add("gelu_backward", geluBackward);
  t.formula("silu", Floats, [](Value x) { return x * sigmoid(x); });
  t.formula("silu_backward", Floats, siluBackward);
  t.formula("mish", Floats, [](Value x) { return x * tanh(log1p(exp(x))); });
  t.formula("mish_backward", Floats, mishBackward);
  t.formula("elu", Floats, elu);
  t.formula("elu_backward", Floats, eluBackward);
  t.formula("celu", Floats, celu);
  t.formula("softplus", Floats, softplus);
  t.formula("softplus_backward", Floats, softplusBackward);
  t.formula("log_sigmoid", Floats, logSigmoid);
  t.addTuple("log_sigmoid_forward", logSigmoidForward);
  t.formula("log_sigmoid_backward", Floats, [](Value grad, Value x) { return grad * sigmoid(-x); });
  t.add("glu", glu);
  t.add("glu_backward", gluBackward);
}

}  // namespace gk::expanders
