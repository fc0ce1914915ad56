// Gives each of ATen's CUDA ops a kernel that works on the host, on the same memory.
//
// The results' shapes are needed at once. So an op lets its own stream catch up and computes, and
// only its writes wait in the queue. Under capture, meta kernels give the shapes and all is queued.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <iostream>
#include <set>
#include <span>

#include "emulator/streams.h"
#include "stand_in/host_kernels.h"

namespace gk::stand_in {
namespace {

using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;
using c10::Stack;

// Keeps the calling thread's modes, autograd and profiler out of what stands for a kernel.
struct DeviceScope {
  c10::InferenceMode inference;
  c10::impl::ForceDispatchKeyGuard keys{c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
                                        c10::default_excluded_set | c10::autograd_dispatch_keyset};
  at::DisableRecordFunctionGuard unprofiled;
};

template <typename Function>
IValue mapTensors(const IValue& value, const Function& function) {
  if (value.isTensor()) return value.toTensor().defined() ? function(value.toTensor()) : value;
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const IValue& element : value.toListRef()) list.push_back(mapTensors(element, function));
  return list;
}

std::vector<Tensor> tensorsIn(c10::ArrayRef<IValue> values) {
  std::vector<Tensor> tensors;
  for (const IValue& value : values)
    mapTensors(value, [&](const Tensor& tensor) { return IValue(tensors.emplace_back(tensor)); });
  return tensors;
}

// Like a kernel's pointer, it does not keep the memory alive.
Tensor onHost(const Tensor& x) {
  if (!x.is_cuda()) return x;
  if (x.numel() == 0) return at::empty_strided(x.sizes(), x.strides(), x.dtype());
  Tensor alias = at::from_blob(const_cast<void*>(x.const_data_ptr()), x.sizes(), x.strides(),
                               at::device(at::kCPU).dtype(x.dtype()));
  alias._set_conj(x.is_conj());
  alias._set_neg(x.is_neg());
  return alias;
}

Tensor emptyLike(const Tensor& x, c10::Device device) {
  return at::empty_strided(x.sizes(), x.strides(), x.options().device(device));
}

// Where a tensor's elements lie, from the first to the last.
std::span<char> bytesOf(const Tensor& x) {
  const size_t count = at::detail::computeStorageNbytes(x.sizes(), x.strides(), x.element_size());
  return {static_cast<char*>(const_cast<void*>(x.const_data_ptr())), count};
}

// Draws from the CPU's generator, seeded by the Philox state that CUDA's kernel would get.
HostKernel seeded(HostKernel kernel, at::Generator generator) {
  const std::lock_guard lock(generator.mutex());
  const at::PhiloxCudaState philox = generator.get<at::CUDAGeneratorImpl>()->philox_cuda_state(4);
  return [=, kernel = std::move(kernel)](Stack& stack) {
    const uint64_t seed = philox.captured_ ? *philox.seed_.ptr : philox.seed_.val;
    const uint64_t offset =
        philox.captured_ ? *philox.offset_.ptr + philox.offset_intragraph_ : philox.offset_.val;
    at::Generator host = at::detail::getDefaultCPUGenerator();
    const auto restore =
        c10::make_scope_exit([&, state = host.get_state()] { host.set_state(state); });
    host.set_current_seed(c10::twang_mix64(c10::twang_mix64(seed) + offset));
    kernel(stack);
  };
}

class Call {
 public:
  Call(const OperatorHandle& op, Stack arguments)
      : op_(op),
        arguments_(std::move(arguments)),
        device_(deviceOf(arguments_)),
        guard_(device_),
        stream_(c10::cuda::getCurrentCUDAStream()),
        kernel_(hostKernelFor(op, arguments_)) {
    if (!op.hasTag(at::Tag::nondeterministic_seeded)) return;
    const auto own = std::ranges::find_if(arguments_, &IValue::isGenerator);
    kernel_ =
        seeded(kernel_, own != arguments_.end() ? own->toGenerator()
                                                : at::cuda::detail::getDefaultCUDAGenerator());
  }

  Stack run() {
    if (op_.schema().name() == "aten::copy_" && !arguments_[2].toBool() &&
        std::ranges::any_of(tensorsIn(arguments_), &Tensor::is_cpu)) {
      stream_.synchronize();
    }
    const bool captures =
        c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
    return captures ? capture() : compute();
  }

 private:
  static c10::Device deviceOf(const Stack& arguments) {
    for (const Tensor& tensor : tensorsIn(arguments)) {
      if (tensor.is_cuda()) return tensor.device();
    }
    const auto named = std::ranges::find_if(arguments, &IValue::isDevice);
    return named == arguments.end() ? c10::kCUDA : named->toDevice();
  }

  Stack compute() {
    for (const Tensor& tensor : tensorsIn(arguments_)) {
      if (tensor.is_cuda())
        check(emulator::catchUp(c10::cuda::getCurrentCUDAStream(tensor.get_device())));
    }
    std::vector<std::pair<std::span<char>, std::vector<char>>> writes;
    for (const Tensor& tensor : writtenOf(arguments_)) {
      const std::span<char> bytes = tensor.is_cuda() ? bytesOf(tensor) : std::span<char>();
      writes.emplace_back(bytes, std::vector(bytes.begin(), bytes.end()));
    }
    Stack given, results;
    {
      const DeviceScope scope;
      results = given = moved(onHost, c10::kCPU);
      kernel_(results);
    }
    // What it wrote is taken back, until the stream gets there.
    for (auto& [place, bytes] : writes) std::ranges::swap_ranges(place, bytes);
    enqueue([writes = std::move(writes)] {
      for (const auto& [place, bytes] : writes) std::ranges::copy(bytes, place.begin());
    });
    for (const auto& [out, value] : resizeOuts(given)) store(out, value);
    Stack outputs = outputsLike(results, false);
    for (const auto& [output, value] : newTensors(outputs, results)) store(output, value);
    return outputs;
  }

  Stack capture() {
    Stack given = moved([](const Tensor& x) { return x.is_cuda() ? emptyLike(x, c10::kMeta) : x; },
                        c10::kMeta);
    Stack predicted = given;
    op_.callBoxed(predicted);
    resizeOuts(given);
    Stack outputs = outputsLike(predicted, true);
    std::vector<Tensor> homes;
    for (const auto& [output, value] : newTensors(outputs, predicted)) homes.push_back(output);

    const DeviceScope scope;
    std::ranges::transform(homes, homes.begin(), onHost);
    const auto byValue = [](const Tensor& x) {
      return x.is_cuda() || x.unsafeGetTensorImpl()->is_wrapped_number() ? onHost(x) : x.clone();
    };
    enqueue([homes, kernel = kernel_, arguments = moved(byValue, c10::kCPU), op = op_] {
      Stack results = arguments;
      kernel(results);
      auto home = homes.begin();
      for (size_t i = 0; i < results.size(); ++i) {
        if (op.schema().returns()[i].alias_info() != nullptr) continue;
        for (const Tensor& value : tensorsIn(results[i])) (home++)->copy_(value);
      }
    });
    return outputs;
  }

  template <typename Function>
  Stack moved(const Function& move, c10::Device device) const {
    Stack stack;
    for (const IValue& value : arguments_) {
      stack.push_back(value.isDevice()      ? IValue(device)
                      : value.isGenerator() ? IValue()
                                            : mapTensors(value, move));
    }
    return stack;
  }

  std::vector<Tensor> writtenOf(const Stack& arguments) const {
    Stack written;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const c10::AliasInfo* alias = op_.schema().arguments()[i].alias_info();
      if (alias != nullptr && alias->isWrite()) written.push_back(arguments[i]);
    }
    return tensorsIn(written);
  }

  using Pairs = std::vector<std::pair<Tensor, Tensor>>;

  // Gives each empty `out` argument the shape that the kernel gave its twin in `given`.
  Pairs resizeOuts(const Stack& given) const {
    Pairs resized;
    const std::vector<Tensor> outs = writtenOf(arguments_), twins = writtenOf(given);
    for (size_t i = 0; i < outs.size(); ++i) {
      if (outs[i].sizes() == twins[i].sizes()) continue;
      outs[i].resize_(twins[i].sizes()).as_strided_(twins[i].sizes(), twins[i].strides());
      resized.emplace_back(outs[i], twins[i]);
    }
    return resized;
  }

  Stack outputsLike(const Stack& results, bool captures) const {
    const auto& formals = op_.schema().arguments();
    Stack outputs;
    for (size_t i = 0; i < results.size(); ++i) {
      if (const c10::AliasInfo* alias = op_.schema().returns()[i].alias_info()) {
        const auto same = std::ranges::find_if(formals, [&](const c10::Argument& formal) {
          return formal.alias_info() != nullptr && *formal.alias_info() == *alias;
        });
        outputs.push_back(arguments_[same - formals.begin()]);
      } else {
        const c10::Device device = !captures && returnsOnHost(op_, i) ? c10::kCPU : device_;
        outputs.push_back(
            mapTensors(results[i], [&](const Tensor& x) { return emptyLike(x, device); }));
      }
    }
    return outputs;
  }

  // Each output that is no argument, with its twin among `results`.
  Pairs newTensors(const Stack& outputs, const Stack& results) const {
    Pairs pairs;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (op_.schema().returns()[i].alias_info() != nullptr) continue;
      const std::vector<Tensor> ours = tensorsIn(outputs[i]), theirs = tensorsIn(results[i]);
      for (size_t j = 0; j < ours.size(); ++j) pairs.emplace_back(ours[j], theirs[j]);
    }
    return pairs;
  }

  void store(const Tensor& output, const Tensor& value) const {
    const DeviceScope scope;
    if (output.is_cpu()) {
      output.data().copy_(value);
    } else {
      enqueue([home = onHost(output), value] { home.copy_(value); });
    }
  }

  template <typename Function>
  void enqueue(Function function) const {
    check(emulator::enqueue(stream_, [function = std::move(function)] {
      try {
        const DeviceScope scope;
        function();
        return CUDA_SUCCESS;
      } catch (const c10::Error& error) {
        std::cerr << error.what_without_backtrace() << '\n';
        return CUDA_ERROR_ASSERT;
      }
    }));
  }

  static void check(CUresult result) {
    TORCH_CHECK(result == CUDA_SUCCESS,
                "CUDA error: ", cudaGetErrorString(static_cast<cudaError_t>(result)));
  }

  const OperatorHandle& op_;
  const Stack arguments_;
  const c10::Device device_;
  const c10::cuda::CUDAGuard guard_;
  const c10::cuda::CUDAStream stream_;
  HostKernel kernel_;
};

void runOnHost(const OperatorHandle& op, Stack* stack) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const Stack outputs = Call(op, torch::jit::pop(*stack, op.schema().arguments().size())).run();
  stack->insert(stack->end(), outputs.begin(), outputs.end());
}

bool launchesKernels(const OperatorHandle& op) {
  // These reach CUDA's kernels without the dispatcher, or choose among its libraries.
  static const std::set<std::string> kHidden{"aten::copy_", "aten::convolution",
                                             "aten::convolution_backward", "aten::ldexp.Tensor"};
  static const std::set<std::string> kMemoryOnly{
      "aten::empty",       "aten::empty_strided",       "aten::resize_",
      "aten::set_",        "aten::is_set_to",           "aten::record_stream",
      "aten::is_pinned",   "aten::_local_scalar_dense", "aten::_efficientzerotensor",
      "aten::_pin_memory", "aten::_fused_sdp_choice"};
  const c10::FunctionSchema& schema = op.schema();
  if (kHidden.contains(toString(op.operator_name()))) return true;
  const bool isView = std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  return schema.name().starts_with("aten::") && !isView && !kMemoryOnly.contains(schema.name()) &&
         op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
}

struct Silence final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

}  // namespace

extern "C" void gkReplaceCudaKernels() {
  // The dispatcher warns of each kernel that is replaced.
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  static auto* const registrations = new std::vector<c10::RegistrationHandleRAII>;
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<OperatorHandle> op = dispatcher.findSchema(name);
    if (!op || !launchesKernels(*op)) continue;
    registrations->push_back(dispatcher.registerImpl(
        name, c10::DispatchKey::CUDA, c10::KernelFunction::makeFromBoxedFunction<runOnHost>(),
        std::nullopt, nullptr, "the CUDA stand-in"));
  }
}

}  // namespace gk::stand_in
