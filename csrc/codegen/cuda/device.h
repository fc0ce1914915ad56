#pragma once

#include <cstdint>

#include "support/rounding.h"

namespace gk::cuda {

// What scheduling knows of a GPU. The defaults describe an H100.
struct DeviceInfo {
  // Compute capability times ten.
  int architecture = 90;
  int multiprocessors = 132;
  // The most that one block can ask for.
  int sharedBytes = 227 * 1024;
  // Of L2.
  int cacheBytes = 50 << 20;
};

inline constexpr int kWarp = 32;
// A block of this size may use 128 registers a thread, which no schedule exceeds.
inline constexpr int kMaxThreads = 512;
inline constexpr int kMaxWidth = 8;
inline constexpr int kAccessBytes = 16;

}  // namespace gk::cuda
