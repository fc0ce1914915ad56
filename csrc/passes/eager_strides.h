#pragma once

#include "ir/graph.h"

namespace gk {

// Tracing predicts the strides of some pointwise ops from a decomposition, and so misses eager's.
// This corrects their types in a transcription, and those of the results that take after them. A
// tensor that is viewed keeps its traced strides, since the view was traced for those.
bool correctTracedStrides(Graph& graph);

}  // namespace gk
