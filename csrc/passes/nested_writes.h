#pragma once

#include "ir/graph.h"

namespace gk {

// PyTorch spells a write through a view as a write into a copy of that view, which is then written
// back whole. This makes the two one write, and drops a write that puts elements where they are.
// It expects the expanders' own output, where each write has a Copy as its base.
bool composeWrites(Graph& graph);

}  // namespace gk
