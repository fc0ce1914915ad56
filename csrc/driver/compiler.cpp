#include "driver/compiler.h"

#include <dlfcn.h>

#include <algorithm>
#include <memory>

#include "codegen/cuda/headers.h"
#include "support/error.h"

namespace gk::cuda {

Compiler::Compiler(Library nvrtc) : library(nvrtc) {
  int major = 0, minor = 0, count = 0;
  check(getVersion(&major, &minor));
  version_ = str(major, '.', minor);
  // NVRTC opens these by name alone, and some of its wheels do not tell the loader where they are.
  dlopen((library.folder() / ("libnvrtc-builtins.so." + version_)).c_str(), RTLD_NOW);
  check(countArchitectures(&count));
  architectures_.resize(count);
  check(getArchitectures(architectures_.data()));
}

void Compiler::check(nvrtcResult result) const {
  if (result != NVRTC_SUCCESS) throw Unsupported("NVRTC failed: ", getErrorString(result));
}

std::vector<std::string> Compiler::optionsFor(int architecture, bool fastMath) const {
  // The first with __grid_constant__.
  constexpr int kOldest = 70;
  if (architecture < kOldest)
    throw Unsupported("its kernels need sm_", kOldest, " or newer, and this GPU is sm_",
                      architecture);
  const auto newer = std::ranges::upper_bound(architectures_, architecture);
  if (newer == architectures_.begin()) {
    throw Unsupported("NVRTC ", version_, " cannot compile for sm_", architecture);
  }
  const int target = *std::prev(newer);
  return {str("--gpu-architecture=", target == architecture ? "sm_" : "compute_", target),
          "--std=c++17", "--device-as-default-execution-space",
          fastMath ? "--fmad=true" : "--fmad=false"};
}

Compiler::Result Compiler::compile(const std::string& source,
                                   const std::vector<std::string>& options) const {
  std::vector<const char*> names, texts, flags;
  for (const Header& header : deviceHeaders()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  for (const std::string& option : options) flags.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  check(createProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                      texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            destroyProgram);
  const auto fetch = [&](auto getSize, auto get) {
    size_t size = 0;
    check(getSize(program, &size));
    std::string bytes(size, '\0');
    if (size > 0) check(get(program, bytes.data()));
    return bytes;
  };

  const nvrtcResult status = compileProgram(program, static_cast<int>(flags.size()), flags.data());
  Result result{.log = fetch(getLogSize, getLog).c_str()};
  if (status != NVRTC_SUCCESS)
    throw Unsupported("NVRTC failed: ", getErrorString(status), '\n', result.log);
  // A virtual architecture has an empty cubin.
  result.image = fetch(getCubinSize, getCubin);
  if (result.image.empty()) result.image = fetch(getPtxSize, getPtx);
  return result;
}

}  // namespace gk::cuda
