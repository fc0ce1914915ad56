#include "driver/variant.h"

#include <algorithm>
#include <cstring>

#include "driver/host.h"
#include "support/text.h"

namespace gk::cuda {

Variant::Variant(Gpu& gpu, LaunchPlan plan, bool fastMath, Urgency urgency)
    : gpu_(gpu), plan_(std::move(plan)) {
  for (GridLaunch& launch : plan_.launches) {
    modules_.push_back(gpu.moduleFor(std::move(launch.source), launch.name, fastMath, urgency));
  }
}

bool Variant::isCompiled() const { return std::ranges::all_of(modules_, &Module::isCompiled); }

std::string_view Variant::failure() const {
  for (const auto& module : modules_) {
    if (!module->failure().empty()) return module->failure();
  }
  return {};
}

void Variant::load() const {
  if (loaded_) return;
  const std::lock_guard lock(mutex_);
  if (loaded_) return;
  gpu_.trimModules();
  functions_.clear();
  for (size_t i = 0; i < modules_.size(); ++i) {
    functions_.push_back(modules_[i]->function());
    // Other launches of this function may need more than this one, so ask for all there is.
    constexpr int kUnaskedSharedBytes = 48 * 1024;
    if (plan_.launches[i].sharedBytes <= kUnaskedSharedBytes) continue;
    gpu_.driver.check(gpu_.driver.setFunctionAttribute(
                          functions_.back(), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                          gpu_.info.sharedBytes),
                      "asking for shared memory");
  }
  loaded_ = true;
}

std::vector<int> Variant::misaligned(std::span<void* const> buffers) const {
  std::vector<int> found;
  for (const auto& [buffer, alignment] : plan_.alignments) {
    if ((devicePointer(buffers[buffer]) & (alignment - 1)) != 0) found.push_back(buffer);
  }
  return found;
}

void Variant::run(std::span<void* const> buffers, CUstream stream) const {
  load();
  const Driver& driver = gpu_.driver;
  if (gpu_.isCapturing(stream)) std::ranges::for_each(modules_, &Module::pin);
  const auto workspace =
      plan_.workspaceBytes > 0 ? allocate(gpu_.device, plan_.workspaceBytes) : nullptr;
  const CUdeviceptr workspaceStart = devicePointer(workspace.get());
  if (plan_.clearsWorkspace)
    driver.check(driver.setBytes(workspaceStart, 0, plan_.workspaceBytes, stream),
                 "clearing a workspace");

  thread_local std::vector<char> arguments;
  for (size_t i = 0; i < functions_.size(); ++i) {
    const GridLaunch& launch = plan_.launches[i];
    arguments = launch.arguments;
    for (const auto& [position, address] : launch.patches) {
      const CUdeviceptr pointer = address.buffer < 0 ? workspaceStart + address.workspaceOffset
                                                     : devicePointer(buffers[address.buffer]);
      if (address.hostBytes > 0) {
        std::memcpy(&arguments[position], buffers[address.buffer], address.hostBytes);
      } else {
        std::memcpy(&arguments[position], &pointer, sizeof(pointer));
      }
    }
    void* parameter = arguments.data();
    driver.check(driver.launchKernel(functions_[i], launch.blocks, 1, 1, launch.threads, 1, 1,
                                     launch.sharedBytes, stream, &parameter, nullptr),
                 launch.name.c_str());
  }
}

std::string Variant::source() const {
  return join(modules_, "\n", [](const auto& module) { return module->source(); });
}

}  // namespace gk::cuda
