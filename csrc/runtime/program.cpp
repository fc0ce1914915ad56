#include "runtime/program.h"

#include <ATen/Context.h>
#include <ATen/core/ivalue.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/TypeCast.h>

#include <algorithm>
#include <atomic>

#include "aten/facts.h"
#include "fusion/fuse.h"
#include "ir/text.h"
#include "passes/eager_strides.h"
#include "passes/pipeline.h"
#include "plan/describe.h"
#include "runtime/allocator.h"
#include "runtime/executor.h"
#include "runtime/frozen_weights.h"
#include "runtime/interpreter.h"
#include "runtime/libraries.h"
#include "support/error.h"
#include "support/fork_safe_mutex.h"

namespace gk {
namespace {

EagerRules currentEagerRules() {
  constexpr double kJustOverATie = 1 + 0x1p-11 + 0x1p-30;
  return {.defaultFloat = dtypeFromAten(static_cast<int>(c10::get_default_dtype_as_scalartype())),
          .roundsDoublesOnce = c10::convert<c10::Half>(kJustOverATie) > 1,
          .fillsEmpty = at::globalContext().deterministicAlgorithms() &&
                        at::globalContext().deterministicFillUninitializedMemory(),
          .isDeterministic = at::globalContext().deterministicAlgorithms()};
}

Plan compile(Graph graph, const Options& options, Preparation& preparation) {
  const PassManager layout{"layout", {{"eager_strides", correctTracedStrides}}};
  const Libraries libraries = installedLibraries();
  GraphOptimizer optimizer =
      makeOptimizer(options, {layout, makeLibraryStage(options, libraries, preparation)},
                    currentEagerRules(), libraries.strengths);
  optimizer.add({"fusion", {{"fuse", [&](Graph& g) { return fuse(g, options); }}}});
  optimizer.run(graph);
  Plan plan = makePlan(std::move(graph), options);
  if (Dump& dump = optimizer.dump(); dump.enabled()) {
    dump.write("plan", toText(plan));
    dump.write("kernels", join(plan.kernels, "\n", [](const PlannedKernel& planned) {
                 return toText(*planned.kernel);
               }));
  }
  return plan;
}

bool hasHostTensors(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return node->type.isTensor() && node->type.device.kind == Device::Kind::Cpu;
  });
}

// Tracing takes a size that depends on data not to be 1, which shows only once steps have run.
// Those can be run again unless one has an effect.
bool mayRunAgain(const Graph& graph) {
  bool definesSizes = false;
  for (const Node* node : graph.nodes()) {
    if (node->effect() == Effect::None) continue;
    const std::string& target = node->call->target;
    if (node->effect() == Effect::Ordered || !definesOrChecksSize(target)) return false;
    definesSizes = true;
  }
  return definesSizes;
}

[[noreturn]] void raiseOutOfMemory() {
  C10_THROW_ERROR(OutOfMemoryError, "torch_gk cannot allocate memory");
}

// A transcription, compiled under some assumptions about its frozen inputs.
struct Variant {
  Variant(const Graph& transcription, const Options& options, Preparation&& preparation)
      : executor(compile(transcription.clone(), options, preparation), options) {
    if (!preparation.sources.empty())
      frozen.emplace(transcription, std::move(preparation), options);
  }

  Misfit appendPrepared(Stack& stack) const {
    return frozen ? frozen->appendPrepared(stack) : Misfit();
  }

  Executor executor;
  std::optional<FrozenWeights> frozen;
};

}  // namespace

class Program::State {
 public:
  State(Graph transcription, const Options& options)
      : transcription_(std::move(transcription)),
        options_(options),
        mayRunAgain_(mayRunAgain(transcription_)) {
    if (options.memoryPool && hasHostTensors(transcription_)) lease_.emplace();
    try {
      current_ = &general_.emplace(transcription_, options, Preparation());
      if (isPassEnabled(options, "library", "narrow_integers", options.optLevel >= 2))
        narrowable_ = findNarrowable(transcription_);
      hasSeenWeights_ = narrowable_.empty();
    } catch (const std::bad_alloc&) {
      raiseOutOfMemory();
    } catch (const std::exception& error) {
      if (options.strict) throw;
      giveUp(error);
    }
  }

  void run(Stack& stack, InterruptCheck checkInterrupt) {
    if (!failed_ && tryFused(stack, checkInterrupt)) return;
    ++unfusedRuns;
    runUnfused(stack, checkInterrupt);
  }

  void runUnfused(Stack& stack, InterruptCheck checkInterrupt) {
    const AllocationScope pooled(lease());
    const c10::NoGradGuard noGrad;
    // The transcription already holds autocast's casts.
    const c10::impl::ExcludeDispatchKeyGuard noAutocast(c10::autocast_dispatch_keyset);
    stack = unfused().run(std::move(stack), {}, checkInterrupt);
  }

  Description describe() {
    if (!failed_ && !lastCallMisfitted_) return current_.load()->executor.describe();
    return describeUnfused(transcription_, unfusedReason());
  }

  std::string unfusedReason() {
    const std::lock_guard lock(mutex_);
    return unfusedReason_.empty() && subprograms() ? subprograms()->unfusedReason()
                                                   : unfusedReason_;
  }

  const Subprograms* subprograms() const {
    return failed_ ? nullptr : &current_.load()->executor.subprograms();
  }

  std::atomic<int64_t> unfusedRuns = 0;

 private:
  bool tryFused(Stack& stack, InterruptCheck checkInterrupt) {
    const AllocationScope pooled(lease());
    const size_t inputs = stack.size();
    if (!hasSeenWeights_) narrowFor(stack);
    const Variant* variant = current_;
    Misfit misfit = variant->appendPrepared(stack);
    if (misfit && variant != &*general_)
      misfit = (current_ = variant = &*general_)->appendPrepared(stack);
    const size_t given = stack.size();
    Stack kept = mayRunAgain_ ? stack : Stack();
    try {
      if (!misfit) misfit = variant->executor.run(stack, checkInterrupt);
      if (!misfit) {
        if (lastCallMisfitted_) lastCallMisfitted_ = false;
        return true;
      }
      noteMisfit(std::move(*misfit));
    } catch (const UntracedShape& error) {
      TORCH_CHECK(mayRunAgain_, error.what());
      stack = std::move(kept);
      noteMisfit(error.what());
    } catch (const InternalError& error) {
      if (options_.strict) throw;
      giveUp(error);
      // Steps that have run cannot be taken back.
      if (stack.size() != given) throw;
    }
    stack.resize(inputs);
    return false;
  }

  void narrowFor(const Stack& inputs) {
    if (hasSeenWeights_.exchange(true)) return;
    Preparation preparation{.assumptions = observeRanges(inputs, narrowable_)};
    if (preparation.assumptions.empty()) return;
    try {
      current_ = &narrowed_.emplace(transcription_, options_, std::move(preparation));
    } catch (const InternalError& error) {
      if (options_.strict) throw;
      TORCH_WARN("torch_gk leaves integer weights as they are because ", error.what());
    }
  }

  void noteMisfit(std::string misfit) {
    TORCH_CHECK(!options_.strict, "torch_gk is strict, and this call would run unfused: ", misfit);
    const std::lock_guard lock(mutex_);
    if (!failed_) unfusedReason_ = std::move(misfit);
    lastCallMisfitted_ = true;
  }

  void giveUp(const std::exception& error) {
    const std::string reason = str("the compiler failed: ", error.what());
    std::unique_lock lock(mutex_);
    if (failed_.exchange(true)) return;
    unfusedReason_ = reason;
    lock.unlock();
    TORCH_WARN("torch_gk runs a graph through ATen because ", reason);
  }

  const Interpreter& unfused() {
    const std::lock_guard lock(mutex_);
    if (!unfused_) unfused_.emplace(transcription_.clone(), Autograd::Skipped);
    return *unfused_;
  }

  PoolLease* lease() { return lease_ ? &*lease_ : nullptr; }

  // It comes first so as to end last, when the others have released their memory.
  std::optional<PoolLease> lease_;
  const Graph transcription_;
  const Options options_;
  const bool mayRunAgain_;
  // The narrowed one serves from the first call until some weight no longer fits it.
  std::optional<Variant> general_, narrowed_;
  std::atomic<const Variant*> current_ = nullptr;
  std::vector<int> narrowable_;
  std::atomic<bool> hasSeenWeights_ = true;
  std::optional<Interpreter> unfused_;
  ForkSafeMutex mutex_;
  std::atomic<bool> failed_ = false, lastCallMisfitted_ = false;
  std::string unfusedReason_;
};

Program::Program(std::string_view transcription, const Options& options)
    : Program(parseGraph(transcription), options) {}

Program::Program(Graph transcription, const Options& options)
    : state_(std::make_unique<State>(std::move(transcription), options)) {}

Program::~Program() = default;

void Program::run(Stack& stack, InterruptCheck checkInterrupt) const {
  try {
    state_->run(stack, checkInterrupt);
  } catch (const BadInput& error) {
    TORCH_CHECK(false, error.what());
  } catch (const std::bad_alloc&) {
    raiseOutOfMemory();
  }
}

void Program::runUnfused(Stack& stack, InterruptCheck checkInterrupt) const {
  state_->runUnfused(stack, checkInterrupt);
}

int64_t Program::unfusedRuns() const {
  const Subprograms* subprograms = state_->subprograms();
  return state_->unfusedRuns + (subprograms ? subprograms->unfusedRuns() : 0);
}

std::string Program::unfusedReason() const { return state_->unfusedReason(); }

Description Program::describe() const { return state_->describe(); }

}  // namespace gk
