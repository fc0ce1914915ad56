#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "driver/gpu.h"

namespace gk::cuda {

// One CUDA kernel on its way from source to a loaded function.
class Module : public std::enable_shared_from_this<Module> {
 public:
  Module(Gpu& gpu, std::string source, std::string name, bool fastMath);

  const std::string& source() const { return source_; }

  // Calls must not overlap.
  void compileInBackground(Urgency urgency);
  // Whether function() will neither wait for the compiler nor report its failure.
  bool isCompiled() const { return compiled_; }
  // Why it does not compile. Empty until that is known.
  std::string_view failure() const { return failed_ ? error_ : std::string_view(); }
  // Compiles and loads, as far as that is still to do. Throws Unsupported if it does not compile.
  // Needs a Gpu::Scope.
  CUfunction function();

  // A CUDA graph has captured a launch, and may replay it at any time.
  void pin() { pinned_ = true; }
  bool isPinned() const { return pinned_; }
  void unload();

 private:
  void compile() noexcept;
  void load();

  Gpu& gpu_;
  const std::string source_, name_;
  const bool fastMath_;
  std::optional<Urgency> queued_;
  std::atomic<bool> compiled_ = false, failed_ = false, pinned_ = false;

  std::mutex mutex_;
  std::string image_, error_;
  CUmodule module_ = nullptr;
  CUfunction function_ = nullptr;
};

}  // namespace gk::cuda
