#include "manifest/calling_convention.h"

#include "support/text.h"

namespace gk {
namespace {

void append(std::vector<std::string>& all, const std::vector<std::string>& more) {
  all.insert(all.end(), more.begin(), more.end());
}

}  // namespace

std::vector<std::string> Nesting::paths(const std::string& root) const {
  if (kind == Kind::Value) return {root};
  std::vector<std::string> all;
  for (size_t i = 0; i < children.size(); ++i) append(all, children[i].paths(root + stepTo(i)));
  return all;
}

std::string Nesting::stepTo(size_t child) const {
  if (keys.empty()) return str('[', child, ']');
  if (const auto* number = keys[child].as<int64_t>()) return str('[', *number, ']');
  const std::string& name = *keys[child].as<std::string>();
  return kind == Kind::Record ? "." + name : str("[\"", name, "\"]");
}

std::vector<std::string> CallingConvention::argumentNames() const {
  std::vector<std::string> all;
  for (size_t i = 0; i < parameters.children.size(); ++i)
    append(all, parameters.children[i].paths(nameOf(i)));
  return all;
}

const std::string& CallingConvention::nameOf(size_t parameter) const {
  return *parameters.keys[parameter].as<std::string>();
}

}  // namespace gk
