#include "driver/background.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

namespace gk::cuda {
namespace {

struct Workers {
  void work() {
    std::unique_lock lock(mutex);
    while (!tasks.empty()) {
      {
        const auto task = tasks.extract(tasks.begin());
        lock.unlock();
        task.mapped()();
      }
      lock.lock();
    }
    --running;
    finished.notify_all();
  }

  std::mutex mutex;
  std::condition_variable finished;
  std::multimap<Urgency, std::function<void()>> tasks;
  unsigned running = 0;
};

// Never destroyed, since its threads are detached. A forked child has none of them.
Workers* workers = [] {
  pthread_atfork(nullptr, nullptr, [] { workers = new Workers; });
  return new Workers;
}();

// NVRTC must not be compiling when exit() destroys its globals. It makes those as it goes, so an
// atexit handler would come too late; the exiting thread's own variables go first.
struct ExitBarrier {
  ~ExitBarrier() {
    if (gettid() != getpid()) return;
    {
      const std::lock_guard lock(workers->mutex);
      workers->tasks.clear();
    }
    waitForBackground();
  }
};

void armExitBarrier() { thread_local const ExitBarrier barrier; }

// The thread that loads the library is usually the main one, even where others do the work.
const bool kArmedAtLoad = (armExitBarrier(), true);

}  // namespace

void runInBackground(Urgency urgency, std::function<void()> task) {
  armExitBarrier();
  const std::lock_guard lock(workers->mutex);
  workers->tasks.emplace(urgency, std::move(task));
  // Each NVRTC compilation takes some 100 MB.
  constexpr unsigned kMostThreads = 32;
  if (workers->running >= std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads)) return;
  std::thread(&Workers::work, workers).detach();
  ++workers->running;
}

bool isBackgroundIdle() {
  const std::lock_guard lock(workers->mutex);
  return workers->running == 0;
}

void waitForBackground() {
  std::unique_lock lock(workers->mutex);
  workers->finished.wait(lock, [] { return workers->running == 0; });
}

}  // namespace gk::cuda
