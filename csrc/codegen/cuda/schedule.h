#pragma once

#include <compare>
#include <vector>

#include "codegen/cuda/pieces.h"

namespace gk::cuda {

// How a value behaves within a thread's tile.
struct Access {
  enum class Vector : uint8_t { None, Rows, Elements };

  bool varies() const { return acrossRows || acrossElements; }
  auto operator<=>(const Access&) const = default;

  bool acrossRows = false;
  bool acrossElements = false;
  // The direction in which a load or store moves whole vectors.
  Vector vector = Vector::None;
  // In code that draws random numbers, an index that counts a chunk's elements up from an even
  // number.
  bool countsPairs = false;
};

// All that is compiled into a routine's code. Every other number is an argument, so calls with
// equal schedules share a binary.
struct Schedule {
  enum class Factor : uint8_t { Zero, One, Any };
  struct IndexForm {
    auto operator<=>(const IndexForm&) const = default;
    Factor offset = Factor::Zero;
    std::vector<Factor> strides;
  };

  auto operator<=>(const Schedule&) const = default;

  // Assumes nothing: the team and the width of a chunk are arguments too.
  bool generic = false;
  // Indices need 64 bits.
  bool wide = false;
  Tiling tiling;
  int keptRank = 0;
  int rank = 0;
  std::vector<IndexForm> indices;
  // By instruction.
  std::vector<Access> accesses;
  std::vector<bool> cached;
};

// `aligned` tells, by operand, whether its address is a multiple of kAccessBytes.
Schedule scheduleOf(const Piece& piece, const std::vector<bool>& aligned);
// The one schedule that runs every generic piece of a routine.
Schedule genericSchedule(const Routine& routine);

// The least and greatest values of an index.
Range rangeOf(const Index& index, const Geometry& geometry);

}  // namespace gk::cuda
