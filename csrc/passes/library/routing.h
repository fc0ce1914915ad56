#pragma once

#include "passes/library/library.h"

namespace gk {

// Gives the matmuls and convolutions that a library runs a following activation as their epilogue,
// and frozen weights packed for that library.
bool routeToLibraries(Graph& graph, const Options& options, const Libraries& libraries);

}  // namespace gk
