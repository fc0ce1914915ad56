#include <algorithm>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// `shape`, with its -1 worked out so that it holds `count` elements.
Sizes inferShape(const Site& s, Sizes shape, const Size& count) {
  const auto unknown = std::ranges::find(shape, Size(-1));
  if (unknown != shape.end()) {
    *unknown = 1;
    const Size rest = product(shape);
    s.requireAtMost(1, rest);
    *unknown = divideExactly(count, rest).value_or(floorDiv(count, rest));
  }
  for (const Size& size : shape) s.requireAtMost(0, size);
  return shape;
}

Value reshapeTo(const Site& s, const Sizes& shape) {
  const Value x = s.tensor(0);
  return reshape(x, s.expected() ? s.expected()->shape : inferShape(s, shape, x.numel()));
}

Value strictView(const Site& s, const Sizes& shape) {
  const Value view = reshapeTo(s, shape);
  require(s.isTraced() || view.node()->type.layout, "its operand's strides may not allow it");
  return view;
}

Value viewOrCopy(const Site& s, const Sizes& shape) {
  const Value view = reshapeTo(s, shape);
  return view.node()->type.layout ? view : laidOut(view, contiguousStrides(view.shape()));
}

Value flatten(const Site& s) {
  const Value x = s.tensor(0);
  if (x.rank() == 0) return viewOrCopy(s, {1});
  const int first = s.dim(1, x.rank()), last = s.dim(2, x.rank());
  require(first <= last, "its dimensions are out of order");
  Sizes shape = withSize(x.shape(), first, extent(x, dimRange(first, last + 1)));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return viewOrCopy(s, shape);
}

Value unflatten(const Site& s) {
  const Value x = s.tensor(0);
  const int dim = s.dim(1, x.rank());
  const Sizes parts = inferShape(s, s.sizes(2), x.size(dim));
  Sizes shape = x.shape();
  shape.insert(shape.erase(shape.begin() + dim), parts.begin(), parts.end());
  return strictView(s, shape);
}

Value expand(const Site& s) {
  const Value x = s.tensor(0);
  Sizes shape = s.sizes(1);
  const int added = static_cast<int>(shape.size()) - x.rank();
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    if (shape[dim] == -1) shape[dim] = x.size(dim - added);
    s.requireAtMost(0, shape[dim]);
  }
  return broadcast(x, shape);
}

Value broadcastInDim(const Site& s) {
  const Sizes shape = s.sizes(1);
  const Dims kept = s.dims(2, static_cast<int>(shape.size()));
  Value x = s.tensor(0);
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    if (std::ranges::count(kept, dim) == 0) x = unsqueeze(x, dim);
  }
  return broadcast(x, shape);
}

Value permuteDims(const Site& s) {
  const Value x = s.tensor(0);
  require(std::ssize(s.sizes(1)) == x.rank(), "its order does not name every dimension");
  return permute(x, s.dims(1, x.rank()));
}

Value transposeDims(const Site& s) {
  const Value x = s.tensor(0);
  return transpose(x, s.dim(1, x.rank()), s.dim(2, x.rank()));
}

Value transposeMatrix(const Site& s) {
  const Value x = s.tensor(0);
  require(x.rank() <= 2, "its operand is no matrix");
  return x.rank() == 2 ? transpose(x, 0, 1) : x;
}

Value squeezeDims(const Site& s) {
  const Value x = s.tensor(0);
  Dims dims = s.isNone(1) ? allDims(x) : s.dims(1, x.rank());
  std::erase_if(dims, [&](int dim) {
    if (!x.size(dim).isConstant()) s.requireAtMost(2, x.size(dim));
    return x.size(dim) != 1;
  });
  return squeeze(x, dims);
}

Value sliceDim(const Site& s) {
  const Value x = s.tensor(0);
  const int dim = s.dim(1, x.rank());
  const Span span = spanOf(s.optionalSize(2), s.optionalSize(3), s.size(4), x.size(dim));
  // Guards often let PyTorch spell the length more simply.
  return slice(x, dim, span.start, s.expected() ? s.expected()->shape.at(dim) : span.length,
               span.step);
}

Value narrowDim(const Site& s, Value x, int dim, const Size& start, const Size& length) {
  s.requireAtMost(0, start);
  s.requireAtMost(0, length);
  s.requireAtMost(start + length, x.size(dim));
  return slice(x, dim, start, length);
}

Value narrow(const Site& s) {
  const Value x = s.tensor(0);
  const int dim = s.dim(1, x.rank());
  return narrowDim(s, x, dim, wrapIndex(s.size(2), x.size(dim)), s.size(3));
}

Value selectIndex(const Site& s) {
  const Value x = s.tensor(0);
  const int dim = s.dim(1, x.rank());
  return select(x, dim, s.index(2, x.size(dim)));
}

Value unfold(const Site& s) {
  const Value x = s.tensor(0);
  if (x.rank() == 0 && s.expected()) return broadcast(x, s.expected()->shape);
  const int dim = s.dim(1, x.rank());
  const Size window = s.size(2), step = s.size(3);
  s.requireAtMost(0, window);
  s.requireAtMost(window, x.size(dim));
  s.requireAtMost(1, step);
  Sizes shape = withSize(x.shape(), dim, floorDiv(x.size(dim) - window, step) + 1);
  Sizes steps = withSize(Sizes(x.rank() + 1, 1), dim, step);
  Dims dims = allDims(x);
  shape.push_back(window);
  dims.push_back(dim);
  return x.wrap(s.builder().view(x.node(), shape, dims, steps, Sizes(x.rank(), 0)));
}

Values splitWithSizes(const Site& s) {
  const Value x = s.tensor(0);
  const int dim = s.dim(2, x.rank());
  Values pieces;
  Size start = 0;
  for (const Size& length : s.sizes(1)) {
    pieces.push_back(narrowDim(s, x, dim, start, length));
    start = start + length;
  }
  s.requireAtMost(x.size(dim), start);
  return pieces;
}

// A dynamic count of pieces is taken from how many are used, where guards have fixed it.
int64_t pieceCount(const Site& s, const Size& count) {
  constexpr int64_t kMostPieces = 1 << 16;
  require(!provablyAtMost(kMostPieces, count), "it has too many results");
  if (count.isConstant()) return count.constant();
  const auto used = static_cast<int64_t>(s.usedResults());
  require(s.isTraced() && used > 0, "its number of results is dynamic");
  return used;
}

Values splitEvenly(const Site& s, const Size& length) {
  const Value x = s.tensor(0);
  const int dim = s.dim(2, x.rank());
  const Size& size = x.size(dim);
  s.requireAtMost(1, length);
  s.requireAtMost(1, size);
  Values pieces;
  const int64_t count = pieceCount(s, divideExactly(size, length).value_or(ceilDiv(size, length)));
  for (int64_t i = 0; i < count; ++i) {
    const Type* expected = s.expected(i);
    pieces.push_back(slice(x, dim, length * i,
                           expected ? expected->shape.at(dim) : min(length, size - length * i)));
  }
  return pieces;
}

Values chunk(const Site& s) {
  const Value x = s.tensor(0);
  require(s.integer(1) > 0, "it has no chunks");
  return splitEvenly(s, ceilDiv(x.size(s.dim(2, x.rank())), s.integer(1)));
}

Values unbind(const Site& s) {
  const Value x = s.tensor(0);
  const int dim = s.dim(1, x.rank());
  Values pieces(pieceCount(s, x.size(dim)));
  for (int64_t i = 0; i < std::ssize(pieces); ++i) pieces[i] = select(x, dim, i);
  return pieces;
}

// Adds a view op and its twin that copies, whose name ends in _copy.
template <typename Result>
void addWithCopy(Table& t, const std::string& name, const std::string& overload,
                 Result (*expander)(const Site&)) {
  for (const bool copies : {true, false}) {
    t.traits.result = copies ? Traits::Result::Contiguous : Traits::Result::AsIs;
    const std::string target = str(name, copies ? "_copy." : ".", overload);
    if constexpr (std::is_same_v<Result, Values>) {
      t.addTuple(target, expander);
    } else {
      t.add(target, expander);
    }
  }
}

Value same(const Site& s) { return s.tensor(0); }
Value view(const Site& s) { return strictView(s, s.sizes(1)); }
Value unsqueezeDim(const Site& s) {
  return unsqueeze(s.tensor(0), s.dim(1, s.tensor(0).rank() + 1));
}
Values split(const Site& s) { return splitEvenly(s, s.size(1)); }

}  // namespace

void addViews(Table& t) {
  addWithCopy(t, "alias", "default", same);
  addWithCopy(t, "detach", "default", same);
  addWithCopy(t, "expand", "default", expand);
  addWithCopy(t, "slice", "Tensor", sliceDim);
  addWithCopy(t, "narrow", "default", narrow);
  addWithCopy(t, "select", "int", selectIndex);
  addWithCopy(t, "split", "Tensor", split);
  addWithCopy(t, "split_with_sizes", "default", splitWithSizes);
  addWithCopy(t, "unbind", "int", unbind);
  t.add("lift_fresh resolve_conj resolve_neg positive", same);
  t.add("broadcast_to", expand);
  t.add("expand_as", [](const Site& s) { return broadcast(s.tensor(0), s.tensor(1).shape()); });
  t.add("prims::broadcast_in_dim", broadcastInDim);
  t.addTuple("unsafe_split.Tensor", split);
  t.addTuple("split.sizes split unsafe_split_with_sizes", splitWithSizes);
  t.addTuple("chunk unsafe_chunk", chunk);

  t.traits.level = 1;
  addWithCopy(t, "view", "default", view);
  addWithCopy(t, "permute", "default", permuteDims);
  addWithCopy(t, "transpose", "int", transposeDims);
  addWithCopy(t, "t", "default", transposeMatrix);
  addWithCopy(t, "squeeze", "*", squeezeDims);
  addWithCopy(t, "unsqueeze", "default", unsqueezeDim);
  addWithCopy(t, "unfold", "default", unfold);
  t.add("_unsafe_view", view);
  t.add("view_as", [](const Site& s) { return strictView(s, s.tensor(1).shape()); });
  t.add("reshape", [](const Site& s) { return viewOrCopy(s, s.sizes(1)); });
  t.add("reshape_as", [](const Site& s) { return viewOrCopy(s, s.tensor(1).shape()); });
  t.add("flatten.using_ints", flatten);
  t.add("unflatten.int", unflatten);
}

}  // namespace gk::expanders
