// The ops that PT2E quantization leaves in a graph, each rounding as its Python definition does.
#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

Value floatInput(const Site& s) {
  const Value x = s.floats(0).wide();
  require(x.dtype() == DType::F32, "it is on f64");
  return x;
}

// A number, or the only element of a tensor.
Value scalarAt(const Site& s, size_t i) {
  const Value x = s.value(i);
  require(x.numel() == 1, "a parameter has several elements");
  return x.isTensor() ? reshape(x, {}) : x;
}

// `limits` is the position of quant_min, which quant_max and the dtype follow.
Value saturated(const Site& s, Value x, size_t limits) {
  const DType dtype = s.dtype(limits + 2, DType::Other);
  require(isInteger(dtype), "it does not give integers");
  requireFits(s.value(limits), dtype);
  requireFits(s.value(limits + 1), dtype);
  return clamp(x, s.value(limits), s.value(limits + 1)).to(dtype);
}

Value quantized(const Site& s, size_t dtype) {
  const Value x = s.tensor(0);
  require(isInteger(x.dtype()) && x.dtype() == s.dtype(dtype, DType::Other), "its dtypes differ");
  return x;
}

Value round(Value x) { return compute(Op::Round, {x}); }

Value quantizePerTensor(const Site& s) {
  const Value scale = scalarAt(s, 1).to(DType::F64);
  const Value inverse = 1 / check(scale, scale != 0, Fault::ZeroDivision);
  return saturated(s, round(floatInput(s) * inverse.to(DType::F32)) + scalarAt(s, 2).to(DType::F32),
                   3);
}

Value dequantizePerTensor(const Site& s) {
  const DType dtype = s.dtype(6, DType::F32);
  require(dtype == DType::F32, "it does not give float32");
  return (quantized(s, 5).to(dtype) - scalarAt(s, 2).to(dtype)) * scalarAt(s, 1).to(dtype);
}

Value byChannel(const Site& s, size_t i) {
  const int rank = s.tensor(0).rank();
  return along(s.tensor(i), s.dim(3, rank), rank);
}

// Each step takes the dtype that eager promotes its operands to.
Value promoted(const Site& s, Op op, Value a, Value b) {
  const DType dtype = commonType({a, b}, s.defaultFloat());
  return compute(op, {a.to(dtype), b.to(dtype)}).to(dtype);
}

Value quantizePerChannel(const Site& s) {
  const Value scales = byChannel(s, 1), inverse = (1 / scales).to(scales.dtype());
  const Value steps = round(promoted(s, Op::Mul, floatInput(s), inverse));
  return saturated(s, promoted(s, Op::Add, steps, byChannel(s, 2)), 4);
}

Value dequantizePerChannel(const Site& s) {
  Value x = quantized(s, 6);
  if (!s.isNone(2)) x = promoted(s, Op::Sub, x, byChannel(s, 2));
  return promoted(s, Op::Mul, x, byChannel(s, 1)).to(s.dtype(7, DType::F32));
}

Values chooseParameters(const Site& s) {
  const Value x = s.floats(0);
  const auto low = static_cast<double>(s.integer(1)), high = static_cast<double>(s.integer(2));
  require(x.dtype() == DType::F32 && low <= 0 && 0 <= high && low < high, "its range is unusual");
  s.requireAtMost(1, x.numel());
  const Value least = minimum(amin(x, allDims(x)), 0), most = maximum(amax(x, allDims(x)), 0);
  const Value range = check(most - least, least <= most, Fault::Domain);
  const Value scale = maximum(range / (high - low), s.value(3));
  const Value zero = clamp(low - round(least / scale).to(DType::I32), low, high);
  return {reshape(scale.to(DType::F64), {1}), reshape(zero.to(DType::I64), {1})};
}

}  // namespace

void addQuantization(Table& t) {
  const auto named = [](const std::string& op) { return "quantized_decomposed::" + op; };
  t.traits = {.composite = true};
  for (const std::string overload : {"", ".tensor"}) {
    t.add(named("quantize_per_tensor" + overload), quantizePerTensor);
    t.add(named("dequantize_per_tensor" + overload), dequantizePerTensor);
  }
  t.add(named("quantize_per_channel"), quantizePerChannel);
  t.add(named("dequantize_per_channel"), dequantizePerChannel);
  t.traits.level = 1;
  t.addTuple(named("choose_qparams.tensor"), chooseParameters);
}

}  // namespace gk::expanders
