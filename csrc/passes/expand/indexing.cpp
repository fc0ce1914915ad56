#include "passes/expand/indexing.h"

#include <algorithm>

#include "passes/expand/table.h"

namespace gk::expanders {

Value withoutRepeats(Value x) {
  for (const int dim : allDims(x)) {
    const auto& layout = x.node()->type.layout;
    if (layout && layout->strides[dim] == 0 && provablyAtMost(1, x.size(dim)))
      x = slice(x, dim, 0, 1);
  }
  return x;
}

Value wideIndex(Value index) {
  require(index.dtype() == DType::I64 || index.dtype() == DType::I32,
          "its index is a mask or a narrow integer");
  return withoutRepeats(index).to(DType::I64);
}

Value wrappedIndex(Value index, const Size& size) {
  index = wideIndex(index);
  return checkedIndex(where(index < 0, index + index.number(size), index), size, Fault::Index);
}

Value atLeastVector(Value x) { return x.rank() == 0 ? unsqueeze(broadcast(x, {}), 0) : x; }

// The indices broadcast together, and their shape takes the place of the indexed dimensions if
// those are adjacent. Otherwise it goes first.
Landing advancedIndexing(Value x, Values given, bool clamped) {
  require(std::ssize(given) <= x.rank(), "it has too many indices");
  given.resize(x.rank());
  Dims indexed;
  Sizes indexShape, shape;
  for (const int dim : allDims(x)) {
    if (given[dim].exists()) {
      indexed.push_back(dim);
      indexShape = x.builder().broadcastShapes(indexShape, given[dim].shape());
    } else {
      shape.push_back(x.size(dim));
    }
  }
  require(!indexed.empty(), "it has no index");
  const int position =
      indexed == dimRange(indexed.front(), indexed.back() + 1) ? indexed.front() : 0;
  const int trailing = static_cast<int>(shape.size()) - position;
  shape.insert(shape.begin() + position, indexShape.begin(), indexShape.end());

  Dims dims;
  Values indices;
  int kept = 0;
  for (const int dim : allDims(x)) {
    if (!given[dim].exists()) {
      dims.push_back(kept < position ? kept : kept + static_cast<int>(indexShape.size()));
      ++kept;
      continue;
    }
    Value index = unlessEmpty(given[dim], shape, 0);
    if (clamped) index = clamp(index, x.number(-x.size(dim)), x.number(x.size(dim) - 1));
    Value checked = wrappedIndex(index, x.size(dim));
    for (int i = 0; i < trailing; ++i) checked = unsqueeze(checked, checked.rank());
    dims.push_back(-1);
    indices.push_back(checked);
  }
  return {dims, indices, shape};
}

Landing indexingAlong(const Site& s, Value x) {
  const Value index = atLeastVector(s.tensor(2));
  const int dim = s.dim(1, x.rank());
  require(index.rank() == x.rank(), "its ranks differ");
  Dims dims = allDims(x);
  dims[dim] = -1;
  for (const int other : dims) {
    if (other >= 0) s.requireAtMost(index.size(other), x.size(other));
  }
  return {dims, {checkedIndex(wideIndex(index), x.size(dim), Fault::GatherIndex)}, index.shape()};
}

namespace {

Value gatherFrom(Value x, const Landing& landing) {
  return gather(x, landing.dims, landing.indices, landing.shape);
}

// What indices without elements pick, whatever they index.
Value nothingLike(Value x, Value index) { return broadcast(x.like(0.0), index.shape()); }

Value index(const Site& s) {
  return gatherFrom(s.tensor(0), advancedIndexing(s.tensor(0), s.values(1)));
}

Value maskedIndex(const Site& s) {
  const Value x = s.tensor(0), mask = s.tensor(1), fill = s.value(3).checkedTo(x.dtype());
  if (x.numel() == 0 && s.expected()) return broadcast(fill, s.expected()->shape);
  return where(mask, gatherFrom(x, advancedIndexing(x, s.values(2), true)), fill);
}

Value indexSelect(const Site& s) {
  const Value x = s.tensor(0), source = atLeastVector(x), index = atLeastVector(s.tensor(2));
  const int dim = s.dim(1, x.rank());
  require(index.rank() == 1, "its index is no vector");
  const Value checked = checkedIndex(wideIndex(index), source.size(dim), Fault::Index);
  const Value taken = take(source, dim, broadcast(checked, index.shape()));
  return x.rank() == 0 ? reshape(taken, {}) : taken;
}

Value gatherAlong(const Site& s) {
  const Value x = atLeastVector(s.tensor(0)), index = s.tensor(2);
  if (index.numel() == 0 && s.isTraced()) return nothingLike(x, index);
  return reshape(gatherFrom(x, indexingAlong(s, x)), index.shape());
}

Value takeFlat(const Site& s) {
  const Value x = s.tensor(0), index = s.tensor(1);
  require(index.dtype() == DType::I64, "its index is not int64");
  if (index.numel() == 0) return nothingLike(x, index);
  return take(reshape(x, {x.numel()}), 0, broadcast(wrappedIndex(index, x.numel()), index.shape()));
}

Value repeatInterleave(const Site& s) {
  const Value x = s.tensor(0);
  s.requireAtMost(0, s.size(1));
  require(s.isNone(3), "it has an output size to check");
  if (s.isNone(2)) return repeatEach(reshape(x, {x.numel()}), 0, s.size(1));
  return repeatEach(x, s.dim(2, x.rank()), s.size(1));
}

}  // namespace

void addIndexing(Table& t) {
  t.traits = {.level = 1, .result = Traits::Result::Contiguous};
  t.add("index.Tensor index.Tensor_hacked_twin _unsafe_index.*", index);
  t.add("_unsafe_masked_index", maskedIndex);
  t.add("index_select", indexSelect);
  t.add("gather", gatherAlong);
  t.add("take", takeFlat);
  t.add("repeat_interleave.self_int", repeatInterleave);
}

}  // namespace gk::expanders
