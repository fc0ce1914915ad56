#pragma once

#include "ir/graph.h"
#include "options/options.h"

namespace gk {

// What eager's answers depend on, besides a call's arguments.
struct EagerRules {
  DType defaultFloat = DType::F32;
  // Older releases round a double to a half by way of float32.
  bool roundsDoublesOnce = false;
  // Deterministic algorithms fill new tensors with NaN, or with an integer's largest value.
  bool fillsEmpty = false;
  // They also rule out atomics, whose order varies.
  bool isDeterministic = false;
};

// Where the libraries are stronger than gk's own kernels on the CPU, on this processor.
struct LibraryStrengths {
  // gk has no micro-kernel for its vectors.
  bool always = false;
  // It multiplies these in hardware; and PyTorch's precision switches let float32 use that.
  bool bfloat16 = false, float16 = false, float32 = false;
  // Its vectors can neither convert nor multiply int64s.
  bool atInt64 = false;
};

// Replaces each call that has an expander, and that the options allow, with primitives. Each result
// that is not a view ends in a Copy with eager's strides. Every call that stays gets a reason.
bool expand(Graph& graph, const Options& options, const EagerRules& rules = {},
            const LibraryStrengths& libraries = {});

// Whether no flag keeps an op that has an expander out of kernels, random ops aside.
bool admitsEveryOp(const Options& options);

}  // namespace gk
