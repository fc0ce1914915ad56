#include "codegen/cpu/contraction/axes.h"

namespace gk::cpu {

int64_t volumeOf(const Geometry& geometry, const Group& group) {
  int64_t volume = 1;
  for (const int axis : group) volume *= geometry.extent(axis);
  return volume;
}

Index positionIn(const Geometry& geometry, const Group& group) {
  Index position{0, std::vector<int64_t>(geometry.axisCount())};
  int64_t stride = 1;
  for (auto axis = group.rbegin(); axis != group.rend(); ++axis) {
    position.strides[*axis] = stride;
    stride *= geometry.extent(*axis);
  }
  return position;
}

Walk::Walk(const Geometry& geometry, const Group& group, const Index& index, int width)
    : step_(width) {
  for (auto axis = group.rbegin(); axis != group.rend(); ++axis) {
    const int64_t extent = geometry.extent(*axis), step = index.strides[*axis] * width;
    if (axis == group.rbegin()) step_ = step;
    if (outer_.empty() && step == run_ * step_) {
      run_ *= extent;
    } else {
      outer_.push_back({extent, step});
    }
  }
}

void Walk::listOffsets(Interval positions, int64_t* offsets) const {
  if (isOneRun()) {
    for (int64_t position = positions.begin; position < positions.end; ++position)
      *offsets++ = position * step_;
    return;
  }
  const Axis next = outer_[0];
  const int64_t run = run_;
  int64_t inner = positions.begin % run, outer = positions.begin / run % next.extent;
  int64_t offset = offsetOf(positions.begin);
  for (int64_t position = positions.begin; position < positions.end;) {
    *offsets++ = offset;
    ++position, offset += step_;
    if (++inner < run) continue;
    inner = 0, offset += next.step - run * step_;
    if (++outer == next.extent) outer = 0, offset = offsetAcrossRuns(position);
  }
}

int64_t Walk::offsetAcrossRuns(int64_t position) const {
  int64_t offset = position % run_ * step_;
  position /= run_;
  for (const auto& [extent, step] : outer_) {
    offset += position % extent * step;
    position /= extent;
  }
  return offset;
}

}  // namespace gk::cpu
