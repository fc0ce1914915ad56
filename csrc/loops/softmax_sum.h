#pragma once

#include <optional>

#include "loops/kernel.h"

namespace gk {

// The sum of exp(x - shift), where the shift is known as soon as the greatest x, `peak`, is. One
// sweep can find both, by scaling the sum down whenever the peak grows: an *online* softmax.
struct SoftmaxSum {
  ValueId x, shift, peak;
};

std::optional<SoftmaxSum> asSoftmaxSum(const LoopNest& nest, const Instr& sum);
bool hasSoftmaxSum(const LoopNest& nest);

}  // namespace gk
