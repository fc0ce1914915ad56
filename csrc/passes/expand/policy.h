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

// Why a library should run a contraction of this operand, if it should.
std::optional<std::string> findBetterLibrary(const Expander& expander, const Type& operand,
                                             const Options& options,
                                             const LibraryStrengths& libraries);

}  // namespace gk::expanders
