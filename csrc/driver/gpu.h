#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "codegen/cuda/device.h"
#include "driver/background.h"
#include "driver/compiler.h"
#include "driver/disk_cache.h"
#include "driver/driver.h"
#include "ir/type.h"

namespace gk::cuda {

class Module;

// A driver, a compiler and the cache of what it compiled.
struct Toolkit {
  Toolkit(Library driverLibrary, Library nvrtcLibrary, std::filesystem::path cacheFolder);

  Driver driver;
  Compiler compiler;
  DiskCache cache;
};

// One device, in the primary context that PyTorch uses too.
class Gpu {
 public:
  // Makes the context current for a scope. It already is, unless the thread has not used CUDA yet
  // or PyTorch's current device is another.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu);
    Scope(const Scope&) = delete;
    ~Scope();

   private:
    const Driver& driver_;
    bool pushed_ = false;
  };

  Gpu(Toolkit& toolkit, Device device, size_t moduleLimit = 4096);

  // The one module for `source`, which starts to compile if it is new.
  std::shared_ptr<Module> moduleFor(std::string source, const std::string& name, bool fastMath,
                                    Urgency urgency);

  // Unloads the modules that nothing uses, if there are too many. Needs a Scope.
  void trimModules();

  bool isCapturing(CUstream stream) const;

  Toolkit& toolkit;
  const Driver& driver;
  const Device device;
  DeviceInfo info;

 private:
  CUcontext context_ = nullptr;
  const size_t moduleLimit_;
  std::mutex mutex_;
  // Without and with fast math. The keys point into the modules.
  std::unordered_map<std::string_view, std::shared_ptr<Module>> modules_[2];
};

}  // namespace gk::cuda
