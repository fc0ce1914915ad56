#include "operators/registry.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/PythonFallbackKernel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <map>

#include "operators/gradients.h"
#include "options/flags.h"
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

std::shared_ptr<OperatorLease> OperatorLease::acquire(const std::string& stem,
                                                      const std::string& transcription,
                                                      const Options& options, bool mayRecompute) {
  struct Entry {
    std::shared_ptr<const Region> region;
    std::weak_ptr<OperatorLease> lease;
  };
  static std::mutex mutex;
  static std::map<std::string, Entry> operators;

  const size_t hash = std::hash<std::string>{}(str(transcription, toText(options), mayRecompute));
  const std::string name = str(stem, '_', std::hex, hash);
  const std::lock_guard lock(mutex);
  Entry& entry = operators[name];
  if (!entry.region) {
    entry.region = std::make_shared<const Region>(transcription, options);
    defineOperator(
        name + "(Tensor[] tensors, SymInt[] integers) -> Tensor[]",
        [invocation = Invocation{entry.region, mayRecompute}](auto) { return invocation; });
  }
  std::shared_ptr<OperatorLease> lease = entry.lease.lock();
  if (!lease) entry.lease = lease = std::make_shared<OperatorLease>(name, entry.region);
  return lease;
}

}  // namespace gk
