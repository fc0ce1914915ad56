#include "driver/cuda_kernel.h"

#include <algorithm>

#include "driver/autotune.h"
#include "driver/host.h"
#include "support/lru_cache.h"
#include "support/text.h"

namespace gk::cuda {
namespace {

using VariantPointer = std::shared_ptr<const Variant>;

constexpr size_t kMostAlignments = 8;

bool isDynamic(const Kernel& kernel) {
  bool dynamic = false;
  for (const LoopNest& nest : kernel.nests) {
    nest.geometry.map([&](const Size& size) {
      dynamic = dynamic || !size.isConstant();
      return 0;
    });
  }
  return dynamic;
}

// What a kernel's launches share.
struct Context {
  VariantPointer makeVariant(std::span<const Geometry> geometries,
                             const PlanRequest& request) const {
    const Urgency urgency = startsGeneric && !request.generic ? Urgency::Upgrade : Urgency::Awaited;
    return std::make_shared<Variant>(gpu, planner.plan(geometries, request), planner.usesFastMath(),
                                     urgency);
  }

  void warnOnce(std::string_view failure) const {
    if (hasWarned.exchange(true)) return;
    warn(str("torch_gk keeps the slower, generic code of ", planner.name(), " because ", failure));
  }

  Gpu& gpu;
  Planner planner;
  bool startsGeneric;
  bool autotunes;
  // Held so that they stay loaded for whatever sizes come.
  std::vector<std::shared_ptr<Module>> genericModules = {};
  mutable std::atomic<bool> hasWarned = false;
};

class CudaLaunch final : public Launch {
 public:
  CudaLaunch(std::shared_ptr<const Context> context, std::vector<Geometry> geometries)
      : context_(std::move(context)), gpu_(context_->gpu), geometries_(std::move(geometries)) {
    if (context_->autotunes) tuner_.emplace(gpu_, context_->planner, geometries_);
    aligned_ = tuner_ ? tuner_->best().variant : context_->makeVariant(geometries_, {});
  }

  void wait() const override {
    const Gpu::Scope scope(gpu_);
    const std::lock_guard lock(mutex_);
    readyOrGeneric(aligned_)->load();
  }

  Fault run(std::span<void* const> buffers) const override {
    const Gpu::Scope scope(gpu_);
    CUstream stream = currentStream(gpu_.device);
    if (settled_ && aligned_->misaligned(buffers).empty()) {
      aligned_->run(buffers, stream);
    } else {
      choose(buffers, stream)->run(buffers, stream);
    }
    return Fault::None;
  }

  std::string schedule() const override {
    const std::lock_guard lock(mutex_);
    const bool waiting = context_->startsGeneric && !aligned_->isCompiled();
    return aligned_->plan().description + (waiting ? " (generic code for now)" : "");
  }

  std::string source() const override {
    const std::lock_guard lock(mutex_);
    return aligned_->source();
  }

 private:
  VariantPointer choose(std::span<void* const> buffers, CUstream stream) const {
    const bool capturing = gpu_.isCapturing(stream);
    const std::lock_guard lock(mutex_);
    if (!settled_ && tuner_ && !capturing) {
      tuner_->settle(buffers, stream);
      aligned_ = tuner_->best().variant;
    }
    settled_ = aligned_->isCompiled() && (!tuner_ || tuner_->isSettled());
    const VariantPointer best = suiting(buffers);
    if (context_->startsGeneric && !best->failure().empty()) {
      context_->warnOnce(best->failure());
    } else if (capturing) {
      // A graph would replay the generic code for good.
      return best;
    }
    return readyOrGeneric(best);
  }

  VariantPointer suiting(std::span<void* const> buffers) const {
    const std::vector<int> misaligned = aligned_->misaligned(buffers);
    if (misaligned.empty()) return aligned_;
    return unaligned_.findOrMake(misaligned, [&] {
      const Tuning tuning = tuner_ ? tuner_->best().tuning : Tuning();
      return context_->makeVariant(geometries_, {.tuning = tuning, .misaligned = misaligned});
    });
  }

  VariantPointer readyOrGeneric(const VariantPointer& variant) const {
    if (!context_->startsGeneric || variant->isCompiled()) return variant;
    if (!generic_) generic_ = context_->makeVariant(geometries_, {.generic = true});
    return generic_;
  }

  const std::shared_ptr<const Context> context_;
  Gpu& gpu_;
  const std::vector<Geometry> geometries_;

  mutable std::mutex mutex_;
  // Once set, `aligned_` is compiled and changes no more.
  mutable std::atomic<bool> settled_ = false;
  mutable std::optional<Autotuner> tuner_;
  mutable VariantPointer aligned_, generic_;
  // By the buffers that are misaligned.
  mutable LruCache<std::vector<int>, Variant> unaligned_{kMostAlignments};
};

class CudaKernel final : public DeviceKernel {
 public:
  explicit CudaKernel(std::shared_ptr<const Context> context) : context_(std::move(context)) {}

  std::shared_ptr<const Launch> init(std::vector<Geometry> geometries) const override {
    return std::make_shared<CudaLaunch>(context_, std::move(geometries));
  }

 private:
  std::shared_ptr<const Context> context_;
};

}  // namespace

std::unique_ptr<DeviceKernel> makeKernel(Gpu& gpu, std::shared_ptr<const Kernel> kernel,
                                         const Options& options) {
  const bool dynamic = isDynamic(*kernel);
  const bool autotunes = options.mode == Options::Mode::MaxAutotune ||
                         options.mode == Options::Mode::MaxAutotuneNoCudaGraphs;
  // Timing every new size would make calls wait.
  const std::shared_ptr<Context> context(new Context{
      gpu, Planner(std::move(kernel), gpu.info, options), dynamic, autotunes && !dynamic});
  if (context->startsGeneric) {
    const Planner& planner = context->planner;
    for (const bool longRows : {false, true}) {
      for (const std::string& source : planner.genericSources(longRows)) {
        context->genericModules.push_back(
            gpu.moduleFor(source, planner.name(), planner.usesFastMath(),
                          longRows ? Urgency::Speculative : Urgency::Awaited));
      }
    }
  }
  return std::make_unique<CudaKernel>(context);
}

}  // namespace gk::cuda
