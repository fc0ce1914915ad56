#include "loops/space.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace gk {
namespace {

bool contains(Space::AxisSet set, int axis) { return (set >> axis & 1) != 0; }

}  // namespace

void accumulate(Affine& sum, const Affine& term, const Size& factor) {
  if (term.offset != 0) sum.offset = sum.offset + term.offset * factor;
  for (size_t axis = 0; axis < sum.strides.size(); ++axis) {
    if (term.strides[axis] != 0)
      sum.strides[axis] = sum.strides[axis] + term.strides[axis] * factor;
  }
}

Space::Space(const Sizes& anchorShape, const std::vector<int>& reducedDims, const Sizes& terms) {
  for (int dim = 0; dim < std::ssize(anchorShape); ++dim) {
    if (anchorShape[dim] == 1) continue;
    const bool isReduced = std::ranges::count(reducedDims, dim) > 0;
    axes_.push_back({anchorShape[dim], isReduced ? Group::Reduced : Group::Kept, dim});
  }
  for (const Size& extent : terms) {
    if (extent != 1) axes_.push_back({extent, Group::Terms});
  }
}

Space::AxisSet Space::axesOf(const Affine& index) {
  AxisSet set = 0;
  for (size_t axis = 0; axis < index.strides.size(); ++axis) {
    set |= AxisSet{index.strides[axis] != 0} << axis;
  }
  return set;
}

Size Space::volume(AxisSet axes) const {
  Size points = 1;
  for (int axis = 0; axis < rank(); ++axis) {
    if (contains(axes, axis)) points = points * axes_[axis].extent;
  }
  return points;
}

Affine Space::position(AxisSet axes) const {
  Affine index = constant(0);
  Size stride = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (!contains(axes, axis)) continue;
    index.strides[axis] = stride;
    stride = stride * axes_[axis].extent;
  }
  return index;
}

Affine Space::anchorCoordinate(int dim) const {
  return position(axesWhere([&](const Axis& axis) { return axis.anchorDim == dim; }));
}

std::optional<Size> Space::extreme(const Affine& index, int sign) const {
  Size value = index.offset;
  for (int axis = 0; axis < rank(); ++axis) {
    const Size& stride = index.strides[axis];
    if (provablyAtMost(stride * sign, 0)) continue;
    if (!provablyAtMost(0, stride * sign)) return std::nullopt;
    value = value + stride * (axes_[axis].extent - 1);
  }
  return value;
}

bool Space::staysAtOrAbove(const Affine& index, const Size& bound) const {
  const auto lowest = extreme(index, -1);
  return lowest && provablyAtMost(bound, *lowest);
}

bool Space::staysBelow(const Affine& index, const Size& bound) const {
  const auto highest = extreme(index, 1);
  return highest && provablyAtMost(*highest + 1, bound);
}

bool Space::covers(const Affine& index, const Size& extent) const {
  Size covered = 1;
  for (AxisSet rest = axesOf(index); rest != 0;) {
    int next = 0;
    while (next < rank() && !(contains(rest, next) && index.strides[next] == covered)) ++next;
    if (next == rank()) return false;
    covered = covered * axes_[next].extent;
    rest &= ~(AxisSet{1} << next);
  }
  return index.offset == 0 && covered == extent;
}

std::optional<Affine> Space::takeRemainder(Affine& position, const Size& divisor) {
  Affine quotient =
      constant(provablyAtMost(1, divisor) ? floorDiv(position.offset, divisor)
                                          : divideExactly(position.offset, divisor).value_or(0));
  Affine remainder = constant(position.offset - quotient.offset * divisor);
  for (int axis = 0; axis < rank(); ++axis) {
    const Size& stride = position.strides[axis];
    if (const auto whole = divideExactly(stride, divisor)) {
      quotient.strides[axis] = *whole;
    } else {
      remainder.strides[axis] = stride;
    }
  }
  if (staysAtOrAbove(remainder, 0) && staysBelow(remainder, divisor)) {
    position = std::move(quotient);
    return remainder;
  }
  const bool hasRoom = rank() < std::numeric_limits<AxisSet>::digits;
  for (int axis = 0; axis < rank() && hasRoom && !wantedSplit_; ++axis) {
    const auto inner = divideExactly(divisor, remainder.strides[axis]);
    if (!inner || !provablyAtMost(0, *inner)) continue;
    const auto outer = divideExactly(axes_[axis].extent, *inner);
    if (outer && *outer != 1) wantedSplit_ = Split{axis, *outer, *inner};
  }
  return std::nullopt;
}

std::optional<std::vector<Affine>> Space::unflatten(Affine position, const Sizes& shape) {
  std::vector<Affine> coordinates(shape.size());
  for (auto dim = std::ssize(shape) - 1; dim > 0; --dim) {
    auto remainder = takeRemainder(position, shape[dim]);
    if (!remainder) return std::nullopt;
    coordinates[dim] = std::move(*remainder);
  }
  if (!shape.empty()) coordinates[0] = std::move(position);
  return coordinates;
}

void Space::split() {
  const auto [axis, outer, inner] = *std::exchange(wantedSplit_, std::nullopt);
  axes_.insert(axes_.begin() + axis, Axis(axes_[axis]));
  axes_[axis].extent = outer;
  axes_[axis + 1].extent = inner;
}

SymbolicGeometry Space::geometry(const std::vector<Affine>& indices) const {
  SymbolicGeometry geometry;
  for (const Affine& index : indices) geometry.indices.push_back({index.offset, {}});
  for (const Group group : {Group::Kept, Group::Reduced, Group::Terms}) {
    if (group == Group::Reduced) geometry.keptRank = geometry.rank();
    for (int axis = 0; axis < rank(); ++axis) {
      if (axes_[axis].group != group) continue;
      (group == Group::Terms ? geometry.terms : geometry.extents).push_back(axes_[axis].extent);
      for (size_t i = 0; i < indices.size(); ++i) {
        geometry.indices[i].strides.push_back(indices[i].strides[axis]);
      }
    }
  }
  return geometry;
}

}  // namespace gk
