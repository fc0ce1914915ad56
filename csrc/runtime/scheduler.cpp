#include "runtime/scheduler.h"

#include <algorithm>

#include "driver/devices.h"
#include "plan/describe.h"
#include "support/error.h"

namespace gk {
namespace {

// Enough for every length up to a typical model's limit. An entry takes a few kilobytes.
constexpr size_t kCachedShapes = 512;

std::unique_ptr<DeviceKernel> makeKernel(const PlannedKernel& planned, const Options& options) {
  const bool onCpu = planned.device.kind == Device::Kind::Cpu;
#ifdef GK_WITH_CUDA
  if (!onCpu || cuda::isEmulating()) return makeCudaKernel(planned.kernel, planned.device, options);
#endif
  if (!onCpu) throw Unsupported("torch_gk was built without CUDA's headers");
  return makeCpuKernel(planned.kernel, options);
}

bool callsPython(const Step& step) {
  return step.kind == Step::Kind::Call && step.node->call->target == "python.call";
}

std::optional<Device> deviceToReplay(const Plan& plan, const Options& options) {
  const bool wanted =
      options.mode == Options::Mode::ReduceOverhead || options.mode == Options::Mode::MaxAutotune;
  if (!wanted || plan.segments.size() > 1 || std::ranges::any_of(plan.steps, callsPython))
    return {};
  for (const Node* node : plan.graph.nodes()) {
    if (node->type.device.kind == Device::Kind::Cuda) return node->type.device;
  }
  return {};
}

std::string shapeOf(const std::vector<Slot>& shape, const Prepared& prepared) {
  return str('[', join(shape, ", ", [&](Slot slot) { return str(prepared.slots[slot]); }), ']');
}

}  // namespace

Scheduler::Scheduler(const Plan& plan, const Options& options)
    : plan_(plan), replayDevice_(deviceToReplay(plan, options)) {
  for (const PlannedKernel& kernel : plan.kernels) kernels_.push_back(makeKernel(kernel, options));
  for (size_t i = 0; i < plan.segments.size(); ++i) caches_.emplace_back(kCachedShapes);
}

std::shared_ptr<const Prepared> Scheduler::prepare(int index, const std::vector<int64_t>& symbols,
                                                   const Prepared* previous) const {
  if (auto cached = caches_[index].find(symbols)) return cached;
  const Segment& segment = plan_.segments[index];
  auto prepared = std::make_shared<Prepared>();
  prepared->slots = previous ? previous->slots : plan_.sizes.initialSlots();
  if (previous) prepared->launches = previous->launches;
  prepared->launches.resize(kernels_.size());
  for (size_t i = 0; i < symbols.size(); ++i) prepared->slots[segment.symbols[i]] = symbols[i];
  infer(segment, *prepared);
  init(segment, *prepared);
#ifdef GK_WITH_CUDA
  if (replayDevice_) prepared->replay = makeCudaReplay(plan_, *replayDevice_);
#endif
  return caches_[index].insert(symbols, std::move(prepared));
}

void Scheduler::infer(const Segment& segment, Prepared& prepared) const {
  plan_.sizes.run(prepared.slots, segment.codeBegin, segment.codeEnd);
  for (const Constraint& constraint : segment.constraints) {
    if (prepared.slots[constraint.left] == prepared.slots[constraint.right]) continue;
    if (constraint.leftShape.empty() && constraint.rightShape.empty())
      throw Unsupported("a size is out of the range that the kernels assume");
    throw BadInput(constraint.requirement->op, ": the shapes ",
                   shapeOf(constraint.leftShape, prepared), " and ",
                   shapeOf(constraint.rightShape, prepared), " do not fit together");
  }
}

// All kernels start to compile before the first is waited for.
void Scheduler::init(const Segment& segment, Prepared& prepared) const {
  const std::shared_ptr<const Prepared> recent = caches_[0].mostRecent();
  try {
    for (const int kernel : segment.kernels) {
      const bool isStatic = plan_.kernels[kernel].symbols.empty();
      prepared.launches[kernel] = isStatic && recent && recent->launches[kernel]
                                      ? recent->launches[kernel]
                                      : kernels_[kernel]->init(geometriesOf(kernel, prepared));
    }
    for (const int kernel : segment.kernels) prepared.launches[kernel]->wait();
  } catch (const BadInput&) {
    throw;
  } catch (const std::exception& error) {
    throw InternalError(error.what());
  }
}

std::vector<Geometry> Scheduler::geometriesOf(int kernel, const Prepared& prepared) const {
  const PlannedKernel& planned = plan_.kernels[kernel];
  std::vector<Geometry> geometries;
  for (size_t i = 0; i < planned.geometries.size(); ++i) {
    Geometry geometry = planned.geometries[i].map([&](Slot slot) { return prepared.slots[slot]; });
    if (std::ranges::any_of(geometry.extents, [](int64_t extent) { return extent < 0; })) {
      throw BadInput(planned.kernel->name, ": negative size in [", join(geometry.extents), ']');
    }
    geometries.push_back(normalize(*planned.kernel, planned.kernel->nests[i], std::move(geometry)));
  }
  return geometries;
}

Description Scheduler::describe() const {
  std::shared_ptr<const Prepared> prepared;
  for (auto& cache : caches_) {
    if (auto recent = cache.mostRecent()) prepared = std::move(recent);
  }
  return gk::describe(plan_, [&](const Step& step, StepDescription& box) {
    if (!prepared || !prepared->launches[step.kernel]) return;
    box.schedule = prepared->launches[step.kernel]->schedule();
    box.source = prepared->launches[step.kernel]->source();
    box.bytesMoved =
        bytesMovedBy(*plan_.kernels[step.kernel].kernel, geometriesOf(step.kernel, *prepared));
  });
}

}  // namespace gk
