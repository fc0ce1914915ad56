#include "driver/driver.h"

#include <stdexcept>

#include "support/text.h"

namespace gk::cuda {

void Driver::fail(CUresult result, const char* action) const {
  const char* message = nullptr;
  if (getErrorString(result, &message) != CUDA_SUCCESS) message = "unknown error";
  throw std::runtime_error(str("CUDA error: ", message, " (", action, ")"));
}

}  // namespace gk::cuda
