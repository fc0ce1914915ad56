#pragma once

#include "vector/program.h"

namespace gk::cpu::jit {

// The same program without what AVX2 lacks for i64s: conversions to and from floats, and the
// arithmetic shift. A choice between 64-bit values by a comparison of such values takes its mask as
// an i64, which spares packing the mask and unpacking it again.
vec::Program legalizeForAvx2(const vec::Program& program);

}  // namespace gk::cpu::jit
