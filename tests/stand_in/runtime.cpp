// The part of the CUDA runtime that PyTorch calls, over the emulated driver. The two number their
// errors and attributes alike, and share their handles.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "emulator/controls.h"
#include "emulator/streams.h"

#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);

using namespace gk::emulator;

namespace {

constexpr size_t kTotalBytes = size_t{4} << 30;

struct Block {
  size_t bytes;
  cudaMemoryType type;
  int device;
};

std::mutex blocksMutex;
auto& blocks = *new std::map<const char*, Block>;
thread_local cudaError_t lastError = cudaSuccess;

cudaError_t report(CUresult result) {
  if (result == CUDA_SUCCESS) return cudaSuccess;
  return lastError = static_cast<cudaError_t>(result);
}

// The runtime gives a thread its first context when it needs one.
void enter() {
  CUcontext context = nullptr;
  cuCtxGetCurrent(&context);
  if (context == nullptr) cudaSetDevice(0);
}

template <typename Function, typename... Arguments>
cudaError_t forward(Function function, Arguments... arguments) {
  enter();
  return report(function(arguments...));
}

CUresult allocate(void** address, size_t bytes, cudaMemoryType type) {
  if (const CUresult refusal = checkUnsafeCall()) return refusal;
  const std::lock_guard lock(blocksMutex);
  if (type == cudaMemoryTypeDevice) {
    if (std::cmp_greater(bytes, controls().freeBytes.load())) return CUDA_ERROR_OUT_OF_MEMORY;
    controls().freeBytes -= static_cast<int64_t>(bytes);
  }
  *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*address == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  // NaN in every floating dtype.
  std::memset(*address, 0xff, bytes);
  blocks[static_cast<char*>(*address)] = {bytes, type, currentDevice()};
  return CUDA_SUCCESS;
}

CUresult release(void* address) {
  if (address == nullptr) return CUDA_SUCCESS;
  if (const CUresult refusal = checkUnsafeCall()) return refusal;
  finishAll();
  const std::lock_guard lock(blocksMutex);
  const auto block = blocks.extract(static_cast<char*>(address));
  if (block.empty()) return CUDA_ERROR_INVALID_VALUE;
  const auto [bytes, type, device] = block.mapped();
  if (type == cudaMemoryTypeDevice) controls().freeBytes += static_cast<int64_t>(bytes);
  // The addresses stay taken, so that a later use crashes.
  mprotect(address, bytes, PROT_NONE);
  madvise(address, bytes, MADV_DONTNEED);
  return CUDA_SUCCESS;
}

CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

int attribute(CUdevice_attribute which) {
  int value = 0;
  cuDeviceGetAttribute(&value, which, 0);
  return value;
}

}  // namespace

extern "C" {

// --- Devices

cudaError_t cudaDriverGetVersion(int* version) { return report(cuDriverGetVersion(version)); }
cudaError_t cudaRuntimeGetVersion(int* version) { return report(give(version, CUDART_VERSION)); }
cudaError_t cudaGetDeviceCount(int* count) { return report(give(count, kDevices)); }
cudaError_t cudaGetDevice(int* device) { return report(give(device, currentDevice())); }
cudaError_t cudaDeviceSynchronize() { return forward(cuCtxSynchronize); }
cudaError_t cudaPeekAtLastError() { return lastError; }
cudaError_t cudaGetLastError() { return std::exchange(lastError, cudaSuccess); }

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= kDevices) return report(CUDA_ERROR_INVALID_DEVICE);
  CUcontext context = nullptr;
  cuDevicePrimaryCtxRetain(&context, device);
  return report(cuCtxSetCurrent(context));
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  return report(give(value, attribute(static_cast<CUdevice_attribute>(which))));
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.name = "STAND-IN FOR AN H100"};
  properties->major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  properties->multiProcessorCount = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  properties->sharedMemPerBlockOptin =
      attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  properties->sharedMemPerBlock = size_t{48} << 10;
  properties->totalGlobalMem = kTotalBytes;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = 1024;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->regsPerMultiprocessor = 65536;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  return report(give(can, 0));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* status) {
  void* found = dlsym(RTLD_DEFAULT, name);
  *function = found != nullptr ? found : reinterpret_cast<void*>(unsupported);
  return report(give(status, cudaDriverEntryPointSuccess));
}

// --- Memory

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return forward(allocate, address, bytes, cudaMemoryTypeDevice);
}
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return forward(allocate, address, bytes, cudaMemoryTypeHost);
}
cudaError_t cudaFree(void* address) { return forward(release, address); }
cudaError_t cudaFreeHost(void* address) { return forward(release, address); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = controls().freeBytes;
  return report(give(total, kTotalBytes));
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const std::lock_guard lock(blocksMutex);
  *attributes = {};
  const char* byte = static_cast<const char*>(address);
  const auto after = blocks.upper_bound(byte);
  if (after == blocks.begin()) return cudaSuccess;
  const auto& [start, block] = *std::prev(after);
  if (byte < start + block.bytes) *attributes = {.type = block.type, .device = block.device};
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  return forward(cuMemcpyDtoDAsync, reinterpret_cast<CUdeviceptr>(to),
                 reinterpret_cast<CUdeviceptr>(from), bytes, stream);
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return forward(cuMemsetD8Async, reinterpret_cast<CUdeviceptr>(to), byte, bytes, stream);
}

// --- Streams and events

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return report(give(greatest, -5));
}
cudaError_t cudaStreamGetPriority(cudaStream_t /*stream*/, int* priority) {
  return report(give(priority, 0));
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return forward(cuStreamCreate, stream, flags);
}
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return forward(cuStreamSynchronize, stream);
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return forward(cuStreamQuery, stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return forward(cuStreamWaitEvent, stream, event, flags);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return forward(cuEventCreate, event, flags);
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return report(cuEventDestroy(event)); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return forward(cuEventRecord, event, stream);
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return report(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return report(cuEventSynchronize(event)); }
cudaError_t cudaEventElapsedTime(float* time, cudaEvent_t start, cudaEvent_t end) {
  return report(cuEventElapsedTime(time, start, end));
}

// --- Graphs

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  auto exchanged = static_cast<CUstreamCaptureMode>(*mode);
  cuThreadExchangeStreamCaptureMode(&exchanged);
  return report(give(mode, static_cast<cudaStreamCaptureMode>(exchanged)));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  CUstreamCaptureStatus found = CU_STREAM_CAPTURE_STATUS_NONE;
  cuStreamIsCapturing(stream, &found);
  return report(give(status, static_cast<cudaStreamCaptureStatus>(found)));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* dependencyCount) {
  describeCapture(stream, id, graph);
  give(dependencyCount, 0);
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return forward(cuStreamBeginCapture, stream, static_cast<CUstreamCaptureMode>(mode));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return forward(cuStreamEndCapture, stream, graph);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return report(cuGraphGetNodes(graph, nodes, count));
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long flags) {
  return report(cuGraphInstantiate(executable, graph, flags));
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return forward(cuGraphLaunch, executable, stream);
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return report(cuGraphDestroy(graph)); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return report(cuGraphExecDestroy(executable));
}

// --- What fails if it is ever called

// The launches of ATen's own kernels, and the driver functions that PyTorch links to.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define GK_REFUSE(name)          \
  int refuse##name() asm(#name); \
  int refuse##name() { return report(unsupported()); }

GK_REFUSE(cudaLaunchKernel)
GK_REFUSE(__cudaLaunchKernel)
GK_REFUSE(__cudaGetKernel)
GK_REFUSE(cuFuncGetAttribute)
GK_REFUSE(cuFuncSetCacheConfig)
GK_REFUSE(cuLaunchCooperativeKernel)
GK_REFUSE(cuLaunchKernelEx)
GK_REFUSE(cuLinkAddData_v2)
GK_REFUSE(cuLinkComplete)
GK_REFUSE(cuLinkCreate_v2)
GK_REFUSE(cuModuleLoad)
GK_REFUSE(cuModuleLoadDataEx)
GK_REFUSE(cuOccupancyMaxActiveBlocksPerMultiprocessor)
GK_REFUSE(cuPointerGetAttribute)
GK_REFUSE(cuTensorMapEncodeTiled)

}  // extern "C"
