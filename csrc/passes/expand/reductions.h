#pragma once

#include "passes/expand/axes.h"

// Reductions that several families share. Like all, they keep `dims` with size 1.
namespace gk::expanders {

// A tensor about its mean. The variance takes a second sweep, so a large mean cannot cancel it.
struct Moments {
  Moments(Value x, const Dims& dims);
  Value variance(Value correction) const;

  Value mean, centred, sumOfSquares, count;
};

Value vectorNorm(Value x, double order, const Dims& dims);

}  // namespace gk::expanders
