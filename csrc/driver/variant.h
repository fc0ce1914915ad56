#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "codegen/cuda/planner.h"
#include "driver/module.h"

namespace gk::cuda {

// A plan with its modules: one way to run a kernel at one call's sizes.
class Variant {
 public:
  // Starts to compile.
  Variant(Gpu& gpu, LaunchPlan plan, bool fastMath, Urgency urgency);

  bool isCompiled() const;
  // Why some module does not compile. Empty until that is known.
  std::string_view failure() const;
  // Waits for the compiler. Throws Unsupported if that fails. Needs a Gpu::Scope, as does run().
  void load() const;

  // Those of `buffers` whose addresses do not suit its vectors.
  std::vector<int> misaligned(std::span<void* const> buffers) const;
  void run(std::span<void* const> buffers, CUstream stream) const;

  const LaunchPlan& plan() const { return plan_; }
  std::string source() const;

 private:
  Gpu& gpu_;
  // Its sources have moved into the modules.
  LaunchPlan plan_;
  std::vector<std::shared_ptr<Module>> modules_;

  mutable std::mutex mutex_;
  mutable std::atomic<bool> loaded_ = false;
  mutable std::vector<CUfunction> functions_;
};

}  // namespace gk::cuda
