#pragma once

#include "passes/library/library.h"

namespace gk {

// Gives gk's own matmuls a copy of each frozen weight, laid out as their micro-kernels read it.
bool packFrozenWeights(Graph& graph, const Options& options, const Libraries& libraries);

}  // namespace gk
