#pragma once

#include "passes/expand/axes.h"

namespace gk::expanders {

// [..., m, k] and [..., n, k], of one rank, give [..., m, n] in the compute type.
Value multiplyByTranspose(Value a, Value b);

}  // namespace gk::expanders
