#pragma once

#include <vector>

#include "codegen/cuda/routine.h"

namespace gk::cuda {

// How a routine's per-element loads and stores walk memory in one call.
class Traffic {
 public:
  Traffic(const Routine& routine, const Geometry& geometry);

  // Weighs the accesses that are contiguous along `axis`.
  int along(int axis) const;
  // Weighs the streams that are contiguous along `axis` but jump along `other`.
  int crossing(int axis, int other) const;
  // The index that vectors along `axis` should suit, or -1.
  int leader(int axis) const;

  // By instruction: a broadcast load, which the caches will serve.
  std::vector<bool> cached;
  // For one element, from and to device memory. Never zero.
  int loadBytes = 0;
  int totalBytes = 0;
  // The elements in one vector.
  int width = 1;
  bool scatters = false;
  // Roughly, instructions for one element.
  int cost = 0;

 private:
  struct Walk {
    int index;
    int bytes;
    bool store;
    // It touches new memory at every element.
    bool stream;
  };

  int64_t strideOf(const Walk& walk, int axis) const {
    return geometry_.indices[walk.index].strides[axis];
  }

  const Geometry& geometry_;
  std::vector<Walk> walks_;
};

}  // namespace gk::cuda
