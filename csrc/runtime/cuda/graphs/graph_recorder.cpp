// Captures through PyTorch's CUDAGraph, which keeps its allocator and its generators in step.
// It is a library of its own, so that the rest of gk loads without PyTorch's CUDA libraries.

#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/cuda/CUDAStream.h>

#include <map>
#include <mutex>
#include <optional>

#include "driver/devices.h"
#include "driver/gpu.h"
#include "runtime/cuda/recorder.h"

namespace gk::cuda {
namespace {

using Pool = std::shared_ptr<const c10::MempoolId_t>;

// The generator's state lives in tensors that graphs update in place, in or out of inference mode.
template <typename Action>
void outsideInferenceMode(Action action) {
  const c10::InferenceMode mode(false);
  action();
}

class Graph final : public Recording {
 public:
  Graph(std::recursive_mutex& turns, Pool pool) : turns_(turns), pool_(std::move(pool)) {}

  // PyTorch retires a pool with its last graph, which must not happen as another is about to join.
  ~Graph() override {
    const std::lock_guard lock(turns_);
    graph_.reset();
    pool_.reset();
  }

  void capture(const std::function<void()>& work) {
    outsideInferenceMode([&] { graph_->capture_begin(*pool_, cudaStreamCaptureModeThreadLocal); });
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    graph_->capture_end();
    if (failure) std::rethrow_exception(failure);
  }

  void replay() override {
    outsideInferenceMode([&] { graph_->replay(); });
  }

 private:
  std::recursive_mutex& turns_;
  Pool pool_;
  std::optional<at::cuda::CUDAGraph> graph_{std::in_place};
};

void waitFor(c10::Stream waiting, c10::Stream awaited) {
  c10::Event event(c10::kCUDA);
  event.record(awaited);
  event.block(waiting);
}

class GraphRecorder final : public Recorder {
 public:
  explicit GraphRecorder(Device device)
      : gpu_(openGpu(device)),
        index_(static_cast<c10::DeviceIndex>(device.index)),
        side_(c10::cuda::getStreamFromPool(true, index_)) {}

  bool isOnDevice(const at::Tensor& tensor) const override {
    return tensor.is_cuda() && tensor.get_device() == index_;
  }

  bool isCapturing() const override {
    const Gpu::Scope scope(gpu_);
    return gpu_.isCapturing(current().stream());
  }

  void takeTurn(const std::function<void()>& turn) override {
    const std::lock_guard lock(turns_);
    const c10::DeviceGuard guard(side_.device());
    const Gpu::Scope scope(gpu_);
    lastTurn_.block(current());
    turn();
    lastTurn_.record(current());
  }

  std::unique_ptr<Recording> record(const std::function<void()>& work) override {
    Pool pool = pool_.lock();
    if (!pool) pool_ = pool = std::make_shared<c10::MempoolId_t>(at::cuda::graph_pool_handle());
    auto graph = std::make_unique<Graph>(turns_, std::move(pool));
    // Starting a capture really writes the generator's state, which earlier replays may be reading.
    waitFor(side_, current());
    {
      const c10::StreamGuard guard(side_);
      graph->capture(work);
    }
    waitFor(current(), side_);
    return graph;
  }

  void copy(void* to, const void* from, size_t bytes) override {
    gpu_.driver.check(
        gpu_.driver.copyBytes(devicePointer(to), devicePointer(from), bytes, current().stream()),
        "copying for a CUDA graph");
  }

 private:
  c10::cuda::CUDAStream current() const { return c10::cuda::getCurrentCUDAStream(index_); }

  Gpu& gpu_;
  c10::DeviceIndex index_;
  // The allocator reuses memory only within a stream, so one captures all. PyTorch hands its
  // streams out in turn, and fewer programs ask for those of high priority.
  c10::cuda::CUDAStream side_;
  std::recursive_mutex turns_;
  c10::Event lastTurn_{c10::kCUDA};
  std::weak_ptr<const c10::MempoolId_t> pool_;
};

}  // namespace

Recorder* gkGraphRecorder(Device device) {
  static std::mutex mutex;
  static auto* const recorders = new std::map<int, GraphRecorder>;
  const std::lock_guard lock(mutex);
  return &recorders->try_emplace(device.index, device).first->second;
}

}  // namespace gk::cuda
