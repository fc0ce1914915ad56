#pragma once

#include <ATen/core/ivalue.h>

#include <filesystem>
#include <span>

#include "archive/argument_check.h"
#include "archive/state_lock.h"
#include "manifest/manifest.h"
#include "runtime/program.h"

namespace gk {

// One method of a saved program, compiled. Any number of threads may call it.
class Method {
 public:
  // `stateLock` is null unless some of the weights are state.
  Method(Manifest::Method entry, Graph graph, const Options& options, Stack weights,
         std::shared_ptr<StateLock> stateLock);

  // Replaces the flat arguments on `stack` with the flat results. Errors are c10's.
  void run(Stack& stack, InterruptCheck checkInterrupt = nullptr) const;

  const std::string& name() const { return entry_.name; }
  const CallingConvention& convention() const { return entry_.convention; }
  std::string signature() const { return name() + "(" + check_.signature() + ")"; }
  const Program& program() const { return program_; }

 private:
  const Manifest::Method entry_;
  const ArgumentCheck check_;
  const Program program_;
  const Stack weights_;
  const std::shared_ptr<StateLock> stateLock_;
};

using Methods = std::vector<std::shared_ptr<const Method>>;

// Both throw c10::ValueError for whatever is wrong with the file.
Methods loadMethods(const std::filesystem::path& path, std::optional<c10::Device> device);
Methods loadMethods(std::span<const std::byte> bytes, std::optional<c10::Device> device);

}  // namespace gk
