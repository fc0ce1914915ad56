#pragma once

#include <cuda.h>

#include <functional>
#include <type_traits>

// The emulated devices are as lazy as CUDA allows: a stream's work runs only when something waits
// for it. So a missing wait gives a wrong answer on every run.
namespace gk::emulator {

inline constexpr int kDevices = 2;

using Work = std::function<CUresult()>;

// Queues `work`, or adds it to the graph that `stream` is capturing.
CUresult enqueue(CUstream stream, Work work);
// Runs what is queued on `stream`. It does not count as a wait, and captures take no notice.
CUresult catchUp(CUstream stream);
// Runs what is queued on every stream, as freeing memory does.
void finishAll();
// For work to call: advances its stream's time, as events measure it.
void spend(float milliseconds);

// Fails, and spoils the capture, if one forbids this thread to allocate, load or wait.
CUresult checkUnsafeCall();
// What cuStreamGetCaptureInfo adds to the status. Its signature changes from release to release.
void describeCapture(CUstream stream, unsigned long long* id, CUgraph* graph);

// That of the thread's context, or 0 without one.
int currentDevice();
int deviceOf(CUstream stream);

template <typename T>
CUresult give(T* destination, std::type_identity_t<T> value) {
  if (destination != nullptr) *destination = value;
  return CUDA_SUCCESS;
}

}  // namespace gk::emulator
