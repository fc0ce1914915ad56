#pragma once

#include "ir/graph.h"
#include "options/options.h"

namespace gk {

// Moves every primitive into a Fused node. What remains outside is inputs, calls, items, host
// sizes, and views with a layout; the order of the nodes is a valid order to run them in.
// A Fused node's operands are never views, and its results are read through items.
bool fuse(Graph& graph, const Options& options);

}  // namespace gk
