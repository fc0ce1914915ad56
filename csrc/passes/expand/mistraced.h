#pragma once

#include "ir/graph.h"

namespace gk::expanders {

// PyTorch traces a few calls with another dtype than their kernels return. This forgets the types
// of those calls and of all that follows from them, so that the expanders infer eager's.
void forgetMistracedTypes(Graph& graph);

// What the gradient of a softmax or log_softmax comes back in, whatever input_dtype asks for.
DType softmaxGradientType(const Type& grad, DType requested);

}  // namespace gk::expanders
