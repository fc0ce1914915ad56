#pragma once

#include <pthread.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <thread>

namespace gk {

// A mutex that fork() waits for, so that a child finds it free and what it guards whole.
//
// The thread that forks may hold Python's GIL. So a holder must not take the GIL, which freeing a
// tensor or running an op can do.
class ForkSafeMutex {
 public:
  ForkSafeMutex() {
    const std::lock_guard lock(all().mutex);
    position_ = all().members.insert(all().members.end(), &mutex_);
  }
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ~ForkSafeMutex() {
    const std::lock_guard lock(all().mutex);
    all().members.erase(position_);
  }

  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  using Members = std::list<std::mutex*>;

  struct Registry {
    Registry() {
      const auto unlockAll = [] { all().unlockBefore(all().members.end()); };
      pthread_atfork([] { all().lockAll(); }, unlockAll, unlockAll);
    }

    // It never waits while it holds any, so other threads may nest them in any order.
    void lockAll() {
      for (;; std::this_thread::yield()) {
        mutex.lock();
        const auto busy = std::ranges::find_if_not(members, &std::mutex::try_lock);
        if (busy == members.end()) return;
        unlockBefore(busy);
      }
    }

    void unlockBefore(Members::iterator end) {
      std::for_each(members.begin(), end, [](std::mutex* member) { member->unlock(); });
      mutex.unlock();
    }

    std::mutex mutex;
    Members members;
  };

  // Never destroyed, since mutexes may outlive static objects.
  static Registry& all() {
    static Registry& registry = *new Registry;
    return registry;
  }

  std::mutex mutex_;
  Members::iterator position_;
};

}  // namespace gk
