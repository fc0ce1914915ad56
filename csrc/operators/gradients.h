#pragma once

#include <ATen/core/Tensor.h>

#include "regions/derivations.h"
#include "runtime/program.h"

namespace gk {

// Puts the `outputs` that a region gave for `inputs` into autograd's graph. Only the sources of
// each are saved: the backward pass runs its derivation again, op by op, and differentiates that.
void recordGradients(const std::vector<Derivation>& derivations, Stack inputs,
                     std::vector<at::Tensor>& outputs);

}  // namespace gk
