#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "ir/type.h"

namespace at {
class Tensor;
}

namespace gk::cuda {

// Work that can be enqueued again, at the same addresses.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() = 0;
};

// Captures one device's work. All its recordings share one pool of memory, so what a recording
// leaves there lasts only for the turn in which it was replayed.
class Recorder {
 public:
  virtual ~Recorder() = default;

  virtual bool isOnDevice(const at::Tensor& tensor) const = 0;
  // Whether somebody else is capturing the current stream.
  virtual bool isCapturing() const = 0;
  // Runs `turn` alone, with what it enqueues on the current stream ordered after all earlier turns.
  virtual void takeTurn(const std::function<void()>& turn) = 0;

  // Within a turn: captures what `work` enqueues, without running it. It allocates from the pool.
  // If `work` runs out of memory, it may be called again.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& work) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
};

// The one function of libtorch_gk_graphs.so.
extern "C" Recorder* gkGraphRecorder(Device device);

}  // namespace gk::cuda
