#pragma once

#include <cuda.h>

#include "driver/library.h"

// CUDA 13 points this name at a version that drivers before 12.8 lack. The first one is as good.
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);
#endif

namespace gk::cuda {

// The CUDA driver, loaded at run time.
struct Driver {
  // Throws std::runtime_error, worded as PyTorch words CUDA's errors.
  void check(CUresult result, const char* action) const {
    if (result != CUDA_SUCCESS) fail(result, action);
  }
  [[noreturn]] void fail(CUresult result, const char* action) const;

  Library library;
  GK_IMPORT(init, cuInit);
  GK_IMPORT(getVersion, cuDriverGetVersion);
  GK_IMPORT(getErrorString, cuGetErrorString);
  GK_IMPORT(getDevice, cuDeviceGet);
  GK_IMPORT(getDeviceAttribute, cuDeviceGetAttribute);
  GK_IMPORT(retainPrimaryContext, cuDevicePrimaryCtxRetain);
  GK_IMPORT(getContext, cuCtxGetCurrent);
  GK_IMPORT(setContext, cuCtxSetCurrent);
  GK_IMPORT(pushContext, cuCtxPushCurrent);
  GK_IMPORT(popContext, cuCtxPopCurrent);
  GK_IMPORT(synchronizeContext, cuCtxSynchronize);
  GK_IMPORT(loadModule, cuModuleLoadData);
  GK_IMPORT(unloadModule, cuModuleUnload);
  GK_IMPORT(getFunction, cuModuleGetFunction);
  GK_IMPORT(setFunctionAttribute, cuFuncSetAttribute);
  GK_IMPORT(launchKernel, cuLaunchKernel);
  GK_IMPORT(isCapturing, cuStreamIsCapturing);
  GK_IMPORT(exchangeCaptureMode, cuThreadExchangeStreamCaptureMode);
  GK_IMPORT(setBytes, cuMemsetD8Async);
  GK_IMPORT(copyBytes, cuMemcpyDtoDAsync);
  GK_IMPORT(createEvent, cuEventCreate);
  GK_IMPORT(destroyEvent, cuEventDestroy);
  GK_IMPORT(recordEvent, cuEventRecord);
  GK_IMPORT(synchronizeEvent, cuEventSynchronize);
  GK_IMPORT(elapsedTime, cuEventElapsedTime);
};

inline CUdeviceptr devicePointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace gk::cuda
