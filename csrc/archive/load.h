// Runs the files that torch_gk.save writes, with no Python. It is installed as <torch_gk/load.h>.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gk {

class Method;

// Copies share weights and state. Any number of threads may call one, and calls that touch state
// take turns. Errors are c10's.
class LoadedProgram {
 public:
  using Values = std::vector<c10::IValue>;

  explicit LoadedProgram(std::vector<std::shared_ptr<const Method>> methods)
      : methods_(std::move(methods)) {}

  // Arguments and results are flat: the tensors and dynamic integers in the order of export, with
  // no constants. A single exported program is the method "forward".
  Values run(std::string_view method, Values arguments = {}) const;
  Values forward(Values arguments) const { return run("forward", std::move(arguments)); }

  std::vector<std::string> methods() const;
  // "forward(ids: i64[s0, s1], mask: i64[s0, s1])"
  std::string signature(std::string_view method) const;

 private:
  const Method& find(std::string_view method) const;

  std::vector<std::shared_ptr<const Method>> methods_;
};

// Compiles the file for `device`, or for where it was exported, and maps its weights. Throws
// c10::ValueError if it is damaged or newer, or calls an operator that this process lacks.
LoadedProgram load(const std::filesystem::path& path, std::optional<c10::Device> device = {});
// The same from a file's bytes, which it copies.
LoadedProgram load(std::span<const std::byte> buffer, std::optional<c10::Device> device = {});

}  // namespace gk
