#pragma once

#include "codegen/cpu/target.h"
#include "codegen/cpu/threads.h"

namespace gk::cpu {

// The most that all the threads together can do in a second.
struct Limits {
  // Of float32, in registers.
  double flops;
  // Read from main memory.
  double bytes;
};

// Takes about half a second.
Limits measureLimits(Isa isa, const ThreadPool& pool);

}  // namespace gk::cpu
