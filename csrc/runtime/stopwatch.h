#pragma once

#include <functional>
#include <vector>

#include "plan/description.h"
#include "plan/plan.h"
#include "support/fork_safe_mutex.h"

namespace c10 {
struct IValue;
}

namespace gk {

// Times a plan's steps, while a round is open. Rounds are the whole process's, because one call of
// a model runs many programs, some on autograd's threads.
class Stopwatch {
 public:
  static constexpr int kNoRound = -1;

  static void setRound(int round);
  static bool isRunning();

  explicit Stopwatch(const Plan& plan);

  // `launch` runs the step on `registers`. Steps that it times in turn do not count as its own.
  void time(const Step& step, const std::vector<c10::IValue>& registers,
            const std::function<void()>& launch);
  Timing timingOf(const Step& step);

 private:
  void waitForDevice() const;

  const Plan& plan_;
  std::optional<Device> gpu_;
  ForkSafeMutex mutex_;
  // By step.
  std::vector<Timing> timings_;
};

}  // namespace gk
