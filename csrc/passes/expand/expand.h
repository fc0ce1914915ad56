#pragma once

#include "ir/graph.h"
#include "options/options.h"

namespace gk {

// What eager's answers depend on, besides a call's arguments.
struct EagerRules {
  DType defaultFloat = DType::F32;
  // Older releases round a double to a half by way of float32.
  bool roundsDoublesOnce = false;
};

// Replaces each call that has an expander, and that the options allow, with primitives. Each result
// that is not a view ends in a Copy with eager's strides. Every call that stays gets a reason.
bool expand(Graph& graph, const Options& options, const EagerRules& rules = {});

// Whether no flag keeps an op that has an expander out of kernels, random ops aside.
bool admitsEveryOp(const Options& options);

}  // namespace gk
