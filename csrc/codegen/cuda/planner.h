#pragma once

#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "codegen/cuda/launches.h"
#include "options/options.h"
#include "support/lru_cache.h"

namespace gk::cuda {

// A kernel at one call's sizes: launches to enqueue in order.
struct LaunchPlan {
  std::vector<GridLaunch> launches;
  int64_t workspaceBytes = 0;
  bool clearsWorkspace = false;
  // The buffers that it moves in vectors, each with the alignment that those need.
  std::vector<std::pair<int, int>> alignments;
  std::string description;
};

struct PlanRequest {
  // Uses only the code of genericSources(), and gives the same bits.
  bool generic = false;
  Tuning tuning;
  // The buffers that lack the alignment that an ordinary plan asks for.
  std::vector<int> misaligned;
};

// Schedules a kernel and writes its CUDA source. Safe to use from many threads.
class Planner {
 public:
  Planner(std::shared_ptr<const Kernel> kernel, const DeviceInfo& device, const Options& options);

  // Takes one normalized geometry for each nest.
  LaunchPlan plan(std::span<const Geometry> geometries, const PlanRequest& request = {}) const;

  // The CUDA kernels of generic plans: of those that only long rows take, or of the others.
  std::set<std::string> genericSources(bool longRows) const;

  const Kernel& kernel() const { return *kernel_; }
  bool usesFastMath() const { return fastMath_; }
  // The name of every CUDA kernel that it makes.
  const std::string& name() const { return name_; }

 private:
  class Builder;
  std::shared_ptr<const RoutineCode> codeOf(const Routine& routine, Schedule schedule) const;

  std::shared_ptr<const Kernel> kernel_;
  std::string name_;
  DeviceInfo device_;
  bool fastMath_;
  std::vector<Routines> routines_;
  mutable LruCache<std::pair<const Routine*, Schedule>, RoutineCode> codes_;
};

}  // namespace gk::cuda
