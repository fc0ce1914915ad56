#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "symbolic/size.h"

namespace gk {

// offset + the sum of strides[axis] * coordinate[axis], in elements.
template <typename Number>
struct BasicIndex {
  Number offset;
  std::vector<Number> strides;
  bool operator==(const BasicIndex&) const = default;
};

// The numbers of a loop nest: its axes, kept ones first, and its table of indices. A nest that
// contracts also has term axes, for which each index has strides after the first rank().
template <typename Number>
struct BasicGeometry {
  int rank() const { return static_cast<int>(extents.size()); }
  Number rows() const { return volume(0, keptRank); }
  Number rowLength() const { return volume(keptRank, rank()); }
  int axisCount() const { return rank() + static_cast<int>(terms.size()); }
  const Number& extent(int axis) const {
    return axis < rank() ? extents[axis] : terms[axis - rank()];
  }
  Number volume(int firstAxis, int endAxis) const {
    Number points = 1;
    for (int axis = firstAxis; axis < endAxis; ++axis) points = points * extent(axis);
    return points;
  }

  // The same geometry with `convert` applied to every number.
  template <typename Convert>
  auto map(Convert convert) const {
    BasicGeometry<std::invoke_result_t<Convert, const Number&>> result;
    result.keptRank = keptRank;
    for (const Number& extent : extents) result.extents.push_back(convert(extent));
    for (const Number& extent : terms) result.terms.push_back(convert(extent));
    for (const auto& index : indices) {
      result.indices.push_back({convert(index.offset), {}});
      auto& strides = result.indices.back().strides;
      strides.reserve(index.strides.size());
      for (const Number& stride : index.strides) strides.push_back(convert(stride));
    }
    return result;
  }

  bool operator==(const BasicGeometry&) const = default;

  std::vector<Number> extents;
  int keptRank = 0;
  std::vector<BasicIndex<Number>> indices;
  // The extents of the term axes.
  std::vector<Number> terms;
};

using SymbolicGeometry = BasicGeometry<Size>;
using Geometry = BasicGeometry<int64_t>;
using Index = BasicIndex<int64_t>;

}  // namespace gk
