#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

using enum MemoryFormat;

// A kernel takes a CPU scalar by value, so that is the one transfer that fuses.
Value convertHere(const Site& s, Value x, DType dtype) {
  const Device from = x.node()->type.device;
  require(from == s.builder().device || (from.kind == Device::Kind::Cpu && x.rank() == 0),
          "it copies between devices");
  return broadcast(x.to(dtype), x.shape());
}

Value copyAs(const Site& s, DType dtype, size_t format) {
  const Value x = s.tensor(0);
  return laidOut(convertHere(s, x, dtype), s.strides(format, x, Preserve));
}

// Tensor.to returns its operand where that will do. `copy` is followed by the memory format.
Value to(const Site& s, DType dtype, size_t copy) {
  const Value x = s.tensor(0);
  const bool keepsLayout = s.isNone(copy + 1) || s.integer(copy + 1) == static_cast<int>(Preserve);
  const bool isSame = dtype == x.dtype() && x.node()->type.device == s.builder().device;
  require(!isSame || s.flag(copy) || keepsLayout, "whether it copies depends on strides");
  return isSame && !s.flag(copy) ? x : copyAs(s, dtype, copy + 1);
}

Value toCopy(const Site& s) {
  // Under vmap, a Python number is converted like any tensor.
  if (const Value x = s.value(0); !x.isTensor())
    return laidOut(x.to(s.tensorOptions(1, x.dtype())), {});
  return copyAs(s, s.tensorOptions(1, s.tensor(0).dtype()), 6);
}

Value toDevice(const Site& s) {
  s.place(1);
  return to(s, s.dtype(2, s.tensor(0).dtype()), 4);
}

Value toOther(const Site& s) {
  s.builder().device = s.tensor(1).node()->type.device;
  return to(s, s.tensor(1).dtype(), 3);
}

Value contiguous(const Site& s) {
  const Value x = s.tensor(0);
  const Sizes strides = s.strides(1, x, Contiguous);
  const auto& layout = x.node()->type.layout;
  for (const int dim : allDims(x)) {
    const bool fits = x.size(dim) == 1 || (layout && layout->strides[dim] == strides[dim]);
    if (!fits) return laidOut(x, strides);
  }
  return x;
}

// The first argument, with every element replaced.
Value overwrite(const Site& s, Value source) {
  const Value x = s.tensor(0);
  s.builder().device = x.node()->type.device;
  return broadcast(convertHere(s, source, x.dtype()), x.shape());
}

Value fill(const Site& s) {
  require(s.value(1).rank() == 0, "its value is not a scalar");
  return overwrite(s, s.value(1).checkedTo(s.tensor(0).dtype()));
}

}  // namespace

void addConversions(Table& t) {
  t.add("copy copy_", [](const Site& s) { return overwrite(s, s.tensor(1)); });
  t.add("fill.*", fill);
  t.add("zero", [](const Site& s) { return overwrite(s, s.number(0)); });
  t.add("lift_fresh_copy", [](const Site& s) { return s.tensor(0); });
  t.add("prims::convert_element_type",
        [](const Site& s) { return s.value(0).to(s.dtype(1, DType::Other)); });

  t.traits.result = Traits::Result::AsIs;
  t.add("clone", [](const Site& s) { return copyAs(s, s.tensor(0).dtype(), 1); });
  t.add("contiguous", contiguous);
  t.add("_to_copy", toCopy);
  t.add("to.dtype to.prim_dtype",
        [](const Site& s) { return to(s, s.dtype(1, s.tensor(0).dtype()), 3); });
  t.add("to.dtype_layout",
        [](const Site& s) { return to(s, s.tensorOptions(1, s.tensor(0).dtype()), 6); });
  t.add("to.device to.prim_Device", toDevice);
  t.add("to.other type_as", toOther);
}

}  // namespace gk::expanders
