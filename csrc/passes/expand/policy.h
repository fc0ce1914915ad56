#pragma once

#include <optional>
#include <string>

#include "ir/graph.h"
#include "options/options.h"
#include "passes/expand/expand.h"
#include "passes/expand/table.h"

namespace gk::expanders {

// Why the options, or the user's annotation, keep a call that has an expander out of kernels.
std::optional<std::string> findVeto(const Node& call, const Expander& expander,
                                    const Options& options);

// Why a call without an expander runs through PyTorch.
std::string explainMissingExpander(const Call& call);

// With no more rows than this, a product takes as long as its other factor takes to read.
inline constexpr int64_t kFewRows = 4;

// Why a library should run a contraction with this first operand, if it should.
std::optional<std::string> findBetterLibrary(const Node& call, const Expander& expander,
                                             const Type& operand, const Options& options,
                                             const LibraryStrengths& libraries);

}  // namespace gk::expanders
