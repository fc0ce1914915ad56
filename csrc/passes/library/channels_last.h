#pragma once

#include "passes/expand/expand.h"

namespace gk {

// Runs an inference graph's convolutions, and the ops between them, with channels innermost. That
// is how oneDNN and the tensor cores compute, and how gk's own kernels need to pack no pixels.
bool convolveChannelsLast(Graph& graph, const Options& options, const LibraryStrengths& libraries);

}  // namespace gk
