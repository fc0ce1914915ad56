#pragma once

#include <deque>

#include "codegen/device_kernel.h"
#include "plan/description.h"
#include "plan/plan.h"
#include "runtime/replay.h"
#include "support/lru_cache.h"

namespace gk {

class Stopwatch;

// All that a segment's schedules depend on.
struct ScheduleKey {
  auto operator<=>(const ScheduleKey&) const = default;

  int threads;
  // The values of the segment's symbols.
  std::vector<int64_t> symbols = {};
};

// What the infers and inits of a segment, and of those before it, give for one set of sizes.
struct Prepared {
  ScheduleKey key;
  std::vector<int64_t> slots;
  // By index into Plan::kernels.
  std::vector<std::shared_ptr<const Launch>> launches;
  // Where each of the plan's cells starts, in bytes, and then where the last one ends.
  std::vector<int64_t> cellOffsets;
  std::unique_ptr<Replay> replay;
};

// Runs a plan's infers and inits, and remembers their results for the sizes last seen.
class Scheduler {
 public:
  Scheduler(const Plan& plan, const Options& options);

  // Those that the plan's kernels would share at present.
  int threads() const;

  // Takes the result for the segment before, if any. Throws BadInput if the sizes do not fit
  // together, Unsupported if only ATen can take them, and InternalError if a kernel fails to build.
  std::shared_ptr<const Prepared> prepare(int segment, const ScheduleKey& key,
                                          const Prepared* previous) const;

  // For the most recent sizes and the present number of threads.
  Description describe(Stopwatch& stopwatch) const;

 private:
  std::shared_ptr<const Prepared> prepareRecentSizes() const;
  void infer(const Segment& segment, Prepared& prepared) const;
  void init(const Segment& segment, Prepared& prepared) const;
  std::vector<Geometry> geometriesOf(int kernel, const Prepared& prepared) const;

  const Plan& plan_;
  std::vector<std::unique_ptr<DeviceKernel>> kernels_;
  bool hasCpuKernels_ = false;
  // The device whose launches are to be recorded, if any.
  std::optional<Device> replayDevice_;
  mutable std::deque<LruCache<ScheduleKey, Prepared>> caches_;
};

}  // namespace gk
