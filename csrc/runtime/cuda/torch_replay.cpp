#include "runtime/cuda/torch_replay.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/equal.h>

#include <algorithm>
#include <mutex>
#include <thread>

#include "driver/background.h"
#include "driver/library.h"
#include "plan/plan.h"
#include "runtime/cuda/recordable.h"
#include "runtime/tensors.h"
#include "support/error.h"

namespace gk {
namespace cuda {
namespace {

using c10::IValue;
using Direct = std::function<void(Stack&)>;

// Costs in direct launches. A copy is a launch too, and keeps the device busy besides.
constexpr int64_t kReplayCost = 3;
constexpr int64_t kCopiedBytesPerLaunch = 2 << 20;
// After this many, the inputs are taken never to settle.
constexpr int kMostRecordings = 4;
// A recording holds the values of host tensors, so only scalars and seeds are worth comparing.
constexpr int64_t kMostHostElements = 2;

// A tensor's place within its memory.
struct Placement {
  Placement() = default;
  explicit Placement(const at::Tensor& tensor)
      : sizes(tensor.sizes()),
        strides(tensor.strides()),
        offset(tensor.storage_offset()),
        dtype(tensor.dtype()) {}

  bool isShapedLike(const at::Tensor& tensor) const {
    return tensor.dtype() == dtype && tensor.sizes() == sizes && tensor.strides() == strides;
  }

  at::Tensor within(const at::Tensor& base) const {
    at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
        c10::TensorImpl::VIEW, c10::Storage(base.storage()), base.key_set(), dtype);
    c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
    impl.set_sizes_and_strides(sizes, strides, base.storage_offset() + offset);
    if (!base.is_inference())
      impl.set_version_counter(base.unsafeGetTensorImpl()->version_counter());
    return view;
  }

  c10::DimVector sizes, strides;
  int64_t offset = 0;
  caffe2::TypeMeta dtype;
};

// From the first element to the last.
size_t spanOf(const at::Tensor& tensor) {
  int64_t last = 0;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    last += (tensor.size(dim) - 1) * tensor.stride(dim);
  return tensor.numel() == 0 ? 0 : (last + 1) * tensor.element_size();
}

bool holdsTensor(const IValue& value) { return value.isTensor() && value.toTensor().defined(); }

// What an input was last seen to be.
struct Input {
  // Anything but a tensor on the device.
  IValue value;
  bool onDevice = false;
  Placement placement;
  const void* address = nullptr;
  // It has moved, so the recording reads a copy at `address`.
  bool isCopiedIn = false;
};

// Memory of the pool that holds outputs.
struct Result {
  const void* address;
  size_t bytes;
  c10::Device device;
};

struct Output {
  enum class Kind : uint8_t { Constant, Input, ViewOfInput, ViewOfResult };
  Kind kind;
  size_t source = 0;
  Placement placement = {};
  IValue value = {};
};

class GraphReplay final : public Replay {
 public:
  GraphReplay(Recorder& recorder, int launches, std::vector<bool> written)
      : recorder_(recorder), launches_(launches), written_(std::move(written)) {}

  void run(Stack& stack, const Direct& direct) override {
    std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || recordingsLeft_ < 0 || recorder_.isCapturing()) return direct(stack);
    if (fits(stack) && (recording_ || isReadyToRecord())) {
      // No input may die within the turn. That can take the GIL, and others wait for the turn.
      Stack outputs;
      recorder_.takeTurn([&] {
        if (!recording_) tryToRecord(stack, direct);
        if (recording_) outputs = replay(stack);
      });
      return recording_ ? stack.swap(outputs) : direct(stack);
    }
    observe(stack);
    const Stack inputs = outputCost_ ? Stack() : stack;
    direct(stack);
    if (!outputCost_) weighOutputs(inputs, stack);
  }

 private:
  static int64_t costOfCopying(size_t bytes) {
    return 1 + static_cast<int64_t>(bytes) / kCopiedBytesPerLaunch;
  }

  bool isOnDevice(const IValue& value) const {
    return holdsTensor(value) && recorder_.isOnDevice(value.toTensor());
  }

  bool matches(const Input& input, const IValue& value) const {
    if (input.onDevice != isOnDevice(value)) return false;
    if (!holdsTensor(value))
      return value.isTensor() ? input.value.isTensor() && !holdsTensor(input.value)
                              : value.is(input.value);
    const at::Tensor& tensor = value.toTensor();
    if (!isPlain(tensor) || !input.placement.isShapedLike(tensor)) return false;
    if (input.onDevice) return input.isCopiedIn || tensor.const_data_ptr() == input.address;
    return holdsTensor(input.value) && at::equal(tensor, input.value.toTensor());
  }

  bool fits(const Stack& stack) const {
    return std::ranges::equal(inputs_, stack, [&](const Input& input, const IValue& value) {
      return matches(input, value);
    });
  }

  // Libraries set themselves up for each thread on its first call, which no capture allows. And a
  // recording would keep a kernel's generic code for good.
  bool isReadyToRecord() const {
    return outputCost_ && *outputCost_ + inputCost_ + kReplayCost < launches_ &&
           warmThread_ == std::this_thread::get_id() && isBackgroundIdle();
  }

  // Takes note of a call that runs directly.
  void observe(const Stack& stack) {
    warmThread_ = std::this_thread::get_id();
    if (recording_) --recordingsLeft_;
    recording_.reset();
    const bool first = inputs_.empty();
    inputs_.resize(stack.size());
    inputCost_ = 0;
    for (size_t i = 0; i < stack.size(); ++i) {
      Input seen{.onDevice = isOnDevice(stack[i])};
      if (!holdsTensor(stack[i])) {
        seen.value = stack[i];
      } else if (const at::Tensor& tensor = stack[i].toTensor(); isPlain(tensor)) {
        seen.placement = Placement(tensor);
        seen.address = tensor.const_data_ptr();
        seen.isCopiedIn = seen.onDevice && !written_[i] && !first &&
                          (inputs_[i].isCopiedIn || seen.address != inputs_[i].address);
        if (seen.isCopiedIn) inputCost_ += costOfCopying(spanOf(tensor));
        if (tensor.is_cpu() && !seen.onDevice && !written_[i] &&
            tensor.numel() <= kMostHostElements)
          seen.value = tensor.clone(at::MemoryFormat::Preserve);
      }
      inputs_[i] = std::move(seen);
    }
  }

  void weighOutputs(const Stack& inputs, const Stack& outputs) {
    const bool copyable = std::ranges::all_of(outputs, [](const IValue& value) {
      return holdsTensor(value) ? isPlain(value.toTensor()) : !value.isList() && !value.isTuple();
    });
    outputCost_ = launches_;
    if (copyable) {
      describeOutputs(inputs, outputs);
      outputCost_ = 0;
      for (const Result& result : results_) *outputCost_ += costOfCopying(result.bytes);
    }
    if (*outputCost_ + kReplayCost >= launches_) recordingsLeft_ = -1;
  }

  void describeOutputs(const Stack& inputs, const Stack& outputs) {
    outputs_.clear();
    results_.clear();
    for (const IValue& value : outputs) outputs_.push_back(describe(inputs, value));
  }

  Output describe(const Stack& inputs, const IValue& value) {
    if (!holdsTensor(value)) return {.kind = Output::Kind::Constant, .value = value};
    const at::Tensor& tensor = value.toTensor();
    Placement placement(tensor);
    for (const bool identical : {true, false}) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!holdsTensor(inputs[i])) continue;
        const at::Tensor& input = inputs[i].toTensor();
        if (identical ? !input.is_same(tensor) : !input.is_alias_of(tensor)) continue;
        placement.offset -= input.storage_offset();
        return {identical ? Output::Kind::Input : Output::Kind::ViewOfInput, i, placement};
      }
    }
    if (!isOnDevice(value)) return {.kind = Output::Kind::Constant, .value = tensor.clone()};
    const Result result{tensor.storage().data(), tensor.storage().nbytes(), tensor.device()};
    auto found = std::ranges::find(results_, result.address, &Result::address);
    if (found == results_.end()) found = results_.insert(found, result);
    return {Output::Kind::ViewOfResult, static_cast<size_t>(found - results_.begin()), placement};
  }

  // The pool may not fit beside the memory that direct runs use.
  void tryToRecord(const Stack& stack, const Direct& direct) {
    try {
      record(stack, direct);
    } catch (const std::exception& error) {
      recordingsLeft_ = -1;
      const auto* torchs = dynamic_cast<const c10::Error*>(&error);
      TORCH_WARN("torch_gk launches a graph's kernels one by one, as capturing them failed: ",
                 torchs != nullptr ? torchs->what_without_backtrace() : error.what());
    }
  }

  void record(const Stack& stack, const Direct& direct) {
    recording_ = recorder_.record([&] {
      // While they are held here, no kernel takes over their memory.
      Stack inputs = stack;
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!inputs_[i].onDevice) continue;
        const at::Tensor& given = stack[i].toTensor();
        if (inputs_[i].isCopiedIn) {
          inputs[i] = at::empty_strided(given.sizes(), given.strides(), given.options());
          inputs_[i].address = inputs[i].toTensor().const_data_ptr();
        } else {
          inputs[i] = alone(given);
        }
      }
      Stack outputs = inputs;
      direct(outputs);
      describeOutputs(inputs, outputs);
    });
  }

  // The same memory under a storage of its own, so that each output tells which input it views
  // even where inputs share one.
  static at::Tensor alone(const at::Tensor& tensor) {
    const c10::Storage& shared = tensor.storage();
    c10::Storage storage(c10::Storage::use_byte_size_t(), shared.nbytes(),
                         c10::DataPtr(const_cast<void*>(shared.data()), tensor.device()));
    at::Tensor alias = at::detail::make_tensor<c10::TensorImpl>(std::move(storage),
                                                                tensor.key_set(), tensor.dtype());
    alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                       tensor.storage_offset());
    return alias;
  }

  Stack replay(const Stack& stack) {
    c10::SmallVector<at::Tensor, 4> owned;
    for (const Result& result : results_)
      owned.push_back(at::empty({static_cast<int64_t>(result.bytes)},
                                at::device(result.device).dtype(at::kByte)));
    for (size_t i = 0; i < stack.size(); ++i) {
      if (!inputs_[i].isCopiedIn) continue;
      const at::Tensor& tensor = stack[i].toTensor();
      copy(const_cast<void*>(inputs_[i].address), tensor.const_data_ptr(), spanOf(tensor));
    }
    recording_->replay();
    for (size_t i = 0; i < owned.size(); ++i)
      copy(owned[i].mutable_data_ptr(), results_[i].address, results_[i].bytes);

    Stack outputs;
    for (const Output& output : outputs_) {
      if (output.kind == Output::Kind::Constant) {
        outputs.push_back(holdsTensor(output.value) ? output.value.toTensor().clone()
                                                    : output.value);
      } else if (output.kind == Output::Kind::Input) {
        outputs.push_back(stack[output.source]);
      } else {
        const bool ofInput = output.kind == Output::Kind::ViewOfInput;
        outputs.emplace_back(output.placement.within(ofInput ? stack[output.source].toTensor()
                                                             : owned[output.source]));
      }
    }
    return outputs;
  }

  void copy(void* to, const void* from, size_t bytes) {
    if (bytes > 0) recorder_.copy(to, from, bytes);
  }

  Recorder& recorder_;
  const int launches_;
  const std::vector<bool> written_;

  std::mutex mutex_;
  // Negative once the plan runs directly for good.
  int recordingsLeft_ = kMostRecordings - 1;
  std::thread::id warmThread_;
  std::optional<int64_t> outputCost_;
  int64_t inputCost_ = 0;
  std::vector<Input> inputs_;
  std::vector<Result> results_;
  std::vector<Output> outputs_;
  std::unique_ptr<Recording> recording_;
};

Recorder* recorderOf(Device device) {
  try {
    static auto* const open =
        Library({"libtorch_gk_graphs.so"}).find<decltype(gkGraphRecorder)>("gkGraphRecorder");
    return open(device);
  } catch (const Unsupported& error) {
    TORCH_WARN_ONCE("torch_gk has no CUDA graphs. Rebuild it with CUDA_HOME set: ", error.what());
    return nullptr;
  }
}

}  // namespace

std::unique_ptr<Replay> makeReplay(Recorder& recorder, int launches, std::vector<bool> written) {
  return std::make_unique<GraphReplay>(recorder, launches, std::move(written));
}

}  // namespace cuda

std::unique_ptr<Replay> makeCudaReplay(const Plan& plan, Device device) {
  const int launches = cuda::recordableLaunches(plan.graph, device);
  cuda::Recorder* recorder = launches > 0 ? cuda::recorderOf(device) : nullptr;
  if (recorder == nullptr) return nullptr;
  std::vector<bool> written;
  for (size_t i = 0; i < plan.graph.inputs().size(); ++i)
    written.push_back(plan.steps[i].results[0].mayBeWritten);
  return cuda::makeReplay(*recorder, launches, std::move(written));
}

}  // namespace gk
