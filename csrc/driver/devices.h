#pragma once

#include <compare>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/type.h"

namespace gk::cuda {

class Gpu;

// Throws if there is no driver, NVRTC or such device.
Gpu& openGpu(Device device);

// The driver, NVRTC and the cache folder, each with its version or path, or what is wrong with it.
std::vector<std::pair<std::string, std::string>> status();

// For tests: a GPU whose memory is the host's.
struct Emulation {
  auto operator<=>(const Emulation&) const = default;

  // Stands in for both the driver and NVRTC.
  std::string library;
  std::string cacheFolder;
  int multiprocessors;
  // Otherwise dynamic kernels wait for their best code, which makes runs repeatable.
  bool startsGeneric;
};

// While there is one, new programs run their kernels on it, and so take CPU tensors.
void setEmulation(std::optional<Emulation> emulation);
bool isEmulating();

}  // namespace gk::cuda
