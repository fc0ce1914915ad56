#pragma once

#include <string>

#include "codegen/cuda/arguments.h"

namespace gk::cuda {

// A routine under one schedule.
struct RoutineCode {
  // The shared memory that a block of `piece` needs.
  int sharedBytes(const Piece& piece) const;

  // Defines `struct Arguments` and `void run(const Arguments&, int block)`.
  std::string source;
  Arguments arguments;
  // The most threads in a block.
  int threads;
  int sharedBytesPerChunk;
  // Left to itself, ptxas sometimes spills in code that scans or can fail an assertion.
  bool registersFirst;
};

RoutineCode emitRoutine(const Routine& routine, const Schedule& schedule, bool fastMath);

}  // namespace gk::cuda
