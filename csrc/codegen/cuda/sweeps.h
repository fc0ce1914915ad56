#pragma once

#include <vector>

#include "codegen/cuda/routine.h"
#include "loops/sweeps.h"

namespace gk::cuda {

// Where a thread keeps its elements between one sweep of a row and the next.
enum class Holding : uint8_t { Nowhere, Registers, SharedMemory };

// `cached` marks the loads that are cheap to repeat.
std::vector<SweepPlan> planSweeps(const Routine& routine, const std::vector<bool>& cached,
                                  Holding holding);

// The bytes held for each element.
int heldBytes(const Routine& routine, const std::vector<SweepPlan>& sweeps, Holding holding);

}  // namespace gk::cuda
