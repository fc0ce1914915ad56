#include "codegen/cpu/contraction/windowed_nest.h"

#include <algorithm>

#include "codegen/cpu/walker.h"

namespace gk::cpu {
namespace {

// The excerpt's geometry, whose last four indices are the tiles' and each group's position.
Geometry geometryOf(const Excerpt& excerpt, const Geometry& whole,
                    const WindowedNest::Frame& frame) {
  Group axes;
  for (const Group& group : frame.groups) axes.insert(axes.end(), group.begin(), group.end());
  std::ranges::sort(axes);
  Geometry geometry;
  for (const int axis : axes) geometry.extents.push_back(whole.extent(axis));
  geometry.keptRank = frame.hasRows ? whole.keptRank : geometry.rank();
  const auto add = [&](const Index& index) {
    Index& added = geometry.indices.emplace_back(Index{index.offset, {}});
    for (const int axis : axes) added.strides.push_back(index.strides[axis]);
  };
  for (const int index : excerpt.indices) add(whole.indices[index]);
  add({0, std::vector<int64_t>(whole.axisCount())});
  for (const Group& group : frame.groups) add(positionIn(whole, group));
  return geometry;
}

void layOutTiles(Geometry& geometry, const Triple& strides) {
  const std::span indices = std::span(geometry.indices).last(4);
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    int64_t& stride = indices[0].strides[axis] = 0;
    for (int group = 0; group < 3; ++group)
      stride += indices[group + 1].strides[axis] * strides[group];
  }
}

// The same orientation as the real tiles have, with a pitch that only the sizes decide.
Triple nominalStrides(const WindowedNest::Frame& frame) {
  constexpr int64_t kSomeGap = 16;
  const auto [batches, first, second] = frame.typical;
  const int64_t area = (first + kSomeGap) * (second + kSomeGap);
  return frame.tileStrides[2] == 1 ? Triple{area, second + kSomeGap, 1}
                                   : Triple{area, 1, first + kSomeGap};
}

}  // namespace

WindowedNest::WindowedNest(const Kernel& kernel, const Excerpt& excerpt, const Geometry& whole,
                           const Frame& frame, Target target) {
  Geometry geometry = geometryOf(excerpt, whole, frame);
  layOutTiles(geometry, nominalStrides(frame));
  geometry = normalize(kernel, excerpt.nest, std::move(geometry));
  const bool narrowIndices = hasNarrowIndices(excerpt.nest, geometry);
  const size_t firstPosition = geometry.indices.size() - 3;
  for (int group = 0; group < 3; ++group) {
    for (int axis = 0; axis < geometry.keptRank; ++axis) {
      const int64_t weight = geometry.indices[firstPosition + group].strides[axis];
      if (weight == 0) continue;
      int64_t& extent = geometry.extents[axis];
      extent = std::min(extent, divideUp(frame.typical[group], weight));
    }
  }

  const Routines& routines = routinesFor(target.isa);
  Schedule schedule = chooseSchedule(kernel, excerpt.nest, std::move(geometry), routines.lanes, 1);
  schedule.pattern.narrowIndices = narrowIndices;
  layOutTiles(schedule.geometry, frame.tileStrides);
  for (int group = 0; group < 3; ++group) {
    for (int axis = 0; axis < schedule.geometry.rank(); ++axis) {
      const int64_t weight = schedule.geometry.indices[firstPosition + group].strides[axis];
      if (weight != 0) digits_[group].push_back({axis, weight});
    }
    std::ranges::sort(digits_[group], std::greater(), &Digit::weight);
  }
  schedule.geometry.indices.resize(firstPosition);
  auto code = codeFor(kernel, excerpt.nest, excerpt.signature, schedule.pattern, target);
  nest_.emplace(std::move(schedule), std::move(code), target.isa);
}

// Covers a window with boxes of the schedule's axes, as a range of numbers is covered by runs that
// differ in one digit.
class WindowedNest::Cover {
 public:
  Cover(const WindowedNest& nest, const Window& window, Walker& walker)
      : digits_(nest.digits_),
        largest_(nest.nest_->schedule.geometry.extents),
        window_(window),
        walker_(walker) {}

  void run(int group) {
    if (group == 3) return walker_.runBox();
    if (digits_[group].empty()) return run(group + 1);
    for (Interval rest = window_[group]; rest.size() > 0;) {
      rest.begin += takeBox(digits_[group], rest);
      run(group + 1);
    }
  }

 private:
  // Confines the walker to the largest box that starts `rest`, and returns its size.
  int64_t takeBox(const std::vector<Digit>& digits, Interval rest) {
    int64_t size = 1;
    bool isWhole = true;
    for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
      const auto outer = std::next(digit);
      const int64_t radix = outer != digits.rend() ? outer->weight / digit->weight : INT64_MAX;
      const int64_t first = rest.begin / digit->weight % radix;
      const int64_t count =
          isWhole ? std::min({radix - first, rest.size() / digit->weight, largest_[digit->axis]})
                  : 1;
      walker_.confine(digit->axis, first, count);
      size *= count;
      isWhole = count == radix;
    }
    return size;
  }

  const std::array<std::vector<Digit>, 3>& digits_;
  const std::vector<int64_t>& largest_;
  const Window& window_;
  Walker& walker_;
};

Fault WindowedNest::run(const Window& window, std::span<void* const> buffers,
                        std::byte* scratch) const {
  Walker walker(*nest_, buffers, scratch);
  Cover(*this, window, walker).run(0);
  return walker.fault();
}

}  // namespace gk::cpu
