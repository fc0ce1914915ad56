#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "loops/geometry.h"

// A contraction sees a nest's axes as a few *groups*, each flattened to one position: the batch,
// the axes of the left factors alone, those of the right factors alone, and the terms.
namespace gk::cpu {

// Positions from `begin` up to `end`.
struct Interval {
  int64_t size() const { return end - begin; }
  bool operator==(const Interval&) const = default;
  Interval within(Interval other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }

  int64_t begin, end;
};

// Axes of a geometry, outermost first.
using Group = std::vector<int>;

int64_t volumeOf(const Geometry& geometry, const Group& group);

// The index that is a group's position.
Index positionIn(const Geometry& geometry, const Group& group);

// Where a group's positions lie in one tensor, in bytes.
class Walk {
 public:
  Walk(int64_t extent, int64_t step) : run_(extent), step_(step) {}
  Walk(const Geometry& geometry, const Group& group, const Index& index, int width);

  bool operator==(const Walk&) const = default;

  // Positions come in aligned runs of this many, which are `step` apart.
  int64_t run() const { return run_; }
  int64_t step() const { return step_; }
  bool hasEvenlySpacedRuns() const { return outer_.size() <= 1; }
  bool isOneRun() const { return outer_.empty(); }
  // Whether elements of this width lie side by side, in runs that fill most of a vector.
  bool isContiguous(int width) const {
    constexpr int64_t kShortestRun = 7;
    return step_ == width && (isOneRun() || run_ >= kShortestRun);
  }
  void listOffsets(Interval positions, int64_t* offsets) const;
  int64_t offsetOf(int64_t position) const {
    return outer_.empty() ? position * step_ : offsetAcrossRuns(position);
  }
  // The start of `interval`, as far as its run goes.
  Interval firstRunOf(Interval interval) const {
    if (outer_.empty()) return interval;
    return {interval.begin, std::min(interval.end, (interval.begin / run_ + 1) * run_)};
  }

 private:
  struct Axis {
    bool operator==(const Axis&) const = default;
    int64_t extent, step;
  };

  int64_t offsetAcrossRuns(int64_t position) const;

  int64_t run_ = 1, step_ = 0;
  // Innermost first.
  std::vector<Axis> outer_;
};

}  // namespace gk::cpu
