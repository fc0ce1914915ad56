#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "driver/host.h"

namespace gk::cuda {
namespace {

c10::Device toTorch(Device device) {
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(device.index)};
}

}  // namespace

CUstream currentStream(Device device) {
  const c10::Stream stream = c10::impl::getDeviceGuardImpl(c10::kCUDA)->getStream(toTorch(device));
  return static_cast<CUstream>(stream.native_handle());
}

std::shared_ptr<void> allocate(Device device, int64_t bytes) {
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const c10::DeviceGuard guard(toTorch(device));
  const auto memory = std::make_shared<c10::DataPtr>(
      at::detail::getCUDAHooks().getCUDADeviceAllocator()->allocate(bytes));
  return {memory, memory->get()};
}

void warn(const std::string& message) { TORCH_WARN(message); }

}  // namespace gk::cuda
