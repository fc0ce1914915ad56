#include "driver/driver.h"

#include <new>
#include <stdexcept>

#include "support/text.h"

namespace gk::cuda {

void Driver::fail(CUresult result, const char* action) const {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw std::bad_alloc();
  const char* message = nullptr;
  if (getErrorString(result, &message) != CUDA_SUCCESS) message = "unknown error";
  throw std::runtime_error(str("CUDA error: ", message, " (", action, ")"));
}

}  // namespace gk::cuda
