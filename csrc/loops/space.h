#pragma once

#include <optional>
#include <vector>

#include "loops/geometry.h"

namespace gk {

using Affine = BasicIndex<Size>;

// sum += term * factor
void accumulate(Affine& sum, const Affine& term, const Size& factor);

// The axes of a loop nest while it is being built. They start as the dimensions of one tensor, the
// anchor, and those of a contraction's terms. They split where a reshape would otherwise need a
// division.
class Space {
 public:
  using AxisSet = uint64_t;

  Space(const Sizes& anchorShape, const std::vector<int>& reducedDims, const Sizes& terms);

  // The anchor's axes.
  AxisSet all() const { return kept() | reduced(); }
  AxisSet kept() const { return axesIn(Group::Kept); }
  AxisSet reduced() const { return axesIn(Group::Reduced); }
  AxisSet terms() const { return axesIn(Group::Terms); }
  static AxisSet axesOf(const Affine& index);
  Size volume(AxisSet axes) const;

  Affine constant(const Size& value) const { return {value, Sizes(axes_.size())}; }
  // The row-major position among `axes`.
  Affine position(AxisSet axes) const;
  Affine anchorCoordinate(int dim) const;

  // Whether `index` provably stays at or above `bound`; and provably below it.
  bool staysAtOrAbove(const Affine& index, const Size& bound) const;
  bool staysBelow(const Affine& index, const Size& bound) const;
  // Whether `index` visits each of 0 ... extent - 1 once as its axes run.
  bool covers(const Affine& index, const Size& extent) const;

  // The coordinates of a row-major position in `shape`, if they are affine. Where splitting an axis
  // would make them so, it asks for that split.
  std::optional<std::vector<Affine>> unflatten(Affine position, const Sizes& shape);
  bool wantsSplit() const { return wantedSplit_.has_value(); }
  // Every Affine made so far becomes invalid.
  void split();

  // Orders the axes by group.
  SymbolicGeometry geometry(const std::vector<Affine>& indices) const;

 private:
  enum class Group : uint8_t { Kept, Reduced, Terms };
  struct Axis {
    Size extent;
    Group group;
    int anchorDim = -1;
  };
  struct Split {
    int axis;
    Size outer, inner;
  };

  int rank() const { return static_cast<int>(axes_.size()); }
  template <typename Predicate>
  AxisSet axesWhere(Predicate predicate) const {
    AxisSet set = 0;
    for (int axis = 0; axis < rank(); ++axis) set |= AxisSet{predicate(axes_[axis])} << axis;
    return set;
  }
  AxisSet axesIn(Group group) const {
    return axesWhere([&](const Axis& axis) { return axis.group == group; });
  }
  // The largest value of `index` if `sign` is 1, the smallest if it is -1.
  std::optional<Size> extreme(const Affine& index, int sign) const;
  // Leaves the quotient in `position`.
  std::optional<Affine> takeRemainder(Affine& position, const Size& divisor);

  std::vector<Axis> axes_;
  std::optional<Split> wantedSplit_;
};

}  // namespace gk
