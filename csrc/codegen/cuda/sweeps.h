#pragma once

#include <vector>

#include "codegen/cuda/routine.h"

namespace gk::cuda {

// Where a thread keeps its elements between one sweep of a row and the next.
enum class Holding : uint8_t { Nowhere, Registers, SharedMemory };

// One loop over the elements of a row.
struct Sweep {
  int depth = 0;
  // The reductions and stores that it feeds.
  std::vector<ValueId> sinks;
  // The per-element values that it takes from earlier sweeps, computes, and leaves for later ones.
  std::vector<ValueId> restored, computed, saved;
};

// `cached` marks the loads that are cheap to repeat.
std::vector<Sweep> planSweeps(const Routine& routine, const std::vector<bool>& cached,
                              Holding holding);

// The bytes held for each element.
int heldBytes(const Routine& routine, const std::vector<Sweep>& sweeps, Holding holding);

}  // namespace gk::cuda
