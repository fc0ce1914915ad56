#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <vector>

#include "ir/graph.h"
#include "loops/kernel.h"

namespace gk {

// Part of a graph: some results and their ancestors, as far as the nodes that are in memory.
struct Fragment {
  // In the graph's order.
  std::vector<const Node*> results;
  std::function<bool(const Node*)> isInMemory;
  // Gives up after evaluating this many nodes, counting each once per place that reads it.
  size_t budget = std::numeric_limits<size_t>::max();
};

// Whether it is a reduction or scan too long to write out, so that its nest must be made of rows.
bool needsRows(const Node* node);

// The loops that compute and store a fragment's results, if one nest can. A lone concatenation gets
// a nest per part instead, and empty results get none. Buffers are numbered by node id.
std::optional<std::vector<LoopNest>> lowerFragment(const Fragment& fragment);

}  // namespace gk
