#pragma once

#include <atomic>

namespace gk {

// A program's share in the BlockPool of the process. The first lease puts gk in front of PyTorch's
// CPU allocator. The pool keeps unused memory only while a lease is held, and gives it back when
// one that drew on the pool ends.
class PoolLease {
 public:
  PoolLease();
  PoolLease(const PoolLease&) = delete;
  ~PoolLease();

  // Null if the pool has nothing to give.
  void* draw(size_t bytes);

 private:
  std::atomic<bool> hasDrawn_ = false;
};

// While one exists, the large CPU buffers that PyTorch allocates on this thread are drawn through
// `lease`. Kernels' results and libraries' results and scratch thus reuse each other's memory.
// Elsewhere, and with no lease, PyTorch allocates as it always does.
class AllocationScope {
 public:
  explicit AllocationScope(PoolLease* lease);
  AllocationScope(const AllocationScope&) = delete;
  ~AllocationScope();

 private:
  PoolLease* outer_;
};

}  // namespace gk
