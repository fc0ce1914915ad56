#pragma once

#include <string>
#include <vector>

#include "regions/roles.h"

namespace gk {

// A region of a graph, and how it connects to the rest. Nodes go by their id.
struct Outline {
  // The transcription's inputs are these three lists, one after the other.
  std::vector<int> tensors, integers, reals;
  // Fresh tensors, each.
  std::vector<int> outputs;
  // In the graph's order, with the nodes that it copies.
  std::vector<int> members;
  // Says what it fuses, as in "fused_add_layer_norm".
  std::string name;
  std::string transcription;

  std::vector<int> inputs() const;
};

// Fills in the three lists of inputs from the members.
void findInputs(const Graph& graph, std::span<const ValueKind> kinds, Outline& outline);

// Fills in the name and the transcription. Equal computations get equal text.
void transcribe(const Graph& graph, std::span<const Role> roles, Outline& outline);

}  // namespace gk
