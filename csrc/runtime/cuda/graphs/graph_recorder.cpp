// Captures through PyTorch's CUDAGraph, which keeps its allocator and its generators in step.
// It is a library of its own, so that the rest of gk loads without PyTorch's CUDA libraries.

#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/StreamGuard.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "driver/devices.h"
#include "driver/gpu.h"
#include "runtime/cuda/recorder.h"

namespace gk::cuda {
namespace {

using at::cuda::CUDAGraph;

// The generator's state lives in tensors that graphs update in place, in or out of inference mode.
template <typename Action>
void outsideInferenceMode(Action action) {
  const c10::InferenceMode mode(false);
  action();
}

class Graph final : public Recording {
 public:
  explicit Graph(std::shared_ptr<CUDAGraph> graph) : graph_(std::move(graph)) {}

  void replay() override {
    outsideInferenceMode([&] { graph_->replay(); });
  }

 private:
  std::shared_ptr<CUDAGraph> graph_;
};

void waitFor(c10::Stream waiting, c10::Stream awaited) {
  c10::Event event(c10::kCUDA);
  event.record(awaited);
  event.block(waiting);
}

// PyTorch hands its streams out in turn, and fewer programs ask for those of high priority.
c10::cuda::CUDAStream newSideStream(c10::DeviceIndex device) {
  return c10::cuda::getStreamFromPool(true, device);
}

bool isUsed(const std::shared_ptr<CUDAGraph>& graph) { return graph.use_count() > 1; }

class GraphRecorder final : public Recorder {
 public:
  explicit GraphRecorder(Device device)
      : gpu_(openGpu(device)),
        index_(static_cast<c10::DeviceIndex>(device.index)),
        side_(newSideStream(index_)) {}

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
    destroyUnusedGraphs();
    try {
      return captureWithRoom(work);
    } catch (...) {
      dropUnusedPool();
      throw;
    }
  }

  void copy(void* to, const void* from, size_t bytes) override {
    gpu_.driver.check(
        gpu_.driver.copyBytes(devicePointer(to), devicePointer(from), bytes, current().stream()),
        "copying for a CUDA graph");
  }

 private:
  c10::cuda::CUDAStream current() const { return c10::cuda::getCurrentCUDAStream(index_); }

  std::unique_ptr<Recording> captureWithRoom(const std::function<void()>& work) {
    try {
      return capture(work);
    } catch (const c10::OutOfMemoryError&) {
      // The pool cannot use the blocks that direct runs left cached, nor free them while capturing.
      c10::cuda::CUDACachingAllocator::emptyCache();
      return capture(work);
    }
  }

  std::unique_ptr<Recording> capture(const std::function<void()>& work) {
    // Starting a capture really writes the generator's state, which earlier replays may be reading.
    const c10::Stream caller = current();
    waitFor(side_, caller);
    const c10::StreamGuard guard(side_);
    // That state is allocated then, too. If it cannot be, torch 2.11 aborts in ~CUDAGraph.
    constexpr size_t kRoomForState = 4096;
    c10::cuda::CUDACachingAllocator::get()->allocate(kRoomForState);

    auto graph = std::make_shared<CUDAGraph>();
    const c10::MempoolId_t pool = graphs_.empty() ? at::cuda::graph_pool_handle() : pool_;
    outsideInferenceMode([&] { graph->capture_begin(pool, cudaStreamCaptureModeThreadLocal); });
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    graph->capture_end();
    pool_ = pool;
    graphs_.push_back(graph);
    waitFor(caller, side_);
    if (failure) std::rethrow_exception(failure);
    return std::make_unique<Graph>(std::move(graph));
  }

  // A graph must outlast its replays, and no capture allows its destruction. So it stays here after
  // its Recording, which may die in any thread at any time.
  //
  // The first stays to keep the pool. Older releases cache cuBLAS's workspace there, and
  // would hand it to the graphs of a later pool as well.
  void destroyUnusedGraphs() {
    if (graphs_.empty()) return;
    const auto unused = std::partition(graphs_.begin() + 1, graphs_.end(), isUsed);
    if (unused == graphs_.end()) return;
    lastTurn_.synchronize();
    graphs_.erase(unused, graphs_.end());
  }

  // Direct runs need the memory that a failed capture took. cuBLAS's workspace is cached by
  // stream, so the next pool is given a new stream.
  void dropUnusedPool() {
    if (graphs_.empty() || std::ranges::any_of(graphs_, isUsed)) return;
    lastTurn_.synchronize();
    graphs_.clear();
    side_ = newSideStream(index_);
  }

  Gpu& gpu_;
  c10::DeviceIndex index_;
  // The allocator reuses memory only within a stream, so one captures all.
  c10::cuda::CUDAStream side_;
  std::mutex turns_;
  c10::Event lastTurn_{c10::kCUDA};
  c10::MempoolId_t pool_;
  std::vector<std::shared_ptr<CUDAGraph>> graphs_;
};

}  // namespace

Recorder* gkGraphRecorder(Device device) {
  static std::mutex mutex;
  static auto* const recorders = new std::map<int, GraphRecorder>;
  const std::lock_guard lock(mutex);
  return &recorders->try_emplace(device.index, device).first->second;
}

}  // namespace gk::cuda
