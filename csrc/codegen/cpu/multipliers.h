#pragma once

#include "codegen/cpu/target.h"

namespace gk::cpu {

// The multiply-adds that this processor has, as far as an instruction set may use them.
struct Multipliers {
  // On vectors of floats, rounding once. The micro-kernels are slow without them.
  bool fused = false;
  // Of narrow floats, which only the libraries use.
  bool bfloat16 = false, float16 = false, tensorFloat32 = false;
  // Of int8s, into int32s: VNNI.
  bool bytes = false;
};

Multipliers multipliersOf(Isa isa);

}  // namespace gk::cpu
