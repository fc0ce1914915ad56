#include "runtime/allocator.h"

#include <c10/core/CPUAllocator.h>

#include <utility>

#include "runtime/block_pool.h"

namespace gk {
namespace {

// Below this, malloc reuses memory by itself.
constexpr size_t kSmallestPooled = size_t{32} << 10;
constexpr size_t kArenaBytes = size_t{256} << 20;
constexpr size_t kFreeLimit = 4 * kArenaBytes;

thread_local PoolLease* currentLease = nullptr;
std::atomic<int> leases = 0;

class PoolingAllocator final : public c10::Allocator {
 public:
  // Never destroyed, since tensors may outlive static objects.
  static PoolingAllocator& instance() {
    static PoolingAllocator* const allocator = new PoolingAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* block = bytes >= kSmallestPooled && currentLease ? currentLease->draw(bytes) : nullptr;
    if (block == nullptr) return allocateAsUsual(bytes);
    c10::profiledCPUMemoryReporter().New(block, bytes);
    return {block, block, &release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &releaseEither; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  BlockPool pool{kArenaBytes};

 private:
  PoolingAllocator() { c10::SetCPUAllocator(this); }

  // Raises PyTorch's own error, but only once the pool has nothing left to give back.
  c10::DataPtr allocateAsUsual(size_t bytes) {
    try {
      return usual_->allocate(bytes);
    } catch (const c10::Error&) {
      pool.trim();
      return usual_->allocate(bytes);
    }
  }

  static void release(void* block) {
    c10::profiledCPUMemoryReporter().Delete(block);
    instance().pool.release(block);
  }

  // oneDNN frees by address alone.
  static void releaseEither(void* address) {
    instance().pool.owns(address) ? release(address) : instance().usual_->raw_deallocate(address);
  }

  c10::Allocator* const usual_ = c10::GetCPUAllocator();
};

BlockPool& pool() { return PoolingAllocator::instance().pool; }

}  // namespace

PoolLease::PoolLease() {
  ++leases;
  pool().setFreeLimit(kFreeLimit);
}

PoolLease::~PoolLease() {
  if (--leases == 0) pool().setFreeLimit(0);
  if (hasDrawn_) pool().trim();
}

void* PoolLease::draw(size_t bytes) {
  if (!hasDrawn_) hasDrawn_ = true;
  return pool().acquire(bytes);
}

AllocationScope::AllocationScope(PoolLease* lease) : outer_(std::exchange(currentLease, lease)) {}

AllocationScope::~AllocationScope() { currentLease = outer_; }

}  // namespace gk
