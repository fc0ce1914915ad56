#pragma once

#include "options/options.h"

// The operator that saved modules call:
//
//   gk::run(str transcription, Tensor?[] tensors, int[] integers, float[] reals, bool recompute)
//       -> Tensor[]
namespace gk::jit {

inline constexpr const char* kRunOperator = "gk::run";

// From TORCH_GK_FLAGS. Throws c10::ValueError on a bad flag.
Options environmentOptions();

}  // namespace gk::jit
