#include <cmath>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// Each of these takes the position of its tensor options. A number made before those are read is on
// the wrong device, hence the callable.
using Filler = Value (*)(const Site&, size_t options, DType dtype);

Value zero(const Site& s, size_t /*options*/, DType dtype) { return s.number(0).to(dtype); }
Value one(const Site& s, size_t /*options*/, DType dtype) { return s.number(1).to(dtype); }
Value given(const Site& s, size_t options, DType dtype) {
  return s.value(options - 1).checkedTo(dtype);
}

Value uninitialized(const Site& s, size_t options, DType dtype) {
  const Value nothing = zero(s, options, dtype);
  if (!s.fillsEmpty()) return nothing;
  return nothing.like(isFloat(dtype) ? Scalar(std::nan("")) : largestOf(dtype));
}

Sizes shapeAt(const Site& s, size_t i) {
  Sizes shape = s.sizes(i);
  for (const Size& size : shape) s.requireAtMost(0, size);
  return shape;
}

void addFilled(Table& t, const std::string& name, Filler filler, const char* overload = "") {
  const size_t values = filler == given;
  t.traits.result = Traits::Result::Contiguous;
  t.add(name + overload, [=](const Site& s) {
    const DType natural = values ? commonType({s.value(1)}, DType::F32) : DType::F32;
    const DType dtype = s.tensorOptions(1 + values, natural);
    require(s.isTraced() || s.isNone(5 + values), "it has a memory format");
    return broadcast(filler(s, 1 + values, dtype), shapeAt(s, 0));
  });
  t.add(str("new_", name), [=](const Site& s) {
    const DType dtype = s.tensorOptions(2 + values, s.tensor(0).dtype());
    return broadcast(filler(s, 2 + values, dtype), shapeAt(s, 1));
  });
  t.traits.result = Traits::Result::AsIs;
  t.add(name + "_like", [=](const Site& s) {
    const Value model = s.tensor(0);
    const DType dtype = s.tensorOptions(1 + values, model.dtype());
    return laidOut(broadcast(filler(s, 1 + values, dtype), model.shape()),
                   s.strides(5 + values, model, MemoryFormat::Preserve));
  });
}

Value scalarTensor(const Site& s) {
  const DType dtype = s.tensorOptions(1, DType::F32);
  return s.value(0).checkedTo(dtype);
}

Size arangeLength(const Site& s, size_t bounds, bool isIntegral) {
  if (s.expected()) return s.expected()->shape.at(0);
  if (isIntegral) {
    const Size distance = bounds == 1 ? s.size(0) : s.size(1) - s.size(0);
    const int64_t step = bounds == 3 ? s.integer(2) : 1;
    require(step != 0, "its step is 0");
    s.requireAtMost(0, step > 0 ? distance : -distance);
    return ceilDiv(distance, step);
  }
  const double distance = bounds == 1 ? s.real(0) : s.real(1) - s.real(0);
  const double length = std::ceil(distance / (bounds == 3 ? s.real(2) : 1));
  require(length >= 1 && length < 0x1p62, "its length is out of range");
  return static_cast<int64_t>(length);
}

// `bounds` counts which of start, end and step are given.
Value arange(const Site& s, size_t bounds) {
  bool isIntegral = true;
  for (size_t i = 0; i < bounds; ++i) isIntegral &= !isFloat(s.value(i).dtype());
  const DType dtype = s.tensorOptions(bounds, isIntegral ? DType::I64 : DType::F32);
  require(dtype != DType::Bool && (isIntegral || isFloat(dtype)),
          "its bounds are not of its dtype");
  Value values = iota(s.builder(), arangeLength(s, bounds, isIntegral));
  if (!isIntegral) values = values.to(DType::F64);
  if (bounds == 3) values = values * s.value(2);
  return (bounds == 1 ? values : values + s.value(0)).to(dtype);
}

Value primsIota(const Site& s) {
  s.place(4);
  return (iota(s.builder(), s.size(0)) * s.value(2) + s.value(1)).to(s.dtype(3, DType::I64));
}

// Each half counts from its own end, so that both ends are exact.
Value evenlySpaced(const Site& s, DType dtype) {
  require(isFloat(dtype), "its result is not floating");
  const int64_t count = s.integer(2);
  require(count >= 0, "its length is negative");
  const Value start = s.value(0).checkedTo(dtype), end = s.value(1).checkedTo(dtype);
  if (count <= 1) return broadcast(start, {count});
  const Value index = iota(s.builder(), count).to(computeType(dtype)), last = s.number(count - 1);
  const Value step = (end - start) / last;
  return where(index < s.number(count / 2), start + step * index, end - step * (last - index));
}

Value linspace(const Site& s) {
  const DType dtype = s.tensorOptions(3, DType::F32);
  return evenlySpaced(s, dtype).to(dtype);
}

Value logspace(const Site& s) {
  const DType dtype = s.tensorOptions(4, DType::F32);
  require(isFloat(dtype), "its result is not floating");
  return compute(Op::Pow, {s.value(3), evenlySpaced(s, s.onCpu() ? DType::F64 : dtype)}).to(dtype);
}

Value eye(const Site& s, size_t columns) {
  const DType dtype = s.tensorOptions(columns + 1, DType::F32);
  const Value row = iota(s.builder(), shapeAt(s, 0).at(0));
  return (unsqueeze(row, 1) == iota(s.builder(), shapeAt(s, columns).at(0))).to(dtype);
}

Value oneHot(const Site& s) {
  const Value x = s.tensor(0);
  require(x.dtype() == DType::I64, "its classes are not int64");
  const Value hot = unsqueeze(checkedIndex(x, s.size(1), Fault::Domain), x.rank());
  return (hot == iota(s.builder(), s.size(1))).to(DType::I64);
}

}  // namespace

void addFactories(Table& t) {
  t.traits.result = Traits::Result::Contiguous;
  // The gradient of sgn.
  t.add("_efficientzerotensor", [](const Site& s) {
    return broadcast(zero(s, 1, s.tensorOptions(1, DType::F32)), shapeAt(s, 0));
  });
  addFilled(t, "zeros", zero);
  addFilled(t, "ones", one);
  addFilled(t, "full", given);
  t.traits.uninitialized = true;
  addFilled(t, "empty", uninitialized, ".memory_format");

  t.traits = {};
  t.traits.result = Traits::Result::Contiguous;
  t.add("scalar_tensor", scalarTensor);
  t.add("arange", [](const Site& s) { return arange(s, 1); });
  t.add("arange.start", [](const Site& s) { return arange(s, 2); });
  t.add("arange.start_step", [](const Site& s) { return arange(s, 3); });
  t.add("prims::iota", primsIota);
  t.add("linspace.*", linspace);
  t.add("logspace.*", logspace);
  t.add("eye", [](const Site& s) { return eye(s, 0); });
  t.add("eye.m", [](const Site& s) { return eye(s, 1); });

  t.traits.level = 1;
  t.add("one_hot", oneHot);
}

}  // namespace gk::expanders
