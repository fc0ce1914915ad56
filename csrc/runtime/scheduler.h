#pragma once

#include <deque>

#include "codegen/device_kernel.h"
#include "plan/description.h"
#include "plan/plan.h"
#include "runtime/replay.h"
#include "support/lru_cache.h"

namespace gk {

// What the infers and inits of a segment, and of those before it, give for one set of sizes.
struct Prepared {
  std::vector<int64_t> slots;
  // By index into Plan::kernels.
  std::vector<std::shared_ptr<const Launch>> launches;
  std::unique_ptr<Replay> replay;
};

// Runs a plan's infers and inits, and remembers their results for the sizes last seen.
class Scheduler {
 public:
  Scheduler(const Plan& plan, const Options& options);

  // Takes the values of the segment's symbols, and the result for the segment before, if any.
  // Throws BadInput if the sizes do not fit together, and InternalError if a kernel fails to build.
  std::shared_ptr<const Prepared> prepare(int segment, const std::vector<int64_t>& symbols,
                                          const Prepared* previous) const;

  Description describe() const;

 private:
  void infer(const Segment& segment, Prepared& prepared) const;
  void init(const Segment& segment, Prepared& prepared) const;
  std::vector<Geometry> geometriesOf(int kernel, const Prepared& prepared) const;

  const Plan& plan_;
  std::vector<std::unique_ptr<DeviceKernel>> kernels_;
  // The device whose launches are to be recorded, if any.
  std::optional<Device> replayDevice_;
  mutable std::deque<LruCache<std::vector<int64_t>, Prepared>> caches_;
};

}  // namespace gk
