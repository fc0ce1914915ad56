#pragma once

#include <array>
#include <span>

#include "codegen/cpu/bound_nest.h"
#include "codegen/cpu/threads.h"

namespace gk::cpu {

// One thread's position in a nest, and the running of sweeps there.
class Walker {
 public:
  // `scratch` has the size that the nest asks for, and is aligned to a cache line.
  Walker(const BoundNest& nest, std::span<void* const> buffers, std::byte* scratch);

  Walker(const Walker&) = delete;
  ~Walker();

  Fault fault() const { return fault_; }
  // Uses memory that threads share for a place that is otherwise this thread's own.
  void relocate(Stream::Place place, std::byte* memory) {
    places_[static_cast<int>(place)] = memory;
  }

  void moveToBlock(int64_t block) { moveTo(0, nest_.movingKept, block); }
  // Runs every sweep of the current block.
  void runBlock();

  // Makes the nest's axis stand for `count` points of a longer one, from `first` on.
  void confine(int axis, int64_t first, int64_t count) {
    firsts_[axis] = first;
    counts_[axis] = count;
  }
  // Runs every block of the box that the axes are confined to. It must hold whole rows.
  void runBox();

  // The pieces of runBlock(), for when threads share a block.
  void runTile(const BoundSweep& sweep);
  void runPart(const BoundSweep& sweep, int64_t part);
  void resetTotals(const BoundSweep& sweep) { reset(sweep, Stream::Place::Row); }
  void mergePart(const BoundSweep& sweep);

  // Adds up one strip of every group's sums, which lie one after another, and stores it.
  void finishSums(int64_t strip);

 private:
  std::byte* at(Stream::Place place) const { return places_[static_cast<int>(place)]; }
  int64_t tilesAlong(int moving) const;
  int64_t tilesAlong(int firstMoving, int endMoving) const;
  void moveTo(int firstMoving, int endMoving, int64_t position);
  void reset(const BoundSweep& sweep, Stream::Place place);
  intptr_t addressOf(const BoundSweep& sweep, size_t stream) const;
  void transfer(const BoundSweep& sweep, size_t stream, const vec::Tile& tile) const;
  void scatter(const BoundSweep& sweep, const vec::Tile& tile) const;

  const BoundNest& nest_;
  std::span<void* const> buffers_;
  std::byte* scratch_;
  // By moving axis, and by axis.
  int64_t* tileNumbers_;
  int64_t* extents_;
  // By axis: the box to run, and what it adds to each index. Without a box, there are no shifts.
  int64_t *firsts_, *counts_;
  const int64_t* shifts_ = nullptr;
  int64_t strips_;
  std::array<std::byte*, Stream::kPlaces> places_{};
  Fault fault_ = Fault::None;
};

}  // namespace gk::cpu
