#pragma once

// The one header that generated kernels include.
#include "halves.cuh"
#include "math.cuh"
#include "team.cuh"

namespace gk {

// Which of a launch's nests owns a block, given where the blocks of each begin.
template <int kCount>
GK_DEVICE int ownerOf(int block, const int (&firstBlocks)[kCount]) {
  int low = 0;
  int high = kCount;
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    if (firstBlocks[middle] <= block) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace gk
