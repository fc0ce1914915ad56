#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "codegen/cpu/contraction/product.h"

namespace gk::cpu {

// A nest that contracts, scheduled for one set of sizes. Its work is cut into threads() shares.
class BoundContraction {
 public:
  // `geometry` is normalized, and has no extent of 0.
  BoundContraction(std::shared_ptr<const Dissection> dissection, const LoopNest& nest,
                   const Geometry& geometry, Target target, const Products& products, int threads);

  const Blocking& blocking() const { return product_.blocking; }
  int threads() const { return blocking().threads; }
  // Of the memory that the threads share, aligned to a cache line.
  int64_t workspaceBytes() const;

  // How many runs of a share's tasks have been taken, after its first.
  struct alignas(kCacheLine) Taken {
    std::atomic<int64_t> runs = 0;
  };
  // A share takes its own tasks, and then what is left of the others'. `taken` is by share.
  Fault multiply(int share, std::span<Taken> taken, std::span<void* const> buffers,
                 std::byte* workspace) const;
  // Whether conclude() has work for more than one share. Parts have too few results for that.
  bool concludesOnMany() const {
    const ProductShape& shape = product_.shape;
    return blocking().shares && blocking().parts == 1 &&
           shape.batches * shape.sides[kLeft].extent > 1;
  }
  // Where the blocking shares its results, this runs the epilogue once every multiply() is done.
  Fault conclude(int share, int shares, std::span<void* const> buffers, std::byte* workspace) const;

  std::string describe() const;
  std::string source() const;

 private:
  class Binder;
  class Worker;

  // The contraction over each row, and what stores its results.
  struct Finish {
    Product product;
    Triple tileStrides;
    WindowedNest nest;
  };

  std::shared_ptr<const Dissection> dissection_;
  Product product_;
  // Of a box's tile, or of the workspace.
  Triple tileStrides_{};
  int64_t tileBytes_ = 0;
  std::optional<WindowedNest> epilogue_;
  std::optional<Finish> finish_;
  // As in the dissection. The elements that a box leaves out come in multiples of the unit.
  std::vector<WindowedNest> bounds_;
  int64_t boundsUnit_ = 1;
  // Offsets into a thread's scratch, and its size.
  struct {
    int64_t tiles, finalTile, lanes, rows, termOffsets, outerOffsets, walker, bytes;
  } scratch_{};
};

}  // namespace gk::cpu
