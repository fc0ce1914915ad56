#pragma once

#include <vector>

#include "ir/graph.h"

namespace gk::expanders {

// What a call that changes part of its first operand starts from.
enum class Destination : uint8_t {
  Computed,  // a value that a kernel makes, and can change on the way
  Unset,     // a new tensor, whose values nothing has set
  Stored,    // memory that a library or an earlier write has filled
  Input,     // an input, which the result is then copied back into
};

// By id, for a transcription.
std::vector<Destination> findDestinations(const Graph& graph);

}  // namespace gk::expanders
