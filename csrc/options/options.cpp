#include "options/options.h"

#include <algorithm>

namespace gk {
namespace {

bool has(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

bool OpFlags::allows(const std::string& op, bool byDefault) const {
  if (!only.empty()) return has(only, op);
  return (byDefault || has(enable, op)) && !has(disable, op);
}

bool OpFlags::asksFor(const std::string& op) const { return has(only, op) || has(enable, op); }

bool isPassEnabled(const Options& options, const std::string& stage, const std::string& name,
                   bool byDefault) {
  const std::string pass = stage + "." + name;
  return byDefault ? !has(options.disablePass, pass) : has(options.enablePass, pass);
}

}  // namespace gk
