#include "passes/expand/mistraced.h"
#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

Value softmax(Value x, const Dims& row) {
  const Value weights = exp(x - amax(x, row));
  return weights * (1 / sum(weights, row));
}

Value logSoftmax(Value x, const Dims& row) {
  const Value shifted = x - amax(x, row);
  return shifted - log(sum(exp(shifted), row));
}

// A row that is all minus infinity gives zeros, at no cost per element.
Value safeSoftmax(Value x, const Dims& row) {
  const Value peak = amax(x, row), isMasked = peak == -kInfinity;
  const Value weights = exp(x - where(isMasked, 0, peak));
  return weights * where(isMasked, 0, 1 / sum(weights, row));
}

using RowFunction = Value (*)(Value, const Dims&);

// The third argument is half_to_float.
template <RowFunction kFunction>
Value widening(const Site& s) {
  const Value x = s.floats(0);
  require(!s.flag(2) || (!s.onCpu() && x.dtype() == DType::F16), "it cannot widen this dtype");
  return kFunction(x, s.dims(1, x.rank())).to(s.flag(2) ? DType::F32 : x.dtype());
}

// The third argument is a dtype.
template <RowFunction kFunction>
Value converting(const Site& s) {
  const Value x = s.tensor(0).to(s.dtype(2, s.tensor(0).dtype()));
  require(isFloat(x.dtype()), "it is not on floats");
  return kFunction(x, s.dims(1, x.rank())).to(x.dtype());
}

DType gradientType(const Site& s) {
  const Value grad = s.floats(0);
  require(grad.dtype() == s.floats(1).dtype(), "its dtypes differ");
  return softmaxGradientType(grad.node()->type, s.dtype(3, grad.dtype()));
}

Value softmaxBackward(const Site& s) {
  const Value grad = s.floats(0), y = s.floats(1);
  return (y * (grad - sum(grad * y, s.dims(2, y.rank())))).to(gradientType(s));
}

Value logSoftmaxBackward(const Site& s) {
  const Value grad = s.floats(0), y = s.floats(1);
  return fma(exp(y), -sum(grad, s.dims(2, y.rank())), grad).to(gradientType(s));
}

}  // namespace

void addSoftmaxes(Table& t) {
  t.traits = {.level = 1, .result = Traits::Result::Contiguous, .composite = true};
  t.add("_softmax", widening<softmax>);
  t.add("_log_softmax", widening<logSoftmax>);
  t.add("softmax.int special_softmax", converting<softmax>);
  t.add("log_softmax.int special_log_softmax", converting<logSoftmax>);
  t.add("_safe_softmax", converting<safeSoftmax>);
  t.add("_softmax_backward_data", softmaxBackward);
  t.add("_log_softmax_backward_data", logSoftmaxBackward);
}

}  // namespace gk::expanders
