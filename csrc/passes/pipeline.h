#pragma once

#include "passes/expand/expand.h"
#include "passes/optimizer.h"

namespace gk {

// The stages that take an ATen transcription to simplified primitives, ready for fuse(). Every call
// that they leave has its reason. Higher layers add their own stages, and may put some
// `first`, while the graph is still a transcription.
GraphOptimizer makeOptimizer(const Options& options, std::vector<PassManager> first = {},
                             const EagerRules& rules = {}, const LibraryStrengths& libraries = {});

}  // namespace gk
