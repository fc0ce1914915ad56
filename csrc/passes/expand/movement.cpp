#include <algorithm>
#include <utility>

#include "passes/expand/table.h"
#include "passes/expand/writing.h"

namespace gk::expanders {
namespace {

Values promotedTensors(const Site& s) {
  Values parts = s.values(0);
  require(!parts.empty() && std::ranges::all_of(parts, &Value::isTensor), "it has no tensors");
  // Here rank plays no part in promotion.
  Values vectors;
  for (const Value& part : parts) vectors.push_back(unsqueeze(part.like(0.0), 0));
  const DType dtype = commonType(vectors, DType::F32);
  for (Value& part : parts) part = part.to(dtype);
  return parts;
}

Value cat(const Site& s) {
  Values parts = promotedTensors(s);
  const Value first = parts[0];
  // An empty vector may join tensors of any rank.
  std::erase_if(parts, [](const Value& part) { return part.shape() == Sizes{0}; });
  if (parts.empty()) return first;
  const int dim = s.dim(1, parts[0].rank());
  for (const Value& part : parts) {
    require(part.rank() == parts[0].rank() && part.rank() > 0, "its ranks differ or are 0");
    for (const int other : allDims(part)) {
      if (other != dim) s.builder().requireEqual(parts[0].shape(), other, part.shape(), other);
    }
  }
  return concat(parts, dim);
}

Value stack(const Site& s) {
  Values parts = promotedTensors(s);
  const int rank = parts[0].rank(), dim = s.dim(1, rank + 1);
  for (Value& part : parts) {
    require(part.rank() == rank, "its ranks differ");
    part = unsqueeze(broadcast(part, part.shape()), dim);
  }
  return concat(parts, dim);
}

Value blockDiagonal(const Site& s) {
  Values blocks = promotedTensors(s);
  Size width = 0, start = 0;
  for (Value& block : blocks) {
    require(block.rank() <= 2, "an operand is no matrix");
    while (block.rank() < 2) block = unsqueeze(block, 0);
    width = width + block.size(1);
  }
  for (Value& block : blocks) {
    const auto zeros = [&](const Size& count) {
      return broadcast(block.like(0.0), {block.size(0), count});
    };
    const Size end = start + block.size(1);
    block = concat({zeros(std::exchange(start, end)), block, zeros(width - end)}, 1);
  }
  return concat(blocks, 0);
}

Value flipDims(const Site& s) {
  Value x = s.tensor(0);
  for (const int dim : s.dims(1, x.rank())) x = flip(x, dim);
  return x;
}

Value rot90(const Site& s) {
  Value x = s.tensor(0);
  const Dims plane = s.dims(2, x.rank());
  require(plane.size() == 2, "it needs two dimensions");
  for (int64_t turns = s.integer(1) & 3; turns > 0; --turns) {
    x = transpose(flip(x, plane[1]), plane[0], plane[1]);
  }
  return x;
}

Value rollDim(Value x, int dim, const Size& shift) {
  const Size& size = x.size(dim);
  const Size wrapped = mod(shift, max(size, 1)), kept = size - wrapped;
  return concat({slice(x, dim, kept, wrapped), slice(x, dim, 0, kept)}, dim);
}

Value roll(const Site& s) {
  Value x = s.tensor(0);
  const Sizes shifts = s.sizes(1);
  const Dims dims = s.dims(2, x.rank());
  require(shifts.size() == std::max<size_t>(dims.size(), 1) && dims.size() == s.sizes(2).size(),
          "it needs a shift per dimension");
  if (dims.empty()) return reshape(rollDim(reshape(x, {x.numel()}), 0, shifts[0]), x.shape());
  for (size_t i = 0; i < dims.size(); ++i) x = rollDim(x, dims[i], shifts[i]);
  return x;
}

Value repeat(const Site& s) {
  Value x = s.tensor(0);
  const Sizes times = s.sizes(1);
  require(std::ssize(times) >= x.rank(), "it has too few counts");
  while (x.rank() < std::ssize(times)) x = unsqueeze(x, 0);
  Sizes tiled, shape;
  for (const int dim : allDims(x)) {
    s.requireAtMost(0, times[dim]);
    tiled.insert(tiled.end(), {times[dim], x.size(dim)});
    shape.push_back(times[dim] * x.size(dim));
  }
  for (int dim = x.rank() - 1; dim >= 0; --dim) x = unsqueeze(x, dim);
  return reshape(broadcast(x, tiled), shape);
}

// How far each element lies above the main diagonal of dimensions `row` and `column`.
Value diagonalOf(Value x, int row, int column) {
  return coordinate(x, column) - coordinate(x, row);
}

Value triangle(const Site& s, bool upper) {
  const Value x = s.tensor(0);
  require(x.rank() >= 2, "its operand is no matrix");
  const int last = x.rank() - 1;
  const Size reach = x.size(last) + x.size(last - 1);
  const DType dtype = provablyAtMost(reach, INT32_MAX / 2) ? DType::I32 : DType::I64;
  const Value offset = clamp(s.value(1), s.number(-reach), s.number(reach));
  const Value column = coordinate(x, last).to(dtype);
  const Value edge = coordinate(x, last - 1).to(dtype) + offset.to(dtype);
  return where(upper ? column >= edge : column <= edge, x, x.like(0.0));
}

// A matrix diagonal as ATen's three arguments from `first` on name it.
struct Diagonal {
  Diagonal(const Site& s, size_t first, int rank)
      : offset(s.integer(first)), row(s.dim(first + 1, rank)), column(s.dim(first + 2, rank)) {
    require(row != column, "its dimensions are the same");
  }
  Size length(const Sizes& shape) const {
    return max(min(shape[row] - max(-offset, 0), shape[column] - max(offset, 0)), 0);
  }

  Size offset;
  int row, column;
};

// The square of `x` that has the diagonal as its own, and where each element of that lies in it.
std::pair<Value, Landing> locateDiagonal(Value x, const Diagonal& diagonal) {
  const Size length = diagonal.length(x.shape());
  // An empty one may start beyond the matrix.
  const auto start = [&](const Size& wanted, int dim) { return min(max(wanted, 0), x.size(dim)); };
  x = slice(x, diagonal.row, start(-diagonal.offset, diagonal.row), length);
  x = slice(x, diagonal.column, start(diagonal.offset, diagonal.column), length);
  Sizes shape;
  Dims dims(x.rank(), x.rank() - 2);
  for (const int dim : allDims(x)) {
    if (dim == diagonal.row || dim == diagonal.column) continue;
    dims[dim] = static_cast<int>(shape.size());
    shape.push_back(x.size(dim));
  }
  shape.push_back(length);
  return {x, {dims, {}, shape}};
}

Value takeDiagonal(Value x, const Diagonal& diagonal) {
  const auto [square, landing] = locateDiagonal(x, diagonal);
  return gather(square, landing.dims, {}, landing.shape);
}

// `base`, with the last dimension of `values` on the diagonal.
Value putDiagonal(Value base, Value values, const Diagonal& diagonal) {
  const int last = values.rank() - 1;
  require(last == base.rank() - 2, "its ranks do not fit");
  base.builder().requireEqual(values.shape(), last, {diagonal.length(base.shape())}, 0);
  // Each row of the matrix gets the value that its diagonal element should have.
  values = padDim(values, last, max(-diagonal.offset, 0), base.size(diagonal.row));
  Dims order;
  int batch = 0;
  for (const int dim : allDims(base)) {
    order.push_back(dim == diagonal.row ? last : dim == diagonal.column ? last + 1 : batch++);
  }
  const Value isOnIt =
      diagonalOf(base, diagonal.row, diagonal.column) == base.number(diagonal.offset);
  return where(isOnIt, permute(unsqueeze(values, last + 1), order).to(base.dtype()), base);
}

Value diagonalScatter(const Site& s) {
  const Value base = s.tensor(0), values = s.tensor(1);
  const Diagonal diagonal(s, 2, base.rank());
  if (!isWorthWritingInPlace(s, base, values)) return putDiagonal(base, values, diagonal);
  const auto [square, landing] = locateDiagonal(writable(s, base), diagonal);
  return scatter(Op::Scatter, square, landing, values);
}

Value diagEmbed(const Site& s) {
  const Value x = s.tensor(0);
  const Diagonal diagonal(s, 1, x.rank() + 1);
  const Size side = x.size(x.rank() - 1) + max(diagonal.offset, -diagonal.offset);
  Sizes shape(x.shape().begin(), x.shape().end() - 1);
  const auto [first, second] = std::minmax(diagonal.row, diagonal.column);
  shape.insert(shape.begin() + first, side);
  shape.insert(shape.begin() + second, side);
  return putDiagonal(broadcast(x.like(0.0), shape), x, diagonal);
}

Value diagonalBackward(const Site& s) {
  const Value zeros = broadcast(s.tensor(0).like(0.0), s.sizes(1));
  return putDiagonal(zeros, s.tensor(0), {s, 2, zeros.rank()});
}

Value trace(const Site& s) {
  const Value x = s.tensor(0);
  require(x.rank() == 2 && x.dtype() != DType::Bool, "its operand is no matrix of numbers");
  const DType dtype = isFloat(x.dtype()) ? x.dtype() : DType::I64;
  const Value diagonal = gather(x, {0, 0}, {}, {min(x.size(0), x.size(1))});
  return squeeze(sum(diagonal.to(dtype), {0}).to(dtype), {0});
}

// `base`, with `values` in place of a span of `dim`.
Value replaceSpan(Value base, Value values, int dim, const Span& span) {
  const Size& size = base.size(dim);
  const Size end = span.start + span.length;
  values = broadcast(values.to(base.dtype()), withSize(base.shape(), dim, span.length));
  if (span.step == 1) {
    return concat({slice(base, dim, 0, span.start), values, slice(base, dim, end, size - end)},
                  dim);
  }
  const Value marks = broadcast(base.number(1).to(DType::Bool), {span.length});
  const Value isReplaced = spread(marks, 0, span.start, span.step, size);
  return where(along(isReplaced, dim, base.rank()),
               spread(values, dim, span.start, span.step, size), base);
}

Value overwrite(Value window, Value values) {
  return scatter(Op::Scatter, window, {allDims(window), {}, window.shape()}, values);
}

Value sliceScatter(const Site& s) {
  const Value base = s.tensor(0), values = s.tensor(1);
  const int dim = s.dim(2, base.rank());
  Span span = spanOf(s.optionalSize(3), s.optionalSize(4), s.size(5), base.size(dim));
  s.builder().requireEqual(values.shape(), dim, {span.length}, 0);
  span.length = values.size(dim);
  if (!isWorthWritingInPlace(s, base, values)) return replaceSpan(base, values, dim, span);
  return overwrite(slice(writable(s, base), dim, span.start, span.length, span.step), values);
}

Value selectScatter(const Site& s) {
  const Value base = s.tensor(0);
  const int dim = s.dim(2, base.rank());
  require(s.tensor(1).rank() == base.rank() - 1, "its ranks do not fit");
  if (isWorthWritingInPlace(s, base, s.tensor(1)))
    return overwrite(select(writable(s, base), dim, s.index(3, base.size(dim))), s.tensor(1));
  const Value values = unsqueeze(broadcast(s.tensor(1), s.tensor(1).shape()), dim);
  const Value isReplaced = coordinate(base, dim) == s.number(s.index(3, base.size(dim)));
  return where(isReplaced, broadcast(values.to(base.dtype()), withSize(base.shape(), dim, 1)),
               base);
}

Value sliceBackward(const Site& s) {
  const Value grad = s.tensor(0);
  const int dim = s.dim(2, grad.rank());
  const Size size = s.sizes(1).at(dim);
  const Span span = spanOf(s.size(3), s.size(4), s.size(5), size);
  return spread(grad, dim, span.start, span.step, size);
}

Value selectBackward(const Site& s) {
  const Value grad = s.tensor(0);
  const int dim = s.dim(2, grad.rank() + 1);
  const Size size = s.sizes(1).at(dim);
  return padDim(unsqueeze(grad, dim), dim, s.index(3, size), size);
}

}  // namespace

void addMovement(Table& t) {
  t.traits.result = Traits::Result::Contiguous;
  t.add("repeat", repeat);

  t.traits.level = 1;
  t.add("cat concat", cat);
  t.add("stack", stack);
  t.add("block_diag", blockDiagonal);
  t.add("roll", roll);
  t.add("tril", [](const Site& s) { return triangle(s, false); });
  t.add("triu", [](const Site& s) { return triangle(s, true); });
  t.add("slice_backward", sliceBackward);
  t.add("select_backward", selectBackward);
  t.add("diag_embed", diagEmbed);
  t.add("diagonal_backward", diagonalBackward);
  t.add("diagonal_copy", [](const Site& s) {
    return takeDiagonal(s.tensor(0), {s, 1, s.tensor(0).rank()});
  });
  t.add("trace", trace);
  t.add("rot90", rot90);

  t.traits.result = Traits::Result::LikeOperands;
  t.add("flip", flipDims);
  t.traits.writes = true;
  t.add("slice_scatter", sliceScatter);
  t.add("select_scatter", selectScatter);
  t.add("diagonal_scatter", diagonalScatter);
}

}  // namespace gk::expanders
