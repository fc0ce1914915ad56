#pragma once

#include <c10/core/Device.h>

#include <string>
#include <string_view>

#include "ir/graph.h"

// What a saved program's graphs may hold: typed calls of operators, host arithmetic and control
// flow. Both directions throw BadInput, naming the op and, where it is known, the user's line.
namespace gk {

// The text to store for a transcription. It leaves out source lines, and trailing arguments that
// have their defaults, which an earlier PyTorch may not know.
std::string writeStoredGraph(std::string_view transcription);

// Trusts nothing in the text but its types, for which there is the pass guard_bounds.
Graph readStoredGraph(std::string_view text);

// The same computation on another device. If `cpuStays`, only what is on a GPU moves.
Graph movedTo(const Graph& graph, c10::Device device, bool cpuStays);

}  // namespace gk
