#pragma once

#include <memory>
#include <string>

#include "codegen/cpu/loop.h"
#include "codegen/cpu/sweeps.h"

namespace gk::cpu {

// A nest's sweeps, with a loop for each.
struct NestCode {
  std::string source() const;

  Sweeps sweeps;
  std::vector<std::unique_ptr<Loop>> loops;
};

// The most nests whose code is remembered. The least recently used goes first.
inline constexpr size_t kCodeCacheCapacity = 2048;

// All of a nest that its code depends on.
std::string signatureOf(const Kernel& kernel, const LoopNest& nest);

// Shared by all kernels and sizes with the same signature, pattern and target.
std::shared_ptr<const NestCode> codeFor(const Kernel& kernel, const LoopNest& nest,
                                        const std::string& signature, const Pattern& pattern,
                                        Target target);

}  // namespace gk::cpu
