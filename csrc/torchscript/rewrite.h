#pragma once

#include "options/options.h"

namespace torch::jit {
struct Graph;
}

namespace gk::jit {

// Replaces the regions of every block with calls of gk::run.
void fuseRegions(torch::jit::Graph& graph, const Options& options);

}  // namespace gk::jit
