#pragma once

#include "ir/graph.h"

namespace gk {

// Expansion gives each write a Copy to write into. This lets it write into what was copied instead,
// where that is in memory and nothing needs its old value: an intermediate that dies, or an input
// that is assigned to anyway. An Assign goes once the writes have done its work.
//
// The graph is no longer pure afterwards, so only fusion may follow.
bool writeInPlace(Graph& graph);

}  // namespace gk
