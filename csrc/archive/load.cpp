#include "archive/load.h"

#include <algorithm>

#include "archive/method.h"
#include "support/text.h"

namespace gk {

LoadedProgram::Values LoadedProgram::run(std::string_view method, Values arguments) const {
  find(method).run(arguments);
  return arguments;
}

std::vector<std::string> LoadedProgram::methods() const {
  std::vector<std::string> names;
  for (const auto& method : methods_) names.push_back(method->name());
  return names;
}

std::string LoadedProgram::signature(std::string_view method) const {
  return find(method).signature();
}

const Method& LoadedProgram::find(std::string_view method) const {
  const auto found = std::ranges::find(methods_, method, &Method::name);
  TORCH_CHECK_VALUE(found != methods_.end(), "the program has no method ", method, ", but ",
                    join(methods()));
  return **found;
}

LoadedProgram load(const std::filesystem::path& path, std::optional<c10::Device> device) {
  return LoadedProgram(loadMethods(path, device));
}

LoadedProgram load(std::span<const std::byte> buffer, std::optional<c10::Device> device) {
  return LoadedProgram(loadMethods(buffer, device));
}

}  // namespace gk
