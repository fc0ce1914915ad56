#include "passes/op_names.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "aten/facts.h"
#include "aten/flag_names.h"
#include "options/nearest.h"
#include "passes/expand/table.h"

namespace gk {
namespace {

using Alias = std::pair<std::string_view, std::string_view>;

// clang-format off
// MindSpore's names, where they are more than ATen's in another case. These match exactly.
constexpr Alias kMindSporeNames[] = {
    {"Assign", "copy"}, {"BatchMatMul", "bmm"}, {"BroadcastTo", "expand"}, {"Cast", "to"},
    {"Equal", "eq"}, {"FloorDiv", "floor_divide"}, {"FloorMod", "remainder"}, {"Greater", "gt"},
    {"GreaterEqual", "ge"}, {"Less", "lt"}, {"LessEqual", "le"}, {"MatMul", "mm"},
    {"Mod", "fmod"}, {"NotEqual", "ne"}, {"RealDiv", "div"}, {"ReduceAll", "all"},
    {"ReduceAny", "any"}, {"ReduceMax", "amax"}, {"ReduceMean", "mean"}, {"ReduceMin", "amin"},
    {"ReduceSum", "sum"}, {"Select", "where"}, {"StridedSlice", "slice"}, {"Tile", "repeat"},
    {"TransData", "clone"}, {"Transpose", "permute"},
};
// clang-format on

bool dropPrefix(std::string_view& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return true;
}

const std::vector<std::string>& knownNames() {
  static const std::vector<std::string> names = [] {
    std::set<std::string> unique = libraryFlagNames();
    for (const auto& [target, expander] : expanders::table()) unique.insert(expander.flagName);
    return std::vector(unique.begin(), unique.end());
  }();
  return names;
}

}  // namespace

std::string resolveOpName(std::string_view typed) {
  const size_t colons = typed.find("::");
  std::string dotted = colons == std::string::npos
                           ? str(typed)
                           : str(typed.substr(0, colons), ".", typed.substr(colons + 2));
  std::string_view name = dotted;
  bool namesNamespace = dotted != typed || dropPrefix(name, "torch.ops.");
  for (const auto* prefix : {"torch.nn.functional.", "torch.", "F.", "aten.", "prims."}) {
    if (dropPrefix(name, prefix)) namesNamespace = false;
  }
  if (namesNamespace && name.find('.') != name.npos) return flagNameOf(name);

  const auto* alias = std::ranges::find(kMindSporeNames, name, &Alias::first);
  if (alias != std::end(kMindSporeNames)) return std::string(alias->second);
  const std::string wanted = looseForm(flagNameOf(str("aten.", name)));
  const auto known = std::ranges::find(knownNames(), wanted, looseForm);
  if (known != knownNames().end()) return *known;
  // A namespace alone matches no op. Without its prefix it would read back as a misspelling.
  if (dotted.starts_with("torch.ops.") && std::ranges::count(dotted, '.') == 2) return dotted;

  std::vector<std::string> suggestions = knownNames();
  std::ranges::move(flagSynonyms(), std::back_inserter(suggestions));
  for (const auto& [spelling, meaning] : kMindSporeNames) suggestions.emplace_back(spelling);
  throw unknownName("op", name, suggestions);
}

}  // namespace gk
