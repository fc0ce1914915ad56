#pragma once

#include <array>
#include <optional>
#include <span>

#include "codegen/cpu/bound_nest.h"
#include "codegen/cpu/contraction/axes.h"
#include "codegen/cpu/contraction/dissection.h"

namespace gk::cpu {

// A number for each of three groups: the batch and two others.
using Triple = std::array<int64_t, 3>;
using Window = std::array<Interval, 3>;

// An excerpt that one thread runs on any window of three groups' positions. A window must hold
// whole rows. Its results do not depend on the windows, or on the tiles' pitch.
class WindowedNest {
 public:
  struct Frame {
    std::array<Group, 3> groups;
    // The size of the window to schedule for. A larger one is run in pieces.
    Triple typical;
    // In elements. A tile's address is where position 0 of each group would be.
    Triple tileStrides;
    // Whether the excerpt's rows are the whole nest's. Otherwise it is pointwise.
    bool hasRows = false;
  };

  WindowedNest(const Kernel& kernel, const Excerpt& excerpt, const Geometry& whole,
               const Frame& frame, Target target);

  int64_t scratchBytes() const { return nest_->scratch.bytes; }
  const BoundNest& nest() const { return *nest_; }

  Fault run(const Window& window, std::span<void* const> buffers, std::byte* scratch) const;

 private:
  // An axis of the schedule, and how many positions of its group one step along it covers.
  struct Digit {
    int axis;
    int64_t weight;
  };
  class Cover;

  std::optional<BoundNest> nest_;
  // By group, outermost first.
  std::array<std::vector<Digit>, 3> digits_;
};

}  // namespace gk::cpu
