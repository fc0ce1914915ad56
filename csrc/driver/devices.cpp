// Opens the driver, NVRTC and each device on first use. None is ever closed: at exit, the driver
// may be gone before any destructor of ours runs.

#include "driver/devices.h"

#include <map>

#include "driver/cuda_kernel.h"
#include "support/error.h"

namespace gk {
namespace cuda {
namespace {

Library openDriver() { return Library({"libcuda.so.1"}); }
// Importing a CUDA build of torch loads the one that it ships.
Library openNvrtc() { return Library({"libnvrtc.so.13", "libnvrtc.so.12"}); }

struct Devices {
  Gpu& open(Device device) {
    const std::lock_guard lock(mutex);
    if (!toolkit) toolkit.emplace(openDriver(), openNvrtc(), DiskCache::defaultFolder());
    return gpus.try_emplace(device.index, *toolkit, device).first->second;
  }

  std::mutex mutex;
  std::optional<Toolkit> toolkit;
  std::map<int, Gpu> gpus;
};

Devices& devices() {
  static auto* const all = new Devices;
  return *all;
}

template <typename Describe>
std::string orError(Describe describe) {
  try {
    return describe();
  } catch (const std::exception& error) {
    return error.what();
  }
}

std::string driverVersion() {
  const Driver driver{openDriver()};
  int version = 0;
  driver.check(driver.init(0), "starting the driver");
  driver.check(driver.getVersion(&version), "reading the version");
  return str(version / 1000, '.', version % 1000 / 10);
}

}  // namespace

Gpu& openGpu(Device device) { return devices().open(device); }

std::vector<std::pair<std::string, std::string>> status() {
  return {{"driver", orError(driverVersion)},
          {"nvrtc", orError([] { return Compiler(openNvrtc()).version(); })},
          {"cache", DiskCache::defaultFolder().string()}};
}

int assumeMultiprocessors(Device device, int count) {
  if (count < 1) throw BadInput("a GPU cannot have ", count, " multiprocessors");
  return std::exchange(openGpu(device).info.multiprocessors, count);
}

}  // namespace cuda

std::unique_ptr<DeviceKernel> makeCudaKernel(std::shared_ptr<const Kernel> kernel, Device device,
                                             const Options& options) {
  return cuda::makeKernel(cuda::openGpu(device), std::move(kernel), options);
}

}  // namespace gk
