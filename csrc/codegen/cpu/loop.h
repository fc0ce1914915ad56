#pragma once

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "codegen/cpu/target.h"
#include "kernels/cpu/products.h"
#include "kernels/cpu/routines.h"
#include "support/rounding.h"
#include "vector/program.h"

namespace gk::cpu {

// A vector program, ready to run on tiles from any thread.
class Loop {
 public:
  virtual ~Loop() = default;
  // `scratch` is aligned to a cache line.
  virtual void run(vec::Tile& tile, std::byte* scratch) const = 0;
  virtual int64_t scratchBytes() const { return 0; }
};

inline constexpr int64_t kCacheLine = 64;

// Hands out whole cache lines of a thread's scratch, as offsets.
struct ScratchCursor {
  int64_t take(int64_t bytes) { return std::exchange(end, end + roundUp(bytes, kCacheLine)); }

  int64_t end = 0;
};

const Routines& routinesFor(Isa isa);
const Products& productsFor(Isa isa);

// One loop per program, which must outlive it. The JIT puts them all in one mapping.
std::vector<std::unique_ptr<Loop>> makeLoops(std::span<const vec::Program* const> programs,
                                             Target target);

}  // namespace gk::cpu
