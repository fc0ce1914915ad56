// What the ops that read through indices share with those that write through them.
#pragma once

#include "passes/expand/writing.h"

namespace gk::expanders {

// An index or a mask, with size 1 along each dimension that it only repeats along.
Value withoutRepeats(Value x);
// The same, as an i64.
Value wideIndex(Value index);
// Checked. As in Python, a negative index counts from the end.
Value wrappedIndex(Value index, const Size& size);

// Indexing treats a tensor of rank 0 as a vector.
Value atLeastVector(Value x);

// NumPy's advanced indexing of `x`. Indices that are `clamped` raise no error.
Landing advancedIndexing(Value x, Values given, bool clamped = false);
// That of gather and scatter, whose dimension and index are arguments 1 and 2.
Landing indexingAlong(const Site& s, Value x);

}  // namespace gk::expanders
