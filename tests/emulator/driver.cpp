// The driver's devices, modules and launches, for two imaginary H100s whose memory is the host's.
// It enforces the rules of the real driver that the launcher could break.

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <fstream>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "emulator/controls.h"
#include "emulator/grid.h"
#include "emulator/streams.h"

struct CUctx_st {
  int device;
  std::atomic<bool> active = false;
};

struct CUfunc_st {
  const gk::emulator::Entry* entry;
  CUcontext context;
  unsigned sharedLimit = 48 * 1024;
};

struct CUmod_st {
  void* library;
  CUcontext context;
  std::deque<CUfunc_st> functions;
};

using namespace gk::emulator;

namespace {

constexpr int kSharedBytes = 227 * 1024;

std::array<CUctx_st, kDevices> contexts{{{0}, {1}}};
std::mutex modulesMutex;
std::list<CUmod_st> modules;
// Trivial, since PyTorch calls in while the process exits.
thread_local std::array<CUcontext, 8> contextStack;
thread_local size_t contextDepth = 0;

CUcontext currentContext() { return contextDepth == 0 ? nullptr : contextStack[contextDepth - 1]; }

void* hostAddress(CUdeviceptr pointer) { return reinterpret_cast<void*>(pointer); }

}  // namespace

int gk::emulator::currentDevice() {
  return currentContext() == nullptr ? 0 : currentContext()->device;
}

extern "C" {

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }

CUresult cuGetErrorString(CUresult error, const char** text) {
  switch (error) {
    case CUDA_ERROR_ASSERT:
      return give(text, "device-side assert triggered");
    case CUDA_ERROR_MISALIGNED_ADDRESS:
      return give(text, "misaligned address");
    case CUDA_ERROR_LAUNCH_TIMEOUT:
      return give(text, "threads disagree about a barrier or shuffle");
    default:
      return give(text, "the emulated driver refused");
  }
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return ordinal < std::ssize(contexts) ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, 9);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, 0);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, 132);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return give(value, kSharedBytes);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      // Small, so that flushing it takes no time.
      return give(value, 1 << 16);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  contexts[device].active = true;
  return give(context, &contexts[device]);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  return give(active, contexts[device].active ? 1 : 0);
}

CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, currentContext()); }

CUresult cuCtxSetCurrent(CUcontext context) {
  if (contextDepth > 0) --contextDepth;
  return cuCtxPushCurrent(context);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return give(&contextStack.at(contextDepth++), context);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return contextDepth == 0 ? CUDA_ERROR_INVALID_CONTEXT
                           : give(context, contextStack[--contextDepth]);
}

// The image is a shared object after its length.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (currentContext() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (const CUresult refusal = checkUnsafeCall()) return refusal;
  std::streamsize bytes = 0;
  std::memcpy(&bytes, image, sizeof(bytes));
  std::string path = std::filesystem::temp_directory_path() / "gk-module-XXXXXX";
  close(mkstemp(path.data()));
  std::ofstream(path, std::ios::binary)
      .write(static_cast<const char*>(image) + sizeof(bytes), bytes);
  void* library = dlopen(path.c_str(), RTLD_NOW);
  std::filesystem::remove(path);
  if (library == nullptr) return CUDA_ERROR_INVALID_IMAGE;
  ++controls().loadedModules;
  const std::lock_guard lock(modulesMutex);
  return give(module, &modules.emplace_back(CUmod_st{library, currentContext()}));
}

CUresult cuModuleUnload(CUmodule module) {
  dlclose(module->library);
  const std::lock_guard lock(modulesMutex);
  modules.remove_if([&](const CUmod_st& other) { return &other == module; });
  --controls().loadedModules;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const auto* entry = static_cast<const Entry*>(dlsym(module->library, name));
  if (entry == nullptr) return CUDA_ERROR_NOT_FOUND;
  return give(function, &module->functions.emplace_back(CUfunc_st{entry, module->context}));
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > kSharedBytes)
    return CUDA_ERROR_INVALID_VALUE;
  return give(&function->sharedLimit, value);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ,
                        unsigned blockX, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                        CUstream stream, void** parameters, void** extra) {
  if (function->context != currentContext() || deviceOf(stream) != currentDevice())
    return CUDA_ERROR_INVALID_HANDLE;
  const bool flat =
      gridY * gridZ * blockY * blockZ == 1 && gridX > 0 && blockX > 0 && blockX % 32 == 0;
  if (!flat || extra != nullptr || sharedBytes > function->sharedLimit ||
      std::cmp_greater(blockX, function->entry->maxThreads)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  ++controls().launches;
  controls().lastStream = reinterpret_cast<intptr_t>(stream);
  controls().lastDevice = currentDevice();
  const Entry* entry = function->entry;
  const char* bytes = static_cast<const char*>(parameters[0]);
  return enqueue(stream, [=, arguments = std::vector(bytes, bytes + entry->argumentBytes)] {
    spend(std::cmp_equal(blockX, controls().fastBlockSize.load()) ? 1 : 2);
    return runGrid(*entry, arguments.data(), static_cast<int>(gridX), static_cast<int>(blockX),
                   static_cast<int>(sharedBytes));
  });
}

CUresult cuMemsetD8Async(CUdeviceptr destination, unsigned char byte, size_t count,
                         CUstream stream) {
  return enqueue(stream, [=] {
    std::memset(hostAddress(destination), byte, count);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, size_t count,
                           CUstream stream) {
  return enqueue(stream, [=] {
    std::memmove(hostAddress(destination), hostAddress(source), count);
    return CUDA_SUCCESS;
  });
}

}  // extern "C"
