#pragma once

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <string>

#include "ir/type.h"

// What the launcher needs of PyTorch.
namespace gk::cuda {

CUstream currentStream(Device device);

// Memory for work on the current stream. It may be dropped as soon as that work is enqueued.
std::shared_ptr<void> allocate(Device device, int64_t bytes);

void warn(const std::string& message);

}  // namespace gk::cuda
