#include "runtime/scheduler.h"

#include <algorithm>

#include "plan/describe.h"
#include "runtime/misfit.h"
#include "runtime/stopwatch.h"
#include "runtime/torch_threads.h"
#include "support/error.h"

namespace gk {
namespace {

// Enough for every length up to a typical model's limit. An entry takes a few kilobytes.
constexpr size_t kCachedShapes = 512;

std::unique_ptr<DeviceKernel> makeKernel(const PlannedKernel& planned, const Options& options) {
  const bool onCpu = planned.device.kind == Device::Kind::Cpu;
#ifdef GK_WITH_CUDA
  if (!onCpu) return makeCudaKernel(planned.kernel, planned.device, options);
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

// Each input that gives `size` a symbol, with the symbol's value.
std::string sourcesOf(const Size& size, const Plan& plan, const Prepared& prepared) {
  std::vector<Symbol> symbols;
  size.collectSymbols(symbols);
  std::vector<std::string> sources;
  for (int input = 0; input < std::ssize(plan.graph.inputs()); ++input) {
    for (const Binding& binding : plan.steps[input].bindings) {
      if (std::ranges::count(symbols, binding.symbol) == 0) continue;
      sources.push_back(str(nameOfInput(plan.graph, input), " has ", binding.symbol.name, " = ",
                            prepared.slots[binding.slot]));
    }
  }
  return join(sources, " and ");
}

std::vector<int64_t> layOutCells(const Plan& plan, const std::vector<int64_t>& slots) {
  constexpr int64_t kCacheLine = 64;
  std::vector<int64_t> offsets(plan.cellCount + 1);
  for (const Step& step : plan.steps) {
    for (const Result& result : step.results) {
      if (result.cell == kNoCell) continue;
      Size elements = 1;
      for (size_t dim = 0; dim < result.sizes.size(); ++dim)
        elements = elements + Size(slots[result.sizes[dim]] - 1) * slots[result.strides[dim]];
      const Size bytes = ceilDiv(elements * byteWidth(result.type->dtype), kCacheLine) * kCacheLine;
      offsets[result.cell + 1] = std::max(offsets[result.cell + 1], bytes.constant());
    }
  }
  for (size_t i = 1; i < offsets.size(); ++i)
    offsets[i] = (Size(offsets[i - 1]) + offsets[i]).constant();
  return offsets;
}

}  // namespace

Scheduler::Scheduler(const Plan& plan, const Options& options)
    : plan_(plan), replayDevice_(deviceToReplay(plan, options)) {
  for (const PlannedKernel& kernel : plan.kernels) {
    kernels_.push_back(makeKernel(kernel, options));
    hasCpuKernels_ |= kernel.device.kind == Device::Kind::Cpu;
  }
  for (size_t i = 0; i < plan.segments.size(); ++i) caches_.emplace_back(kCachedShapes);
}

int Scheduler::threads() const { return hasCpuKernels_ ? kTorchThreads.size() : 0; }

std::shared_ptr<const Prepared> Scheduler::prepare(int index, const ScheduleKey& key,
                                                   const Prepared* previous) const {
  if (auto cached = caches_[index].find(key)) return cached;
  const Segment& segment = plan_.segments[index];
  auto prepared = std::make_shared<Prepared>();
  prepared->key = key;
  prepared->slots = previous ? previous->slots : plan_.sizes.initialSlots();
  if (previous) prepared->launches = previous->launches;
  prepared->launches.resize(kernels_.size());
  for (size_t i = 0; i < key.symbols.size(); ++i)
    prepared->slots[segment.symbols[i]] = key.symbols[i];
  infer(segment, *prepared);
  init(segment, *prepared);
  prepared->cellOffsets = layOutCells(plan_, prepared->slots);
#ifdef GK_WITH_CUDA
  if (replayDevice_) prepared->replay = makeCudaReplay(plan_, *replayDevice_);
#endif
  return caches_[index].insert(key, std::move(prepared));
}

void Scheduler::infer(const Segment& segment, Prepared& prepared) const {
  plan_.sizes.run(prepared.slots, segment.codeBegin, segment.codeEnd);
  for (const Constraint& constraint : segment.constraints) {
    if (prepared.slots[constraint.left] == prepared.slots[constraint.right]) continue;
    const Requirement& requirement = *constraint.requirement;
    if (requirement.otherwise == Requirement::Otherwise::RunUnfused) {
      throw Unsupported(sourcesOf(requirement.left - requirement.right, plan_, prepared),
                        ", outside the range that the kernel of ", requirement.op, " assumes");
    }
    throw BadInput(requirement.op, ": the shapes ", shapeOf(constraint.leftShape, prepared),
                   " and ", shapeOf(constraint.rightShape, prepared), " do not fit together");
  }
}

// All kernels start to compile before the first is waited for.
void Scheduler::init(const Segment& segment, Prepared& prepared) const {
  std::shared_ptr<const Prepared> recent = caches_[0].mostRecent();
  if (recent && recent->key.threads != prepared.key.threads) recent = nullptr;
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
  } catch (const std::bad_alloc&) {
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

// Null before the first call.
std::shared_ptr<const Prepared> Scheduler::prepareRecentSizes() const {
  std::shared_ptr<const Prepared> recent, prepared;
  int segments = 0;
  for (; segments < std::ssize(caches_) && caches_[segments].mostRecent(); ++segments)
    recent = caches_[segments].mostRecent();
  for (int index = 0; index < segments; ++index) {
    ScheduleKey key{threads(), recent->key.symbols};
    key.symbols.resize(plan_.segments[index].symbols.size());
    prepared = prepare(index, key, prepared.get());
  }
  return prepared;
}

Description Scheduler::describe(Stopwatch& stopwatch) const {
  const std::shared_ptr<const Prepared> prepared = prepareRecentSizes();
  return gk::describe(plan_, [&](const Step& step, StepDescription& box) {
    box.timing = stopwatch.timingOf(step);
    box.bytesMoved = box.timing.bytes;
    if (step.kind != Step::Kind::Kernel || !prepared || !prepared->launches[step.kernel]) return;
    box.schedule = prepared->launches[step.kernel]->schedule();
    box.source = prepared->launches[step.kernel]->source();
    const std::vector<Geometry> geometries = geometriesOf(step.kernel, *prepared);
    box.bytesMoved = bytesMovedBy(*plan_.kernels[step.kernel].kernel, geometries);
    box.flops = flopsOf(*plan_.kernels[step.kernel].kernel, geometries);
  });
}

}  // namespace gk
