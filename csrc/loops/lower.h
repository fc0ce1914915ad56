#pragma once

#include "ir/graph.h"
#include "loops/kernel.h"

namespace gk {

// The kernel of a Fused node. Its buffers are the node's operands followed by its results, each
// laid out as its type says. A result that is an Assign or a Scatter is written into its
// destination operand, so its own buffer is unused: neither loaded nor written.
Kernel lowerToKernel(const Node& fused);

// The same for a graph of primitives whose outputs fit one loop nest. Throws Unsupported otherwise.
Kernel lowerToKernel(const Graph& body);

}  // namespace gk
