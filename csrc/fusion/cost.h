#pragma once

#include <vector>

#include "ir/graph.h"
#include "loops/kernel.h"

namespace gk {

// A device as the cost model sees it. The figures are round and fixed: they rank choices, and a
// graph must fuse, and so round, the same way on every machine.
struct Machine {
  double launchNanoseconds;
  // Independent workers, and what each manages in a nanosecond.
  double workers, bytesPerNanosecond, operationsPerNanosecond;
  // Less work than this is not shared out.
  double grainNanoseconds;
  // What a worker can keep at hand between sweeps over a row.
  double rowCacheBytes;
  // How many rows a worker takes together where they lie side by side in memory.
  double lanes;
  // Whether workers can share the values of a scatter that may meet.
  bool hasAtomics = false;
  // Whether a softmax's sum takes no sweep of its own. See loops/softmax_sum.h.
  bool sumsOnline = false;
};

const Machine& machineOf(Device device);

// Nanoseconds for one launch of nests that lowerFragment() made from `graph`, at the sizes' hints.
// Infinite for a nest that no schedule runs well.
double estimateTime(const std::vector<LoopNest>& nests, const Graph& graph, const Machine& machine);

}  // namespace gk
