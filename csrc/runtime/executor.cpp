#include "runtime/executor.h"

#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <utility>

#include "ir/text.h"
#include "runtime/bound_call.h"
#include "runtime/tensors.h"
#include "support/error.h"

namespace gk {
namespace {

using c10::IValue;

// Raises what eager raises for the same mistake.
void raise(Fault fault, const std::string& kernel) {
  const auto where = [&] { return str(" (in ", kernel, ')'); };
  TORCH_CHECK_INDEX(fault != Fault::Index, "index out of range in self", where());
  TORCH_CHECK_INDEX(fault != Fault::Target, "Target is out of bounds", where());
  TORCH_CHECK(fault != Fault::GatherIndex, "index is out of bounds", where());
  TORCH_CHECK(fault != Fault::ZeroDivision, "ZeroDivisionError", where());
  TORCH_CHECK(false, "a value is outside the domain of its op", where());
}

// Nothing if the value is not of the kind and rank that the symbol is read from.
std::optional<int64_t> valueOf(const Binding& binding, const IValue& source) {
  if (binding.source == Binding::Source::Value) {
    return source.isInt() ? std::optional(source.toInt()) : std::nullopt;
  }
  if (!source.isTensor() || !isPlain(source.toTensor())) return {};
  const at::Tensor& tensor = source.toTensor();
  if (binding.dim >= tensor.dim()) return {};
  return (binding.source == Binding::Source::Size ? tensor.sizes() : tensor.strides())[binding.dim];
}

bool admits(const Symbol& symbol, int64_t value) {
  const bool aboveMin = symbol.range.min == -Range::kInfinity || value >= symbol.range.min;
  return aboveMin && value <= symbol.range.max && value % symbol.multipleOf == 0;
}

// Null if the value is of the type's kind and rank.
const char* mismatchOfKind(const Type& type, const IValue& value) {
  if (!type.isTensor()) return value.isInt() ? nullptr : "is no integer";
  if (!value.isTensor()) return "is no tensor";
  if (!isPlain(value.toTensor())) return "is no plain tensor";
  return value.toTensor().dim() == type.rank() ? nullptr : "has another rank";
}

std::string opOf(const Step& step) {
  const Node* call = step.node;
  while (call->op == Op::Item) call = call->input(0);
  return call->call ? call->call->target : call->name;
}

}  // namespace

// The state of one call.
class Executor::Frame {
 public:
  Frame(const Executor& executor, InterruptCheck checkInterrupt)
      : executor_(executor),
        plan_(executor.plan_),
        checkInterrupt_(checkInterrupt),
        key_{.threads = executor.scheduler_.threads()} {}

  // Binds the inputs' symbols, prepares the first segment and checks the inputs against it.
  Misfit accept(Stack& inputs) {
    const int count = static_cast<int>(inputs.size());
    for (int i = 0; i < count; ++i) {
      if (const char* cause = bindSymbols(plan_.steps[i], inputs[i]))
        return describeMisfit(plan_.graph, i, inputs[i], cause);
    }
    try {
      prepare(0);
    } catch (const Unsupported& error) {
      return error.what();
    }
    for (int i = 0; i < count; ++i) {
      if (const char* cause = acceptInput(plan_.steps[i].results[0], inputs[i]))
        return describeMisfit(plan_.graph, i, inputs[i], cause);
    }
    const auto overlap =
        plan_.assigned.empty() ? std::nullopt : findOverlap(inputs, plan_.assigned);
    if (!overlap) return {};
    return str(nameOfInput(plan_.graph, overlap->written), " is written, and overlaps ",
               nameOfInput(plan_.graph, overlap->other), " in memory");
  }

  void run(Stack& stack) {
    if (!prepared_->replay || isTimed_) return runSegments(stack);
    // The check may take the GIL, which a recording must not wait for.
    checkInterrupt_ = nullptr;
    prepared_->replay->run(stack, [&](Stack& inputs) { runSegments(inputs); });
  }

 private:
  void prepare(int segment) {
    prepared_ = executor_.scheduler_.prepare(segment, key_, prepared_.get());
    slots_ = prepared_->slots;
  }

  // This and the next return the cause of a misfit, or null.
  const char* bindSymbols(const Step& input, const IValue& value) {
    for (const Binding& binding : input.bindings) {
      const std::optional<int64_t> size = valueOf(binding, value);
      if (!size) return mismatchOfKind(*input.results[0].type, value);
      if (!admits(binding.symbol, *size)) return "is outside the range that was traced";
      key_.symbols.push_back(*size);
    }
    return nullptr;
  }

  const char* acceptInput(const Result& input, IValue& value) const {
    if (input.type->kind == Type::Kind::Opaque) return nullptr;
    if (const char* cause = mismatchOfKind(*input.type, value)) return cause;
    if (value.isInt()) return value.toInt() == slots_[input.scalar] ? nullptr : "has another value";
    const at::Tensor& tensor = value.toTensor();
    if (!hasSizes(tensor, input, slots_)) return "has other sizes";
    if (!hasDType(tensor, input)) return "has another dtype";
    // ATen takes a scalar on the host wherever it takes one on a device.
    if (!hasDevice(tensor, input) && (input.addressed || tensor.dim() > 0 || !tensor.is_cpu()))
      return "is on another device";
    if (!input.addressed || hasStrides(tensor, input, slots_)) return nullptr;
    if (input.mayBeWritten) return "is written, and has other strides";
    at::Tensor copy = relaidOut(tensor, input, slots_);
    if (!copy.defined()) return "has more distinct values than the traced strides can hold";
    value = std::move(copy);
    return nullptr;
  }

  void runSegments(Stack& stack) {
    // A capture that failed midway has left its values here.
    scratch_.clear();
    registers_.assign(plan_.registerCount, IValue());
    if (plan_.cellCount > 0)
      cells_ = c10::GetAllocator(c10::kCPU)->allocate(prepared_->cellOffsets.back());
    std::ranges::move(stack, registers_.begin());
    stack.clear();
    for (int index = 0; index < std::ssize(plan_.segments); ++index) {
      const Segment& segment = plan_.segments[index];
      if (index > 0) enter(index, plan_.steps[segment.firstSource]);
      for (int i = segment.firstStep; i < segment.endStep; ++i) {
        launch(i, stack);
        for (const Register dead : plan_.steps[i].releases) registers_[dead] = IValue();
      }
    }
  }

  // Goes on after a step whose result has sizes that depend on data.
  void enter(int segment, const Step& source) {
    for (const Binding& binding : source.bindings) {
      const std::optional<int64_t> value = valueOf(binding, registers_[source.results[0].target]);
      TORCH_CHECK(value, opOf(source), " did not return a ", str(*source.results[0].type));
      TORCH_CHECK(admits(binding.symbol, *value), "Runtime assertion failed: ", opOf(source),
                  " gave ", binding.symbol.name, " = ", *value, ", which the graph rules out");
      key_.symbols.push_back(*value);
    }
    prepare(segment);
    conform(source);
  }

  void launch(int index, Stack& outputs) {
    const Step& step = plan_.steps[index];
    switch (step.kind) {
      case Step::Kind::Input:
        return;
      case Step::Kind::Size:
        return set(step, slots_[step.results[0].scalar]);
      case Step::Kind::View:
        return set(step, viewOf(tensorIn(step.operands[0]), step.results[0], slots_));
      case Step::Kind::Item:
        return setExternal(step, elementsOf(registers_[step.operands[0]]).at(step.node->dims[0]));
      case Step::Kind::Call:
        allowInterrupt();
        return timed(step, [&] { call(step, *executor_.calls_[index]); });
      case Step::Kind::Kernel:
        allowInterrupt();
        return timed(step, [&] { launchKernel(step); });
      case Step::Kind::Return:
        for (const Register output : step.operands) outputs.push_back(registers_[output]);
    }
  }

  void timed(const Step& step, const auto& work) {
    isTimed_ ? executor_.stopwatch_.time(step, registers_, std::ref(work)) : work();
  }

  void allowInterrupt() {
    if (std::exchange(hasLaunched_, true) && checkInterrupt_) checkInterrupt_();
  }

  void call(const Step& step, const BoundCall& callee) {
    for (const Result& size : step.absorbed) registers_[size.target] = slots_[size.scalar];
    if (step.results[0].allocated) scratch_.emplace_back(allocate(step.results[0], slots_));
    setExternal(step, callee.run({registers_, step.operands, checkInterrupt_}, scratch_));
  }

  void launchKernel(const Step& step) {
    const std::string& label = executor_.labels_[step.kernel];
    RECORD_FUNCTION(label.c_str(), c10::ArrayRef<const IValue>{});
    const std::vector<Buffer>& declared = plan_.kernels[step.kernel].kernel->buffers;
    c10::SmallVector<void*, 16> buffers;
    for (const Register operand : step.operands) {
      if (const IValue& value = registers_[operand]; value.isInt()) {
        buffers.push_back(cell(value.toInt()));
        continue;
      }
      c10::TensorImpl& tensor = *tensorIn(operand).unsafeGetTensorImpl();
      // Asking to write would copy a lazily cloned tensor.
      buffers.push_back(declared[buffers.size()].written ? tensor.mutable_data()
                                                         : const_cast<void*>(tensor.data()));
    }
    for (const Result& result : step.results) {
      buffers.push_back(result.target == kNoRegister ? nullptr : makeRoomFor(result));
    }
    const Fault fault = prepared_->launches[step.kernel]->run(buffers);
    if (fault != Fault::None) raise(fault, label);
  }

  void* cell(int64_t number) const {
    return static_cast<char*>(cells_.get()) + prepared_->cellOffsets[number];
  }

  // The register of a result without a tensor holds the number of its cell.
  void* makeRoomFor(const Result& result) {
    if (result.cell != kNoCell) return cell((registers_[result.target] = result.cell).toInt());
    at::Tensor tensor;
    if (result.donor != kNoRegister) tensor = takeOver(tensorIn(result.donor), result, slots_);
    if (!tensor.defined()) tensor = allocate(result, slots_);
    void* address = tensor.unsafeGetTensorImpl()->mutable_data();
    registers_[result.target] = std::move(tensor);
    return address;
  }

  void set(const Step& step, IValue value) {
    registers_[step.results[0].target] = std::move(value);
  }

  void setExternal(const Step& step, IValue value) {
    set(step, std::move(value));
    if (step.results[0].checked && step.bindings.empty()) conform(step);
  }

  // A library may choose other strides, or even another dtype, than it was traced with.
  void conform(const Step& step) {
    const Result& result = step.results[0];
    IValue& value = registers_[result.target];
    if (!result.type->isTensor()) {
      TORCH_CHECK(value.isInt() && value.toInt() == slots_[result.scalar],
                  "Runtime assertion failed: ", opOf(step), " gave ", value, ", not ",
                  str(result.type->value), " = ", slots_[result.scalar]);
      return;
    }
    const bool isTensor = value.isTensor() && value.toTensor().defined();
    TORCH_CHECK(isTensor, opOf(step), " did not return a ", str(*result.type));
    const at::Tensor& tensor = value.toTensor();
    if (!hasSizes(tensor, result, slots_)) {
      throw UntracedShape(str(
          opOf(step), " returned the shape [", join(tensor.sizes()), "] where the graph needs [",
          join(result.sizes, ", ", [&](Slot slot) { return str(slots_[slot]); }), "]"));
    }
    if (!result.addressed || (isPlain(tensor) && hasDType(tensor, result) &&
                              hasDevice(tensor, result) && hasStrides(tensor, result, slots_))) {
      return;
    }
    at::Tensor copy = relaidOut(tensor, result, slots_);
    TORCH_CHECK(copy.defined(), opOf(step), " was traced as ", str(*result.type),
                ", whose strides overlap and cannot hold the values that it returned. Its fake ",
                "kernel must give the strides of the real one");
    value = std::move(copy);
  }

  const at::Tensor& tensorIn(Register r) const { return registers_[r].toTensor(); }

  const Executor& executor_;
  const Plan& plan_;
  InterruptCheck checkInterrupt_;
  const bool isTimed_ = Stopwatch::isRunning();
  bool hasLaunched_ = false;
  ScheduleKey key_;
  std::shared_ptr<const Prepared> prepared_;
  Slots slots_;
  Stack registers_, scratch_;
  c10::DataPtr cells_;
};

Executor::Executor(Plan plan, const Options& options)
    : plan_(std::move(plan)), scheduler_(plan_, options) {
  for (const Step& step : plan_.steps) {
    const bool isCall = step.kind == Step::Kind::Call;
    calls_.push_back(
        isCall ? subprograms_.bind(*step.node->call, step.results[0].allocated, options) : nullptr);
  }
  for (const PlannedKernel& kernel : plan_.kernels) labels_.push_back("gk::" + kernel.kernel->name);
}

Executor::~Executor() = default;

Misfit Executor::run(Stack& stack, InterruptCheck checkInterrupt) const {
  TORCH_CHECK(stack.size() == plan_.graph.inputs().size(), "the graph takes ",
              plan_.graph.inputs().size(), " inputs, not ", stack.size());
  const c10::NoGradGuard noGrad;
  // The transcription already holds autocast's casts.
  const c10::impl::ExcludeDispatchKeyGuard noAutocast(c10::autocast_dispatch_keyset);
  Frame frame(*this, checkInterrupt);
  Misfit misfit = frame.accept(stack);
  if (!misfit) frame.run(stack);
  return misfit;
}

}  // namespace gk
