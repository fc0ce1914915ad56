#include <algorithm>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

Value wideIndex(Value index) {
  require(index.dtype() == DType::I64 || index.dtype() == DType::I32,
          "its index is a mask or a narrow integer");
  return index.to(DType::I64);
}

// As in Python, a negative index counts from the end.
Value wrappedIndex(Value index, const Size& size) {
  index = wideIndex(index);
  return checkedIndex(where(index < 0, index + index.number(size), index), size, Fault::Index);
}

// NumPy's advanced indexing. The indices broadcast together, and their shape takes the place of the
// indexed dimensions if those are adjacent. Otherwise it goes first.
Value index(const Site& s) {
  const Value x = s.tensor(0);
  Values given = s.values(1);
  require(std::ssize(given) <= x.rank(), "it has too many indices");
  given.resize(x.rank());
  Dims indexed;
  Sizes indexShape, shape;
  for (const int dim : allDims(x)) {
    if (given[dim].exists()) {
      indexed.push_back(dim);
      indexShape = s.builder().broadcastShapes(indexShape, given[dim].shape());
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
    Value checked = wrappedIndex(unlessEmpty(given[dim], shape, 0), x.size(dim));
    for (int i = 0; i < trailing; ++i) checked = unsqueeze(checked, checked.rank());
    dims.push_back(-1);
    indices.push_back(checked);
  }
  return gather(x, dims, indices, shape);
}

Value embedding(const Site& s) {
  const Value weight = s.tensor(0);
  require(weight.rank() == 2, "its weight is no matrix");
  return take(weight, 0, checkedIndex(wideIndex(s.tensor(1)), weight.size(0), Fault::Index));
}

// Indexing treats a tensor of rank 0 as a vector.
Value atLeastVector(Value x) { return x.rank() == 0 ? unsqueeze(broadcast(x, {}), 0) : x; }

Value indexSelect(const Site& s) {
  const Value x = s.tensor(0), index = atLeastVector(wideIndex(s.tensor(2)));
  const int dim = s.dim(1, x.rank());
  require(index.rank() == 1, "its index is no vector");
  const Value source = atLeastVector(x);
  const Value taken = take(source, dim, checkedIndex(index, source.size(dim), Fault::Index));
  return x.rank() == 0 ? reshape(taken, {}) : taken;
}

Value gatherAlong(const Site& s) {
  const Value x = atLeastVector(s.tensor(0)), index = atLeastVector(wideIndex(s.tensor(2)));
  const int dim = s.dim(1, x.rank());
  require(index.rank() == x.rank(), "its ranks differ");
  Dims dims = allDims(x);
  dims[dim] = -1;
  for (const int other : dims) {
    if (other >= 0) s.requireAtMost(index.size(other), x.size(other));
  }
  const Value checked = checkedIndex(index, x.size(dim), Fault::GatherIndex);
  return reshape(gather(x, dims, {checked}, index.shape()), s.tensor(2).shape());
}

Value takeFlat(const Site& s) {
  const Value x = s.tensor(0);
  require(s.tensor(1).dtype() == DType::I64, "its index is not int64");
  return take(reshape(x, {x.numel()}), 0, wrappedIndex(s.tensor(1), x.numel()));
}

// x[mask] = scalar, the one index_put that is pointwise.
Value putUnderMask(const Site& s) {
  const Value x = s.tensor(0), value = s.tensor(2);
  const Values indices = s.values(1);
  require(indices.size() == 1 && indices[0].exists() && indices[0].dtype() == DType::Bool &&
              value.rank() == 0 && value.dtype() == x.dtype() && !s.flag(3),
          "it is a library op");
  Value mask = indices[0];
  require(mask.rank() <= x.rank(), "its mask has too many dimensions");
  for (const int dim : allDims(mask)) s.builder().requireEqual(mask.shape(), dim, x.shape(), dim);
  while (mask.rank() < x.rank()) mask = unsqueeze(mask, mask.rank());
  return where(mask, value, x);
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
  t.add("embedding", embedding);
  t.add("index_select", indexSelect);
  t.add("gather", gatherAlong);
  t.add("take", takeFlat);
  t.add("repeat_interleave.self_int", repeatInterleave);

  t.traits.result = Traits::Result::LikeOperands;
  t.add("index_put", putUnderMask);
}

}  // namespace gk::expanders
