#include <ATen/ops/empty.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "driver/host.h"

namespace gk::cuda {
namespace {

// The emulator's device is the CPU.
c10::Device toTorch(Device device) {
  if (device.kind == Device::Kind::Cpu) return c10::kCPU;
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(device.index)};
}

}  // namespace

CUstream currentStream(Device device) {
  if (device.kind == Device::Kind::Cpu) return nullptr;
  const c10::Stream stream = c10::impl::getDeviceGuardImpl(c10::kCUDA)->getStream(toTorch(device));
  return static_cast<CUstream>(stream.native_handle());
}

std::shared_ptr<void> allocate(Device device, int64_t bytes) {
  const auto tensor = std::make_shared<at::Tensor>(
      at::empty({bytes}, at::device(toTorch(device)).dtype(at::kByte)));
  return {tensor, tensor->mutable_data_ptr()};
}

}  // namespace gk::cuda
