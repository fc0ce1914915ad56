#include "operators/registry.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/PythonFallbackKernel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>

#include "operators/gradients.h"
#include "options/flags.h"
#include "passes/op_names.h"
#include "support/text.h"

namespace gk {
namespace {

using c10::DispatchKey;
using c10::IValue;

// The arguments of one call, which are at the top of the dispatcher's stack.
struct Arguments {
  static constexpr size_t kUsualInputs = 16;

  Stack inputs() const {
    Stack joined;
    joined.reserve(kUsualInputs);
    for (const IValue& argument : all) {
      if (!argument.isList()) continue;
      joined.insert(joined.end(), argument.toListRef().begin(), argument.toListRef().end());
    }
    return joined;
  }

  const c10::OperatorHandle& op;
  c10::DispatchKeySet keys;
  c10::ArrayRef<IValue> all;
};

using Resolver = std::function<Invocation(c10::ArrayRef<IValue>)>;
using Implementation = IValue (*)(const Resolver&, const Arguments&);

class RegionKernel final : public c10::OperatorKernel {
 public:
  RegionKernel(Resolver resolve, Implementation implementation)
      : resolve_(std::move(resolve)), implementation_(implementation) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
    const size_t count = op.schema().arguments().size();
    IValue result = implementation_(resolve_, {op, keys, torch::jit::last(*stack, count)});
    torch::jit::drop(*stack, count);
    stack->push_back(std::move(result));
  }

 private:
  Resolver resolve_;
  Implementation implementation_;
};

IValue tensorList(Stack outputs) {
  c10::List<at::Tensor> list;
  list.reserve(outputs.size());
  for (IValue& output : outputs) list.push_back(std::move(output).toTensor());
  return list;
}

IValue runFused(const Resolver& resolve, const Arguments& call) {
  return tensorList(resolve(call.all).region->run(call.inputs()));
}

IValue runOpByOp(const Resolver& resolve, const Arguments& call) {
  return tensorList(resolve(call.all).region->graph().run(call.inputs()));
}

IValue redispatch(const Arguments& call, c10::DispatchKeySet remaining) {
  Stack stack = call.all.vec();
  call.op.redispatchBoxed(call.keys & remaining, &stack);
  return std::move(stack[0]);
}

IValue runBelowAutograd(const Arguments& call) {
  const at::AutoDispatchBelowADInplaceOrView belowAutograd;
  return redispatch(call, c10::after_ADInplaceOrView_keyset);
}

template <typename Test>
bool anyTensor(const Stack& inputs, Test passes) {
  return std::ranges::any_of(inputs, [&](const IValue& input) {
    return input.isTensor() && input.toTensor().defined() && std::invoke(passes, input.toTensor());
  });
}

IValue runWithAutograd(const Resolver& resolve, const Arguments& call) {
  Stack inputs = call.inputs();
  if (anyTensor(inputs, [](const at::Tensor& x) { return x._fw_grad(0).defined(); })) {
    return runOpByOp(resolve, call);
  }
  if (!c10::GradMode::is_enabled() || !anyTensor(inputs, &at::Tensor::requires_grad)) {
    return runBelowAutograd(call);
  }
  const Invocation invocation = resolve(call.all);
  const auto& derivations = invocation.region->derivations();
  // Autograd refuses to save an inference tensor.
  if (!invocation.mayRecompute || !derivations || anyTensor(inputs, &at::Tensor::is_inference)) {
    return runOpByOp(resolve, call);
  }
  invocation.region->graph().checkInputCount(inputs);
  std::vector<at::Tensor> outputs = runBelowAutograd(call).toTensorVector();
  recordGradients(*derivations, std::move(inputs), outputs);
  return outputs;
}

// Fake and functional tensors are subclasses too, but tracing is to keep the operator whole.
bool isTracing() {
  using Key = c10::impl::TorchDispatchModeKey;
  return std::ranges::any_of(std::array{Key::FAKE, Key::PROXY, Key::FUNCTIONAL}, [](Key key) {
    return c10::impl::TorchDispatchModeTLS::get_mode(key).has_value();
  });
}

// The first stop of a call that Python may intercept. A subclass has rules for ATen's ops alone.
IValue runWithPython(const Resolver& resolve, const Arguments& call) {
  const auto isSubclass = [](const at::Tensor& x) { return x.key_set().has(DispatchKey::Python); };
  if (!resolve(call.all).showsToModes || (!isTracing() && anyTensor(call.inputs(), isSubclass))) {
    return runOpByOp(resolve, call);
  }
  // As PyTorch's own kernel for this key does.
  const at::impl::MaybeSetTLSOnEntryGuard entry;
  return redispatch(call, {c10::DispatchKeySet::FULL_AFTER, DispatchKey::PythonTLSSnapshot});
}

// Autocast, function transforms and nested tensors treat each op in their own way, so they see the
// region op by op.
constexpr std::pair<DispatchKey, Implementation> kKernels[] = {
    {DispatchKey::CPU, runFused},
    {DispatchKey::CUDA, runFused},
    {DispatchKey::Meta, runOpByOp},
    {DispatchKey::CompositeExplicitAutograd, runOpByOp},
    {DispatchKey::Autograd, runWithAutograd},
    {DispatchKey::PythonTLSSnapshot, runWithPython},
    {DispatchKey::NestedTensorCPU, runOpByOp},
    {DispatchKey::NestedTensorCUDA, runOpByOp},
    {DispatchKey::AutogradNestedTensor, runOpByOp},
    {DispatchKey::AutocastCPU, runOpByOp},
    {DispatchKey::AutocastCUDA, runOpByOp},
    {DispatchKey::FuncTorchDynamicLayerFrontMode, runOpByOp},
};

std::string suffixFor(std::string_view definition) {
  return str('_', std::hex, std::hash<std::string_view>{}(definition));
}

// The operator of one region. It may be named before the region is known.
class NamedOperator {
 public:
  static NamedOperator& of(const std::string& name) {
    static std::mutex mutex;
    static auto& operators = *new std::map<std::string, NamedOperator>;
    const std::lock_guard lock(mutex);
    return operators.try_emplace(name, name).first->second;
  }

  explicit NamedOperator(std::string name) : name_(std::move(name)) {
    defineOperator(
        name_ + R"((Tensor[] tensors, SymInt[] integers, str definition="") -> Tensor[])",
        [this](c10::ArrayRef<IValue> arguments) {
          if (!isDefined_) define(arguments.back().toStringRef());
          return invocation_;
        });
  }

  std::shared_ptr<OperatorLease> lease(const std::string& definition) {
    define(definition);
    const std::lock_guard lock(mutex_);
    std::shared_ptr<OperatorLease> lease = lease_.lock();
    if (!lease)
      lease_ = lease = std::make_shared<OperatorLease>(name_, definition, invocation_.region);
    return lease;
  }

 private:
  // A definition's last line has the flags, and then a digit for whether it may recompute.
  void define(std::string_view definition) {
    const std::lock_guard lock(mutex_);
    if (isDefined_) return;
    TORCH_CHECK(
        definition.find('\n') != std::string::npos && name_.ends_with(suffixFor(definition)),
        "gk::", name_, " is not defined in this process, and the call does not define it. ",
        "Run the torch_gk.fuse call that made it first");
    const size_t lastLine = definition.rfind('\n') + 1;
    const std::string_view flags = definition.substr(lastLine, definition.size() - lastLine - 1);
    invocation_ = {std::make_shared<const Region>(definition.substr(0, lastLine),
                                                  parseOptions(splitFlags(flags), resolveOpName)),
                   definition.ends_with('1')};
    isDefined_ = true;
  }

  const std::string name_;
  std::mutex mutex_;
  std::atomic<bool> isDefined_ = false;
  Invocation invocation_{};
  std::weak_ptr<OperatorLease> lease_;
};

}  // namespace

void defineOperator(const std::string& schema, Resolver resolve) {
  // Never destroyed, since operators may be called while the process exits.
  static auto* library = new torch::Library(torch::Library::FRAGMENT, "gk", {}, __FILE__, __LINE__);
  library->def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  const std::string name = schema.substr(0, schema.find('('));
  for (const auto& [key, implementation] : kKernels) {
    auto kernel = std::make_unique<RegionKernel>(resolve, implementation);
    library->impl(
        name.c_str(),
        torch::dispatch(key, torch::CppFunction::makeFromBoxedFunctor(std::move(kernel))));
  }
}

void declareOperator(const std::string& name) { NamedOperator::of(name); }

std::shared_ptr<OperatorLease> OperatorLease::acquire(const std::string& stem,
                                                      const std::string& transcription,
                                                      const Options& options, bool mayRecompute) {
  const std::string definition = str(transcription, toText(options), mayRecompute);
  return NamedOperator::of(stem + suffixFor(definition)).lease(definition);
}

}  // namespace gk
