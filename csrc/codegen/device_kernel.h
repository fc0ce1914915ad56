#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/type.h"
#include "loops/kernel.h"
#include "options/options.h"

// All that the executor knows of a device. Both classes may be used from many threads at once.
namespace gk {

// A kernel scheduled for one set of sizes.
class Launch {
 public:
  virtual ~Launch() = default;
  // Takes one address per Kernel::buffers entry, with any alignment that its dtype allows. On CUDA
  // it enqueues on the current stream, and a fault is a device-side assert instead of a result.
  virtual Fault run(std::span<void* const> buffers) const = 0;
  // Throws if the kernel could not be built. A program calls it before the first run().
  virtual void wait() const {}
  // For reports.
  virtual std::string schedule() const = 0;
  virtual std::string source() const = 0;
};

class DeviceKernel {
 public:
  virtual ~DeviceKernel() = default;
  // Takes one normalized geometry per nest. It may start a compilation that wait() then waits for,
  // so a program inits all the kernels it can before it runs the first.
  virtual std::shared_ptr<const Launch> init(std::vector<Geometry> geometries) const = 0;
};

std::unique_ptr<DeviceKernel> makeCpuKernel(std::shared_ptr<const Kernel> kernel,
                                            const Options& options);
std::unique_ptr<DeviceKernel> makeCudaKernel(std::shared_ptr<const Kernel> kernel, Device device,
                                             const Options& options);

}  // namespace gk
