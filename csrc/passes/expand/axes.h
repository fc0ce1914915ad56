#pragma once

#include "passes/expand/value.h"

// The part of the expanders' language that moves and reduces along dimensions.
namespace gk::expanders {

using Dims = std::vector<int>;

// first, first + 1, ..., end - 1.
Dims dimRange(int first, int end);
inline Dims allDims(Value x) { return dimRange(0, x.rank()); }
Sizes withSize(Sizes shape, int dim, Size size);

bool provablyDiffer(const Size& a, const Size& b);
// An index that counts from the end where it is negative.
Size wrapIndex(const Size& index, const Size& size);

// The elements that Python's start:stop:step picks from a dimension.
struct Span {
  Size start, length, step;
};
Span spanOf(const std::optional<Size>& start, const std::optional<Size>& stop, const Size& step,
            const Size& size);

// The result is on the op's device, even where `x` is a CPU scalar.
Value broadcast(Value x, const Sizes& shape);
Value reshape(Value x, const Sizes& shape);
Value permute(Value x, const Dims& order);
Value transpose(Value x, int a, int b);
Value slice(Value x, int dim, const Size& start, const Size& length, const Size& step = 1);
Value select(Value x, int dim, const Size& index);
Value flip(Value x, int dim);
Value unsqueeze(Value x, int dim);
// Drops dimensions of size 1.
Value squeeze(Value x, const Dims& dims);
// Makes `dim` two dimensions.
Value splitDim(Value x, int dim, const Size& outer, const Size& inner);
// Makes `dim` and the next one.
Value mergeDims(Value x, int dim);
// A vector as dimension `dim` of `rank`, ready to broadcast. Nothing stays nothing.
Value along(Value vector, int dim, int rank);
// `x` in storage of its own.
Value laidOut(Value x, const Sizes& strides);

// Each element of `dim` `times` times in a row.
Value repeatEach(Value x, int dim, const Size& times);
Value concat(const Values& parts, int dim);
// `x` placed at `start` of a dimension of `size` that is otherwise zero.
Value padDim(Value x, int dim, const Size& start, const Size& size);
// The elements of `x` at every `step`th place from `start`, and zeros between.
Value spread(Value x, int dim, const Size& start, const Size& step, const Size& size);
// See Op::Gather. The indices must be in range.
Value gather(Value x, const Dims& dims, const Values& indices, const Sizes& shape);
// x[..., index, ...], where the index's dimensions take the place of `dim`.
Value take(Value x, int dim, Value index);
// The integer `index` as an i64 that is in [0, size), or else the kernel raises `fault`.
Value checkedIndex(Value index, const Size& size, Fault fault);

// `x`, or `harmless` if a result of `shape` has no elements, and so eager finds no fault with `x`.
Value unlessEmpty(Value x, const Sizes& shape, int64_t harmless);

Value iota(Builder& builder, const Size& length);
// Each element's coordinate along `dim`, in a shape that broadcasts to that of `x`.
Value coordinate(Value x, int dim);

// Reductions widen to the compute type and keep `dims` with size 1.
Value reduce(Op op, Value x, const Dims& dims);
inline Value sum(Value x, const Dims& dims) { return reduce(Op::Sum, x, dims); }
inline Value amax(Value x, const Dims& dims) { return reduce(Op::ReduceMax, x, dims); }
inline Value amin(Value x, const Dims& dims) { return reduce(Op::ReduceMin, x, dims); }
Size extent(Value x, const Dims& dims);
Value mean(Value x, const Dims& dims);
Value scan(Op op, Value x, int dim);

}  // namespace gk::expanders
