#pragma once

#include <memory>
#include <vector>

#include "codegen/cpu/code.h"
#include "codegen/cpu/schedule.h"

namespace gk::cpu {

// Scratch rows start on a cache line, whatever their element, and hold whole vectors.
inline constexpr int64_t kRowAlignment = 16;

// A stream with its numbers filled in, in bytes.
struct BoundStream {
  Stream stream;
  // From the start of its place.
  int64_t offset = 0;
  int64_t rowStep = 0;
  int64_t columnStep = 0;
  // Where in a thread's scratch a strided operand's dense tile is.
  int64_t denseAt = 0;
};

struct BoundSweep {
  const Sweep* sweep;
  const Loop* loop;
  Plane plane;
  std::vector<BoundStream> streams;
  // For each stream in turn, its move from one tile to the next along each moving axis.
  std::vector<int64_t> moves;
  // Of the dense tiles' rows, in elements.
  int64_t densePitch = 0;
  // By accumulator: adds a part's results to the block's.
  std::vector<Routine> merges;
  Scatterer scatter = nullptr;
};

// A nest's code and schedule, with every address worked out but for the buffers' own.
struct BoundNest {
  BoundNest(Schedule schedule, std::shared_ptr<const NestCode> code, Isa isa);

  // An axis with more than one tile.
  struct MovingAxis {
    int axis;
    int64_t tiles;
  };

  // Offsets into a thread's scratch, and its size.
  struct ScratchMap {
    int64_t tileNumbers, extents, box, shifts, cursors, rows, partials, kept, loop, bytes;
  };

  int64_t rowBytes() const { return code->sweeps.rowSlots * rowPitch; }
  int64_t partialBytes() const { return code->sweeps.partialSlots * rowPitch; }
  int64_t sumBytes() const { return std::ssize(code->sweeps.sums) * sumPitch; }

  Schedule schedule;
  std::shared_ptr<const NestCode> code;
  const Routines* routines;
  const Products* products;
  // The kept ones first.
  std::vector<MovingAxis> moving;
  int movingKept = 0;
  // The bytes of one slot.
  int64_t rowPitch, keptPitch, sumPitch;
  // Without the sweep over sums, which is `sumSweep` if there is one.
  std::vector<BoundSweep> sweeps;
  BoundSweep sumSweep{};
  ScratchMap scratch{};
};

}  // namespace gk::cpu
