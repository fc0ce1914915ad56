#pragma once

#include <c10/util/Exception.h>
#include <unistd.h>

#include <atomic>

namespace gk {

// Makes the calls that use a program's state take turns. It is no ForkSafeMutex, because a call may
// take the GIL. So a child may inherit it held, and then raises rather than wait for ever.
class StateLock {
 public:
  void lock() {
    const pid_t own = getpid();
    for (pid_t seen = kFree; !holder_.compare_exchange_strong(seen, own); seen = kFree) {
      TORCH_CHECK(seen == own, "this process was forked during a call that uses the program's ",
                  "state, which may be half written. Load the program again");
      holder_.wait(seen);
    }
  }

  void unlock() {
    holder_ = kFree;
    holder_.notify_one();
  }

 private:
  static constexpr pid_t kFree = 0;

  std::atomic<pid_t> holder_ = kFree;
};

}  // namespace gk
