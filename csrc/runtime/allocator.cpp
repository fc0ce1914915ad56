#include "runtime/allocator.h"

#include <c10/core/CPUAllocator.h>

#include <atomic>
#include <utility>

#include "runtime/block_pool.h"

namespace gk {
namespace {

// Below this, malloc reuses memory by itself.
constexpr size_t kSmallestPooled = size_t{32} << 10;
constexpr size_t kArenaBytes = size_t{256} << 20;
constexpr size_t kIdleLimit = 4 * kArenaBytes;

thread_local bool isPooling = false;
std::atomic<int> leases = 0;

// Stands in front of PyTorch's CPU allocator from the first program on. It is never destroyed,
// since tensors may outlive static objects.
class PoolingAllocator final : public c10::Allocator {
 public:
  static PoolingAllocator& instance() {
    static PoolingAllocator* const allocator = new PoolingAllocator;
    return *allocator;
  }

  static void install() {
    [[maybe_unused]] static const bool installed = [] {
      c10::SetCPUAllocator(&instance());
      return true;
    }();
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* block = bytes >= kSmallestPooled && isPooling ? pool.acquire(bytes) : nullptr;
    // If the pool has run out, this raises PyTorch's own error.
    if (block == nullptr) return usual_->allocate(bytes);
    c10::profiledCPUMemoryReporter().New(block, bytes);
    return {block, block, &release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &releaseEither; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  BlockPool pool{kArenaBytes};

 private:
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

}  // namespace

PooledAllocation::PooledAllocation() : wasPooling_(std::exchange(isPooling, true)) {}

PooledAllocation::~PooledAllocation() { isPooling = wasPooling_; }

PoolLease::PoolLease() {
  PoolingAllocator::install();
  ++leases;
  PoolingAllocator::instance().pool.setIdleLimit(kIdleLimit);
}

PoolLease::~PoolLease() {
  BlockPool& pool = PoolingAllocator::instance().pool;
  if (--leases == 0) pool.setIdleLimit(0);
  pool.trim();
}

}  // namespace gk
