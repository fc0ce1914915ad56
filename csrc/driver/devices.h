#pragma once

#include <string>
#include <utility>
#include <vector>

#include "ir/type.h"

namespace gk::cuda {

class Gpu;

// Throws if there is no driver, NVRTC or such device.
Gpu& openGpu(Device device);

// The driver, NVRTC and the cache folder, each with its version or path, or what is wrong with it.
std::vector<std::pair<std::string, std::string>> status();

// For tests: kernels made from now on are scheduled as if the device had `count` multiprocessors.
// With one, small tensors take the schedules of large ones. Returns the count before.
int assumeMultiprocessors(Device device, int count);

}  // namespace gk::cuda
