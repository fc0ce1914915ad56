#include <c10/core/CPUAllocator.h>

#include "codegen/cpu/kernel.h"
#include "codegen/device_kernel.h"
#include "runtime/torch_threads.h"

namespace gk {
namespace {

class CpuLaunch final : public Launch {
 public:
  explicit CpuLaunch(cpu::KernelLaunch launch) : launch_(std::move(launch)) {}

  Fault run(std::span<void* const> buffers) const override {
    if (launch_.workspaceBytes() == 0) return launch_.run(buffers);
    const c10::DataPtr workspace = c10::GetCPUAllocator()->allocate(launch_.workspaceBytes());
    return launch_.run(buffers, static_cast<std::byte*>(workspace.get()));
  }
  std::string schedule() const override { return launch_.schedule(); }
  std::string source() const override { return launch_.source(); }

 private:
  cpu::KernelLaunch launch_;
};

class CpuKernel final : public DeviceKernel {
 public:
  CpuKernel(std::shared_ptr<const Kernel> kernel, cpu::Target target)
      : compiler_(std::move(kernel), target, kTorchThreads) {}

  std::shared_ptr<const Launch> init(std::vector<Geometry> geometries) const override {
    return std::make_shared<CpuLaunch>(compiler_.init(std::move(geometries)));
  }

 private:
  cpu::KernelCompiler compiler_;
};

}  // namespace

std::unique_ptr<DeviceKernel> makeCpuKernel(std::shared_ptr<const Kernel> kernel,
                                            const Options& options) {
  cpu::Target target = cpu::hostTarget();
  if (options.kernelGenerator == Options::KernelGenerator::Vm) target.jit = false;
  return std::make_unique<CpuKernel>(std::move(kernel), target);
}

}  // namespace gk
