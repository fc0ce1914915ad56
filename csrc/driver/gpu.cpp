#include "driver/gpu.h"

#include "driver/host.h"
#include "driver/module.h"

namespace gk::cuda {

Toolkit::Toolkit(Library driverLibrary, Library nvrtcLibrary, std::filesystem::path cacheFolder)
    : driver{driverLibrary}, compiler(nvrtcLibrary), cache(std::move(cacheFolder)) {
  driver.check(driver.init(0), "starting the driver");
}

Gpu::Scope::Scope(const Gpu& gpu) : driver_(gpu.driver) {
  CUcontext current = nullptr;
  driver_.check(driver_.getContext(&current), "reading the context");
  if (current == gpu.context_) return;
  // A thread without a context is on device 0. Eager's first kernel would leave that one current,
  // and cuBLAS warns in autograd's thread if it finds none.
  if (current == nullptr && gpu.device.index == 0) {
    driver_.check(driver_.setContext(gpu.context_), "entering the context");
    return;
  }
  driver_.check(driver_.pushContext(gpu.context_), "entering the context");
  pushed_ = true;
}

Gpu::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_) driver_.popContext(&popped);
}

Gpu::Gpu(Toolkit& toolkit, Device device, size_t moduleLimit)
    : toolkit(toolkit), driver(toolkit.driver), device(device), moduleLimit_(moduleLimit) {
  CUdevice handle = 0;
  driver.check(driver.getDevice(&handle, device.index), "finding the device");
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    driver.check(driver.getDeviceAttribute(&value, which, handle), "describing the device");
    return value;
  };
  info = {.architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                          attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .sharedBytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .cacheBytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)};
  driver.check(driver.retainPrimaryContext(&context_, handle), "opening the context");
}

std::shared_ptr<Module> Gpu::moduleFor(std::string source, const std::string& name, bool fastMath,
                                       Urgency urgency) {
  const std::lock_guard lock(mutex_);
  auto& modules = modules_[fastMath ? 1 : 0];
  auto found = modules.find(source);
  if (found == modules.end()) {
    auto module = std::make_shared<Module>(*this, std::move(source), name, fastMath);
    found = modules.emplace(module->source(), module).first;
  }
  found->second->compileInBackground(urgency);
  return found->second;
}

void Gpu::trimModules() {
  const std::lock_guard lock(mutex_);
  if (modules_[0].size() + modules_[1].size() <= moduleLimit_ || isCapturing(currentStream(device)))
    return;
  const auto isUnused = [](const auto& entry) {
    return entry.second.use_count() == 1 && !entry.second->isPinned();
  };
  for (auto& modules : modules_) {
    std::vector<std::shared_ptr<Module>> unused;
    for (const auto& entry : modules) {
      if (isUnused(entry)) unused.push_back(entry.second);
    }
    if (unused.empty()) continue;
    // Their last launches may still be running.
    driver.check(driver.synchronizeContext(), "waiting to unload kernels");
    for (const auto& module : unused) {
      module->unload();
      modules.erase(module->source());
    }
  }
}

bool Gpu::isCapturing(CUstream stream) const {
  // The default stream cannot be captured.
  if (stream == nullptr) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  driver.check(driver.isCapturing(stream, &status), "querying the stream");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace gk::cuda
