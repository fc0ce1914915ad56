#include "ir/type.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace gk {
namespace {

// Positive if dimension `a` belongs outside `b`, negative if inside, 0 if no operand says.
int compareDimensions(const Sizes& shape, const std::vector<const Type*>& operands, int a, int b) {
  for (const Type* operand : operands) {
    if (!operand->layout) continue;
    const int missing = static_cast<int>(shape.size()) - operand->rank();
    const auto strideOf = [&](int dim) -> int64_t {
      const bool isBroadcast =
          dim < missing || (operand->shape[dim - missing] == 1 && shape[dim] != 1);
      return isBroadcast ? 0 : std::abs(operand->layout->strides[dim - missing].hint());
    };
    const int64_t strideA = strideOf(a);
    const int64_t strideB = strideOf(b);
    if (strideA == 0 || strideB == 0) continue;
    if (strideA != strideB) return strideA > strideB ? 1 : -1;
    if (shape[a].hint() > shape[b].hint()) return 1;
  }
  return 0;
}

std::vector<int> nonUnitDims(const Sizes& shape) {
  std::vector<int> dims;
  for (int d = 0; d < std::ssize(shape); ++d) {
    if (shape[d] != 1) dims.push_back(d);
  }
  return dims;
}

}  // namespace

Type Type::tensor(DType dtype, Sizes shape, Device device) {
  Layout layout{contiguousStrides(shape)};
  return {Kind::Tensor, dtype, device, std::move(shape), std::move(layout)};
}

void Type::collectSymbols(std::vector<Symbol>& symbols) const {
  for (const Size& size : shape) size.collectSymbols(symbols);
  if (layout) {
    for (const Size& stride : layout->strides) stride.collectSymbols(symbols);
    layout->offset.collectSymbols(symbols);
  }
  value.collectSymbols(symbols);
}

Sizes contiguousStrides(const Sizes& shape) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  return denseStrides(shape, order);
}

Sizes denseStrides(const Sizes& shape, const std::vector<int>& order) {
  Sizes strides(shape.size());
  Size stride = 1;
  for (auto dim = order.rbegin(); dim != order.rend(); ++dim) {
    strides[*dim] = stride;
    if (shape[*dim] != 0) stride = stride * shape[*dim];
  }
  return strides;
}

bool hasDistinctAddresses(const Type& type) {
  if (!type.layout) return false;
  const Sizes& strides = type.layout->strides;
  std::vector<int> dims = nonUnitDims(type.shape);
  std::ranges::sort(dims, {}, [&](int dim) { return strides[dim].hint(); });
  Size span = 1;
  for (const int dim : dims) {
    if (!provablyAtMost(span, strides[dim])) return false;
    span = span + strides[dim] * (type.shape[dim] - 1);
  }
  return true;
}

bool liesAlike(const Type& a, const Type& b) {
  if (a.shape != b.shape || !a.layout || !b.layout) return false;
  return a.layout->offset == b.layout->offset &&
         std::ranges::all_of(nonUnitDims(a.shape), [&](int dim) {
           return a.layout->strides[dim] == b.layout->strides[dim];
         });
}

// An insertion sort from the innermost dimension that steps over undecided pairs, as ATen's does.
std::vector<int> dimensionOrder(const Sizes& shape, const std::vector<const Type*>& operands) {
  std::vector<int> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (int next = 1; next < std::ssize(order); ++next) {
    for (int moving = next, inner = next - 1; inner >= 0; --inner) {
      const int verdict = compareDimensions(shape, operands, order[inner], order[moving]);
      if (verdict < 0) break;
      if (verdict > 0) {
        std::swap(order[inner], order[moving]);
        moving = inner;
      }
    }
  }
  std::ranges::reverse(order);
  return order;
}

std::vector<ReshapeGroup> reshapeGroups(const Sizes& from, const Sizes& to) {
  const std::vector<int> fromDims = nonUnitDims(from);
  const std::vector<int> toDims = nonUnitDims(to);
  std::vector<ReshapeGroup> groups;
  auto fromStart = fromDims.begin();
  auto toStart = toDims.begin();
  Size fromVolume = 1;
  for (auto f = fromStart; f != fromDims.end(); ++f) {
    fromVolume = fromVolume * from[*f];
    Size toVolume = 1;
    for (auto t = toStart; t != toDims.end() && fromVolume != 0; ++t) {
      toVolume = toVolume * to[*t];
      if (toVolume != fromVolume) continue;
      groups.push_back({{fromStart, f + 1}, {toStart, t + 1}});
      fromStart = f + 1;
      toStart = t + 1;
      fromVolume = 1;
      break;
    }
  }
  if (fromStart != fromDims.end() || toStart != toDims.end()) {
    groups.push_back({{fromStart, fromDims.end()}, {toStart, toDims.end()}});
  }
  return groups;
}

std::optional<Layout> reshapedLayout(const Type& source, const Sizes& shape) {
  if (!source.layout) return std::nullopt;
  Layout result{contiguousStrides(shape), source.layout->offset};
  if (source.numel() == 0) return result;
  const Sizes& strides = source.layout->strides;
  for (const auto& [from, to] : reshapeGroups(source.shape, shape)) {
    for (size_t i = 1; i < from.size(); ++i) {
      if (strides[from[i - 1]] != strides[from[i]] * source.shape[from[i]]) return std::nullopt;
    }
    Size stride = from.empty() ? 1 : strides[from.back()];
    for (auto dim = to.rbegin(); dim != to.rend(); ++dim) {
      result.strides[*dim] = stride;
      stride = stride * shape[*dim];
    }
  }
  for (int d = static_cast<int>(shape.size()) - 2; d >= 0; --d) {
    if (shape[d] == 1) result.strides[d] = result.strides[d + 1] * shape[d + 1];
  }
  return result;
}

}  // namespace gk
