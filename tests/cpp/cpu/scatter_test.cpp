#include <gtest/gtest.h>

#include "cpu/sketch.h"
#include "support/text.h"

namespace gk::testing {
namespace {

constexpr int64_t kPlaces = 11;

// Rows of `width` values land on rows of a table. `perValue` gives each value an index of its own.
void checkScatter(Op op, DType dtype, int64_t count, int64_t width, bool perValue) {
  SCOPED_TRACE(str(op, " of ", dtype, ", ", count, " by ", width));
  Sketch sketch({width, count}, 1);
  const ValueId table =
      sketch.load(dtype, {1, 0}, wholeNumbers(9), kNoValue, kNoValue, (kPlaces - 1) * width);
  const ValueId offset = sketch.load(DType::I64, perValue ? Numbers{1, width} : Numbers{0, 1},
                                     [&](int64_t i) { return i * i / 3 % kPlaces * width; });
  const auto values = isFloat(dtype) ? fractions(2) : wholeNumbers(99, 2);
  sketch.scatter(op, table, offset, sketch.load(dtype, {1, width}, values));
  sketch.expectRight();
}

TEST(Scatter, CombinesInOrderOnAnyNumberOfThreads) {
  for (const Op op :
       {Op::Scatter, Op::ScatterSum, Op::ScatterProduct, Op::ScatterMax, Op::ScatterMin}) {
    for (const DType dtype : {DType::F32, DType::F64, DType::I64}) {
      for (const int64_t width : {1, 3, 37, 256}) {
        for (const bool perValue : {false, true})
          checkScatter(op, dtype, 40000 / width, width, perValue);
      }
    }
  }
}

}  // namespace
}  // namespace gk::testing
