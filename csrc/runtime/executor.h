#pragma once

#include "plan/plan.h"
#include "runtime/misfit.h"
#include "runtime/scheduler.h"
#include "runtime/stopwatch.h"
#include "runtime/subprograms.h"

namespace gk {

class BoundCall;

// Runs a plan on tensors.
class Executor {
 public:
  Executor(Plan plan, const Options& options);
  ~Executor();

  // If the inputs are not what the plan takes, it says why and leaves equal values on the stack.
  // If a kernel fails to build it throws InternalError; the stack is empty if any step has run.
  Misfit run(Stack& stack, InterruptCheck checkInterrupt) const;

  Description describe() const {
    return subprograms_.describeWithin(scheduler_.describe(stopwatch_));
  }
  const Subprograms& subprograms() const { return subprograms_; }

 private:
  class Frame;

  const Plan plan_;
  const Scheduler scheduler_;
  Subprograms subprograms_;
  // By step.
  std::vector<std::unique_ptr<BoundCall>> calls_;
  // By kernel, for the profiler.
  std::vector<std::string> labels_;
  mutable Stopwatch stopwatch_{plan_};
};

}  // namespace gk
