// The part of the expanders' language that changes some elements of a tensor.
#pragma once

#include "passes/expand/site.h"

namespace gk::expanders {

// Where values of `shape` land. See Op::Scatter; the indices have the values' rank, or less.
struct Landing {
  Dims dims;
  Values indices;
  Sizes shape;
};

// A copy of `x` for one write to have as its base. It goes again where `x` itself can be written.
Value writable(const Site& s, Value x);

// The base of `destination`, a view of a writable(), after the write. The indices must be in range.
Value scatter(Op op, Value destination, const Landing& landing, Value values);

// A writable() of `x`, with `values` at `landing`, which takes a scalar for a vector. Narrow sums
// and products round once, at the end.
Value scatterInto(const Site& s, Op op, Value x, const Landing& landing, Value values);

// How many values land on each element of a tensor of `shape`, as an i64 that broadcasts to it.
Value countArrivals(const Sizes& shape, Landing landing);

// Whether to write `values` into `base`, rather than choose between the two for each element.
bool isWorthWritingInPlace(const Site& s, Value base, Value values);

}  // namespace gk::expanders
