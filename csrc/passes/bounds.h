#pragma once

#include "ir/graph.h"

namespace gk {

// Expanders take a transcription's types on trust. This makes each primitive stay within its
// operands whatever the types claim: sizes that cannot be proven to fit become requirements, whose
// breach sends a call through ATen, and every index gets a check.
bool guardBounds(Graph& graph);

}  // namespace gk
