// The driver's streams, events and graphs. No stream waits for the default one, as none of
// PyTorch's does.

#include "emulator/streams.h"

#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "emulator/controls.h"

#undef cuEventElapsedTime

using gk::emulator::Work;

struct CUgraph_st {
  // In an order that all their dependencies allow.
  std::vector<Work> nodes;
  cuuint64_t id;
  CUstream origin;
  std::thread::id thread;
  CUstreamCaptureMode mode;
  bool spoiled = false;
};

struct CUgraphExec_st {
  // Queued replays share them.
  std::shared_ptr<const std::vector<Work>> nodes;
};

struct CUstream_st {
  int device;
  std::deque<Work> queue = {};
  uint64_t enqueued = 0;
  float clock = 0;
  CUgraph capture = nullptr;
};

// A place in a stream's queue, or in a capture.
struct CUevent_st {
  CUstream stream = nullptr;
  uint64_t position = 0;
  cuuint64_t captureId = 0;
  std::shared_ptr<float> time;
};

namespace gk::emulator {
namespace {

std::recursive_mutex mutex;
// The default ones come first. They outlive PyTorch, whose tensors their work may hold.
std::deque<CUstream_st>& streams = *new std::deque<CUstream_st>{{0}, {1}};
CUstream running = nullptr;
thread_local CUstreamCaptureMode captureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool isDefault(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUstream_st& resolve(CUstream stream) {
  return isDefault(stream) ? streams[currentDevice()] : *stream;
}

CUresult fault() { return static_cast<CUresult>(controls().fault.load()); }

bool hasReached(const CUstream_st& stream, uint64_t position) {
  return stream.enqueued - stream.queue.size() >= position;
}

CUresult runUntil(CUstream_st& stream, uint64_t position) {
  CUstream outer = std::exchange(running, &stream);
  while (!hasReached(stream, position)) {
    const Work work = std::move(stream.queue.front());
    stream.queue.pop_front();
    if (fault() == CUDA_SUCCESS) controls().fault = work();
  }
  running = outer;
  return fault();
}

CUresult spoil(CUgraph capture, CUresult error = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
  capture->spoiled = true;
  return error;
}

CUresult waitFor(CUstream_st& stream, uint64_t position) {
  ++controls().waits;
  const CUresult refusal = checkUnsafeCall();
  return refusal != CUDA_SUCCESS ? refusal : runUntil(stream, position);
}

// A loop that polls must end, so work is done by the time that it is asked about again.
CUresult poll(CUstream_st& stream, uint64_t position) {
  if (const CUresult refusal = checkUnsafeCall()) return refusal;
  if (hasReached(stream, position)) return fault();
  runUntil(stream, position);
  return CUDA_ERROR_NOT_READY;
}

}  // namespace

CUresult enqueue(CUstream handle, Work work) {
  const std::lock_guard lock(mutex);
  CUstream_st& stream = resolve(handle);
  if (fault() != CUDA_SUCCESS) return fault();
  if (stream.capture == nullptr) {
    stream.queue.push_back(std::move(work));
    ++stream.enqueued;
    return CUDA_SUCCESS;
  }
  if (stream.capture->spoiled) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  stream.capture->nodes.push_back(std::move(work));
  return CUDA_SUCCESS;
}

CUresult catchUp(CUstream stream) {
  const std::lock_guard lock(mutex);
  return runUntil(resolve(stream), resolve(stream).enqueued);
}

void finishAll() {
  const std::lock_guard lock(mutex);
  ++controls().waits;
  for (CUstream_st& stream : streams) runUntil(stream, stream.enqueued);
}

void spend(float milliseconds) { running->clock += milliseconds; }

CUresult checkUnsafeCall() {
  const std::lock_guard lock(mutex);
  if (captureMode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  for (const CUstream_st& stream : streams) {
    CUgraph capture = stream.capture;
    if (capture == nullptr || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    const bool isGlobal =
        capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && captureMode == capture->mode;
    if (isGlobal || capture->thread == std::this_thread::get_id()) return spoil(capture);
  }
  return CUDA_SUCCESS;
}

void describeCapture(CUstream stream, unsigned long long* id, CUgraph* graph) {
  const std::lock_guard lock(mutex);
  CUgraph capture = resolve(stream).capture;
  if (capture == nullptr) return;
  give(id, capture->id);
  give(graph, capture);
}

int deviceOf(CUstream stream) {
  const std::lock_guard lock(mutex);
  return resolve(stream).device;
}

}  // namespace gk::emulator

using namespace gk::emulator;

extern "C" {

// --- Streams

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  const std::lock_guard lock(mutex);
  return give(stream, &streams.emplace_back(CUstream_st{currentDevice()}));
}

CUresult cuStreamSynchronize(CUstream handle) {
  const std::lock_guard lock(mutex);
  CUstream_st& stream = resolve(handle);
  return stream.capture != nullptr ? spoil(stream.capture) : waitFor(stream, stream.enqueued);
}

CUresult cuStreamQuery(CUstream handle) {
  const std::lock_guard lock(mutex);
  CUstream_st& stream = resolve(handle);
  return stream.capture != nullptr ? spoil(stream.capture) : poll(stream, stream.enqueued);
}

CUresult cuCtxSynchronize() {
  const std::lock_guard lock(mutex);
  ++controls().waits;
  for (CUstream_st& stream : streams) {
    if (stream.device != currentDevice()) continue;
    if (stream.capture != nullptr) return spoil(stream.capture);
    runUntil(stream, stream.enqueued);
  }
  return fault();
}

// --- Events

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) { return give(event, new CUevent_st); }

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  const std::lock_guard lock(mutex);
  CUstream_st& stream = resolve(handle);
  if (stream.capture != nullptr) return give(event, {&stream, 0, stream.capture->id});
  *event = {&stream, stream.enqueued + 1, 0, std::make_shared<float>()};
  const CUresult result =
      enqueue(handle, [time = event->time] { return give(time.get(), running->clock); });
  if (result != CUDA_SUCCESS) *event = {};
  return result;
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned /*flags*/) {
  const std::lock_guard lock(mutex);
  CUstream_st& stream = resolve(handle);
  if (event->stream == nullptr) return CUDA_SUCCESS;
  if (event->captureId == 0) {
    if (stream.capture != nullptr)
      return spoil(stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return enqueue(handle, [mark = *event] { return runUntil(*mark.stream, mark.position); });
  }
  CUgraph capture = event->stream->capture;
  if (capture == nullptr || capture->id != event->captureId) return CUDA_ERROR_INVALID_VALUE;
  if (isDefault(handle)) return spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  return give(&stream.capture, capture);
}

CUresult cuEventSynchronize(CUevent event) {
  const std::lock_guard lock(mutex);
  if (event->captureId != 0) return CUDA_ERROR_CAPTURED_EVENT;
  return event->stream == nullptr ? fault() : waitFor(*event->stream, event->position);
}

CUresult cuEventQuery(CUevent event) {
  const std::lock_guard lock(mutex);
  if (event->captureId != 0) return CUDA_ERROR_CAPTURED_EVENT;
  return event->stream == nullptr ? fault() : poll(*event->stream, event->position);
}

CUresult cuEventElapsedTime(float* time, CUevent start, CUevent end) {
  const std::lock_guard lock(mutex);
  if (!start->time || !end->time) return CUDA_ERROR_INVALID_HANDLE;
  if (!hasReached(*start->stream, start->position) || !hasReached(*end->stream, end->position))
    return CUDA_ERROR_NOT_READY;
  return give(time, *end->time - *start->time);
}

// --- Graphs

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return give(mode, std::exchange(captureMode, *mode));
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  const std::lock_guard lock(mutex);
  if (isDefault(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture != nullptr) return CUDA_ERROR_ILLEGAL_STATE;
  const auto id = static_cast<cuuint64_t>(++controls().captures);
  return give(&stream->capture, new CUgraph_st{{}, id, stream, std::this_thread::get_id(), mode});
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  const std::lock_guard lock(mutex);
  CUgraph capture = resolve(handle).capture;
  *graph = nullptr;
  if (capture == nullptr) return CUDA_ERROR_ILLEGAL_STATE;
  if (capture->origin != handle) return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
  for (CUstream_st& stream : streams) {
    if (stream.capture == capture) stream.capture = nullptr;
  }
  if (!capture->spoiled) return give(graph, capture);
  delete capture;
  return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const std::lock_guard lock(mutex);
  CUgraph capture = resolve(stream).capture;
  if (capture == nullptr) return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
  return give(status, capture->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                       : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* /*nodes*/, size_t* count) {
  return give(count, graph->nodes.size());
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  return give(executable, new CUgraphExec_st{std::make_shared<std::vector<Work>>(graph->nodes)});
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  ++controls().replays;
  return enqueue(stream, [nodes = executable->nodes] {
    for (const Work& work : *nodes) {
      if (const CUresult result = work()) return result;
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  const std::lock_guard lock(mutex);
  if (const CUresult refusal = checkUnsafeCall()) return refusal;
  ++controls().graphsDestroyed;
  if (executable->nodes.use_count() > 1) ++controls().graphsDestroyedInFlight;
  delete executable;
  return CUDA_SUCCESS;
}

}  // extern "C"
