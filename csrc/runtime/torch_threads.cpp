#include "runtime/torch_threads.h"

#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include "support/error.h"

// Through the C shim, which needs no OpenMP flags here and works with whichever pool torch has.
namespace gk {
namespace {

// OpenMP gives each thread workers of its own. In a forked child it would wait for them for ever.
enum class Workers : uint8_t { Unused, Started, LeftInParent };
thread_local Workers workers = Workers::Unused;

[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] {
  if (workers == Workers::Started) workers = Workers::LeftInParent;
});

int threadCount() {
  uint32_t threads = 1;
  if (workers != Workers::LeftInParent) torch_get_num_threads(&threads);
  return static_cast<int>(threads);
}

void runInParallel(int64_t count, int64_t grain, cpu::ThreadPool::Body body, void* context) {
  if (workers == Workers::LeftInParent) return body(0, count, context);
  if (workers == Workers::Unused && count > grain && threadCount() > 1) workers = Workers::Started;
  if (torch_parallel_for(0, count, grain, body, context) != AOTI_TORCH_SUCCESS)
    throw InternalError("PyTorch's thread pool failed to run a kernel");
}

}  // namespace

constinit const cpu::ThreadPool kTorchThreads{.size = threadCount, .run = runInParallel};

}  // namespace gk
