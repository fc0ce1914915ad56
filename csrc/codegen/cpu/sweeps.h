#pragma once

#include <optional>
#include <vector>

#include "codegen/cpu/schedule.h"
#include "vector/program.h"

// A loop nest as a sequence of vector programs, which holds for any sizes that fit its Pattern.
//
// A block alternates between sweeps over its rows and sweeps over its elements. Work done once a
// row is thereby vectorised across rows, and one row never waits for its own reduction.
namespace gk::cpu {

// What a program's stream points at.
struct Stream {
  enum class Place : uint8_t {
    Buffer,        // buffer `slot`, at `index`
    Index,         // nothing: the cursor is the value of `index`
    ColumnStride,  // nothing: the cursor is the stride of `index` along the columns
    Row,           // one value for each row of the block
    Partial,       // likewise, but only for the current part
    Kept,          // one value for each element of the block
    Sum,           // one value for each element of a row, for the current group
  };
  static constexpr int kPlaces = 7;
  // Strided operands are copied to or from a dense tile. A stencil's sums are staged in one, and so
  // are a scatter's values and offsets.
  enum class Transfer : uint8_t { None, In, Out, Staged };
  // How far a stream that is only prefetched runs ahead of its operand.
  enum class Lookahead : uint8_t { None, Near, NextTile, ThisBlock, NextBlock };

  bool operator==(const Stream&) const = default;

  Place place;
  int slot = 0;
  int index = -1;
  int width = 1;
  Transfer transfer = Transfer::None;
  Lookahead lookahead = Lookahead::None;
};

// The running result of a reduction, scan or StoreSum.
struct Accumulator {
  // Lists it, and then that of its errors if it has one.
  void appendTo(std::vector<Accumulator>& list) const {
    list.push_back(*this);
    if (compensated) list.push_back({slot + 1, combiner, type});
  }

  int slot;
  vec::Code combiner;
  vec::Type type;
  // Its rounding errors add up in the next slot.
  bool compensated = false;
};

// What becomes of two staged streams once a tile has run.
struct Scatter {
  int values, offsets;
  bool wholeRows;
  // As Routines::findScatter takes it.
  vec::Instruction access;
};

// What fills a staged stream before a tile runs.
struct Stencil {
  int sums;
  // Each tap has two streams, one after another.
  int firstTap, taps;
  bool repeatsWeights;
};

struct Sweep {
  enum class Over : uint8_t {
    Rows,      // once a block
    Elements,  // once for each strip of a block
    Sums,      // once a strip, after all the blocks
  };

  Over over;
  vec::Program program;
  std::vector<Stream> streams;
  // To reset before a sweep over elements.
  std::vector<Accumulator> accumulators;
  std::vector<Stencil> stencils;
  std::optional<Scatter> scatter;
};

struct Sweeps {
  // In running order.
  std::vector<Sweep> list;
  // The first `partialSlots` row slots are accumulators.
  int rowSlots = 0;
  int partialSlots = 0;
  int keptSlots = 0;
  std::vector<Accumulator> sums;
};

Sweeps lowerToSweeps(const Kernel& kernel, const LoopNest& nest, const Pattern& pattern);

}  // namespace gk::cpu
