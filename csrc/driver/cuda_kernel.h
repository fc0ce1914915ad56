#pragma once

#include "codegen/device_kernel.h"
#include "driver/gpu.h"

namespace gk::cuda {

// What makeCudaKernel() makes, for a device that the caller has opened.
std::unique_ptr<DeviceKernel> makeKernel(Gpu& gpu, std::shared_ptr<const Kernel> kernel,
                                         const Options& options);

}  // namespace gk::cuda
