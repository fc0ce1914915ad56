#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/expand/expand.h"

namespace gk::expanders {

// By id, for a transcription: the calls that read only memory and whose results go only to memory.
// Fusing one saves no pass over its data, so it pays only if gk's kernel is the better one.
std::vector<bool> findLoneCalls(const Graph& graph);

// Why ATen's kernel for a lone call is faster than gk's would be, if it is.
std::optional<std::string> findFasterKernel(const Node& call, const std::string& flagName,
                                            const LibraryStrengths& libraries);

}  // namespace gk::expanders
