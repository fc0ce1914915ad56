#include "passes/expand/axes.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace gk::expanders {
namespace {

std::vector<Node*> nodesOf(const Values& values) {
  std::vector<Node*> nodes;
  for (const Value& value : values) nodes.push_back(value.node());
  return nodes;
}

// What one element alone reduces to. A sum starts from 0, and so is never -0.0.
Value ofOneElement(Op op, Value x) {
  return defOf(op).combiner == Op::Add && isFloat(x.dtype()) ? x + 0 : x;
}

// A view whose dimension j is dims[j] of `x`, or a new one of size 1 where that is -1.
Value arrange(Value x, const Dims& dims) {
  Sizes shape, steps;
  for (const int dim : dims) {
    shape.push_back(dim < 0 ? 1 : x.size(dim));
    steps.emplace_back(dim < 0 ? 0 : 1);
  }
  return x.wrap(x.builder().view(x.node(), shape, dims, steps, Sizes(x.rank(), 0)));
}

}  // namespace

Dims dimRange(int first, int end) {
  Dims dims(std::max(end - first, 0));
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

Sizes withSize(Sizes shape, int dim, Size size) {
  shape.at(dim) = std::move(size);
  return shape;
}

bool provablyDiffer(const Size& a, const Size& b) {
  return provablyAtMost(a + 1, b) || provablyAtMost(b + 1, a);
}

Size wrapIndex(const Size& index, const Size& size) {
  if (provablyAtMost(0, index)) return index;
  if (provablyAtMost(index, -1)) return index + size;
  return index + size * min(1, max(0, -index));
}

Span spanOf(const std::optional<Size>& start, const std::optional<Size>& stop, const Size& step,
            const Size& size) {
  if (!provablyAtMost(1, step)) throw Unsupported("its step may not be positive");
  const auto clampBound = [&](const Size& bound) -> Size {
    // An open end arrives as an extreme int64, on which arithmetic would overflow.
    constexpr int64_t kOpen = int64_t{1} << 60;
    if (bound.isConstant() && bound.constant() >= kOpen) return size;
    if (bound.isConstant() && bound.constant() <= -kOpen) return 0;
    return min(max(wrapIndex(bound, size), 0), size);
  };
  const Size first = clampBound(start.value_or(0));
  return {first, ceilDiv(max(clampBound(stop.value_or(size)) - first, 0), step), step};
}

Value broadcast(Value x, const Sizes& shape) {
  if (x.rank() > static_cast<int>(shape.size())) throw Unsupported("its shapes do not broadcast");
  if (x.node()->type.device != x.builder().device) x = laidOut(x, {});
  return x.wrap(x.builder().broadcast(x.node(), shape));
}

Value reshape(Value x, const Sizes& shape) { return x.wrap(x.builder().reshape(x.node(), shape)); }

Value permute(Value x, const Dims& order) { return arrange(x, order); }

Value transpose(Value x, int a, int b) {
  Dims order = allDims(x);
  if (a != b) std::swap(order.at(a), order.at(b));
  return permute(x, order);
}

Value slice(Value x, int dim, const Size& start, const Size& length, const Size& step) {
  return x.wrap(x.builder().slice(x.node(), dim, start, length, step));
}

Value select(Value x, int dim, const Size& index) {
  return x.wrap(x.builder().select(x.node(), dim, index));
}

Value flip(Value x, int dim) { return slice(x, dim, x.size(dim) - 1, x.size(dim), -1); }

Value unsqueeze(Value x, int dim) { return x.wrap(x.builder().unsqueeze(x.node(), dim)); }

Value squeeze(Value x, const Dims& dims) {
  Dims kept = allDims(x);
  std::erase_if(kept, [&](int dim) { return std::ranges::count(dims, dim) > 0; });
  return arrange(x, kept);
}

Value splitDim(Value x, int dim, const Size& outer, const Size& inner) {
  Sizes shape = withSize(x.shape(), dim, inner);
  shape.insert(shape.begin() + dim, outer);
  return reshape(x, shape);
}

Value mergeDims(Value x, int dim) {
  Sizes shape = withSize(x.shape(), dim, x.size(dim) * x.size(dim + 1));
  shape.erase(shape.begin() + dim + 1);
  return reshape(x, shape);
}

Value along(Value vector, int dim, int rank) {
  if (!vector.exists()) return vector;
  if (vector.rank() != 1) throw Unsupported("an operand is not a vector");
  Dims dims(rank, -1);
  dims.at(dim) = 0;
  return arrange(vector, dims);
}

Value laidOut(Value x, const Sizes& strides) { return x.wrap(x.builder().copy(x.node(), strides)); }

Value repeatEach(Value x, int dim, const Size& times) {
  if (times == 1) return x;
  x = unsqueeze(x, dim + 1);
  return mergeDims(broadcast(x, withSize(x.shape(), dim + 1, times)), dim);
}

Value concat(const Values& parts, int dim) {
  Values filled = parts;
  std::erase_if(filled, [&](const Value& part) { return part.size(dim) == 0; });
  if (filled.size() <= 1) return filled.empty() ? parts.at(0) : filled[0];
  return parts[0].wrap(parts[0].builder().concat(nodesOf(filled), dim));
}

Value padDim(Value x, int dim, const Size& start, const Size& size) {
  if (start == 0 && size == x.size(dim)) return x;
  return x.wrap(x.builder().pad(x.node(), x.like(0.0).node(),
                                withSize(Sizes(x.rank(), 0), dim, start),
                                withSize(x.shape(), dim, size)));
}

Value spread(Value x, int dim, const Size& start, const Size& step, const Size& size) {
  if (step != 1) x = mergeDims(padDim(unsqueeze(x, dim + 1), dim + 1, 0, step), dim);
  return padDim(x, dim, start, size);
}

Value gather(Value x, const Dims& dims, const Values& indices, const Sizes& shape) {
  return x.wrap(x.builder().gather(x.node(), dims, nodesOf(indices), shape));
}

Value take(Value x, int dim, Value index) {
  const int after = x.rank() - dim - 1;
  Sizes shape = x.shape();
  shape.insert(shape.erase(shape.begin() + dim), index.shape().begin(), index.shape().end());
  Dims dims = allDims(x), indexDims = allDims(index);
  dims.at(dim) = -1;
  for (int d = dim + 1; d < x.rank(); ++d) dims[d] += index.rank() - 1;
  indexDims.insert(indexDims.end(), after, -1);
  return gather(x, dims, {arrange(index, indexDims)}, shape);
}

Value checkedIndex(Value index, const Size& size, Fault fault) {
  if (!isInteger(index.dtype())) throw Unsupported("its index is ", index.dtype());
  // A bad index reads element 0 before the kernel raises.
  if (!provablyAtMost(1, size)) throw Unsupported("the indexed dimension may be empty");
  index = index.to(DType::I64);
  return check(index, index >= 0 && index < index.number(size), fault);
}

Value unlessEmpty(Value x, const Sizes& shape, int64_t harmless) {
  const Size count = product(shape);
  return provablyAtMost(1, count) ? x : where(x.number(count) == 0, x.like(harmless), x);
}

Value iota(Builder& builder, const Size& length) { return {builder, builder.iota(length)}; }

Value coordinate(Value x, int dim) {
  return along(iota(x.builder(), x.size(dim)), 0, x.rank() - dim);
}

Value reduce(Op op, Value x, const Dims& dims) {
  x = x.wide();
  if (x.dtype() == DType::Bool && !(defOf(op).domain & kBools)) throw Unsupported("it is on bool");
  Dims longer = dims;
  std::erase_if(longer, [&](int dim) { return x.size(dim) == 1; });
  return longer.empty() ? ofOneElement(op, x) : x.wrap(x.builder().reduce(op, x.node(), longer));
}

Size extent(Value x, const Dims& dims) {
  Size count = 1;
  for (const int dim : dims) count = count * x.size(dim);
  return count;
}

Value mean(Value x, const Dims& dims) { return sum(x, dims) / x.number(extent(x, dims)); }

Value scan(Op op, Value x, int dim) {
  x = x.wide();
  if (x.rank() == 0) return x;
  return x.size(dim) == 1 ? ofOneElement(op, x) : x.wrap(x.builder().scan(op, x.node(), dim));
}

}  // namespace gk::expanders
