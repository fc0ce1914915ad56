#include "python/signals.h"

#include <pybind11/pybind11.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>

#include "runtime/allocator.h"

namespace gk {
namespace {

using std::chrono::nanoseconds;

constexpr nanoseconds kInterval = std::chrono::milliseconds(10);
// A busy Python thread holds the GIL for milliseconds. Waits for it get one part in so many.
constexpr int kWorkPerWait = 20;

// Reading the precise clock would cost a tiny kernel a tenth of its time.
nanoseconds coarseTime() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

}  // namespace

void checkSignals() {
  thread_local nanoseconds due{};
  const nanoseconds start = coarseTime();
  if (start < due) return;
  due = start + kInterval;
  // Python runs handlers on the main thread alone.
  if (gettid() != getpid()) return;
  const AllocationScope unpooled(nullptr);
  const pybind11::gil_scoped_acquire gil;
  due = std::max(due, start + (coarseTime() - start) * kWorkPerWait);
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

}  // namespace gk
