#pragma once

#include <optional>
#include <vector>

#include "ir/dtype.h"
#include "symbolic/size.h"

namespace gk {

struct Device {
  enum class Kind : uint8_t { Cpu, Cuda, Other };
  Kind kind = Kind::Cpu;
  int index = 0;
  bool operator==(const Device&) const = default;
};

// Where a tensor's elements lie, counted in elements.
struct Layout {
  Sizes strides;
  // From the first element of the tensor that this one views; zero unless it is a view.
  Size offset = 0;
  bool operator==(const Layout&) const = default;
};

struct Type {
  // Opaque is all the rest: tuples, floats, Python objects, and tensors of unknown type.
  enum class Kind : uint8_t { Opaque, Tensor, Int };

  // Contiguous.
  static Type tensor(DType dtype, Sizes shape, Device device = {});
  static Type integer(Size value) { return {.kind = Kind::Int, .value = std::move(value)}; }

  bool isTensor() const { return kind == Kind::Tensor; }
  int rank() const { return static_cast<int>(shape.size()); }
  Size numel() const { return product(shape); }
  void collectSymbols(std::vector<Symbol>& symbols) const;
  bool operator==(const Type&) const = default;

  Kind kind = Kind::Opaque;
  DType dtype = DType::Other;
  Device device = {};
  Sizes shape = {};
  // Every tensor has one, except views that strides cannot express. Only kernels can read those.
  std::optional<Layout> layout = std::nullopt;
  // An Int's value.
  Size value = 0;
};

Sizes contiguousStrides(const Sizes& shape);
// Gap-free strides, with `order` listing the dimensions from outermost to innermost.
Sizes denseStrides(const Sizes& shape, const std::vector<int>& order);
// Whether it has strides, under which no two elements provably share an address.
bool hasDistinctAddresses(const Type& type);
// Whether both have one shape, and their strides agree wherever a size is not 1.
bool liesAlike(const Type& a, const Type& b);

// The dimension order that eager gives a pointwise result: that of its first operand to have one.
std::vector<int> dimensionOrder(const Sizes& shape, const std::vector<const Type*>& operands);

// A run of dimensions that a reshape turns into another run with as many elements.
struct ReshapeGroup {
  std::vector<int> from, to;
};
// As fine as can be proven, outermost first. Dimensions of size 1 are left out.
std::vector<ReshapeGroup> reshapeGroups(const Sizes& from, const Sizes& to);
// The layout of `source` seen with another shape, if strides provably express it.
std::optional<Layout> reshapedLayout(const Type& source, const Sizes& shape);

}  // namespace gk
