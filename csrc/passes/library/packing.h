#pragma once

#include "passes/library/library.h"

namespace gk {

// Gives gk's own contractions a copy of each frozen weight, laid out as their kernels read it.
bool packFrozenWeights(Graph& graph, const Options& options, const Libraries& libraries);

}  // namespace gk
