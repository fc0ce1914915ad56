#include "passes/op_names.h"

#include <algorithm>
#include <set>
#include <utility>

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

// Ops that reach the backend under another name than the one in the user's program.
constexpr Alias kSynonyms[] = {
    {"to_copy", "to"}, {"convert_element_type", "to"}, {"type_as", "to"}, {"contiguous", "clone"},
    {"view", "reshape"}, {"unsafe_view", "reshape"}, {"t", "permute"}, {"transpose", "permute"},
    {"safe_softmax", "softmax"}, {"softmax_backward_data", "softmax_backward"},
    {"log_softmax_backward_data", "log_softmax_backward"}, {"batch_norm_legit", "batch_norm"},
    {"batch_norm_legit_functional", "batch_norm"}, {"batch_norm_legit_no_training", "batch_norm"},
    {"batch_norm_no_update", "batch_norm"}, {"batch_norm_with_update_functional", "batch_norm"},
    {"fused_rms_norm", "rms_norm"}, {"fused_rms_norm_backward", "rms_norm_backward"},
    {"nll_loss_forward", "nll_loss"}, {"nll_loss2d_forward", "nll_loss2d"},
    {"log_sigmoid_forward", "log_sigmoid"}, {"logsigmoid", "log_sigmoid"},
    {"prelu_kernel", "prelu"}, {"prelu_kernel_backward", "prelu_backward"},
    {"constant_pad_nd", "pad"}, {"unsafe_index", "index"}, {"true_divide", "div"},
    {"concat", "cat"}, {"tile", "repeat"}, {"broadcast_to", "expand"}, {"clip", "clamp"},
    {"conv1d", "convolution"}, {"conv2d", "convolution"}, {"conv3d", "convolution"},
    {"max_pool2d_with_indices", "max_pool2d"},
    {"max_pool2d_with_indices_backward", "max_pool2d_backward"},
};

constexpr std::string_view kLibraryOps[] = {
    "mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "matmul", "linear", "int_mm",
    "scaled_mm", "convolution", "convolution_backward", "scaled_dot_product_attention",
    "scaled_dot_product_attention_backward", "max_pool2d", "max_pool2d_backward", "avg_pool2d",
    "avg_pool2d_backward", "adaptive_avg_pool2d", "adaptive_avg_pool2d_backward", "scatter",
    "scatter_add", "scatter_reduce", "index_add", "index_put", "index_copy",
    "embedding_dense_backward", "embedding_bag", "sort", "topk", "nonzero",
};
// clang-format on

bool dropPrefix(std::string_view& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return true;
}

std::string canonicalName(std::string_view name) {
  name = name.substr(0, name.find('.'));
  while (dropPrefix(name, "_")) continue;
  while (name.ends_with('_')) name.remove_suffix(1);
  for (const auto* prefix : {"foreach_", "native_", "special_"}) dropPrefix(name, prefix);
  if (name.starts_with("scaled_dot_product_") && name.find("attention") != std::string::npos) {
    return name.ends_with("backward") ? "scaled_dot_product_attention_backward"
                                      : "scaled_dot_product_attention";
  }
  const auto* synonym = std::ranges::find(kSynonyms, name, &Alias::first);
  return std::string(synonym == std::end(kSynonyms) ? name : synonym->second);
}

const std::vector<std::string>& knownNames() {
  static const std::vector<std::string> names = [] {
    std::set<std::string> unique(std::begin(kLibraryOps), std::end(kLibraryOps));
    for (const auto& [target, expander] : expanders::table()) unique.insert(expander.flagName);
    return std::vector(unique.begin(), unique.end());
  }();
  return names;
}

}  // namespace

std::string flagNameOf(std::string_view target) {
  if (dropPrefix(target, "aten.") || dropPrefix(target, "prims.")) return canonicalName(target);
  // A custom operator keeps its namespace and loses its overload.
  return std::string(target.substr(0, target.find('.', target.find('.') + 1)));
}

std::string resolveOpName(std::string_view typed) {
  const size_t colons = typed.find("::");
  const std::string dotted = colons == std::string::npos
                                 ? str(typed)
                                 : str(typed.substr(0, colons), ".", typed.substr(colons + 2));
  std::string_view name = dotted;
  bool namesNamespace = dotted != typed || dropPrefix(name, "torch.ops.");
  for (const auto* prefix : {"torch.nn.functional.", "torch.", "F.", "aten.", "prims."}) {
    if (dropPrefix(name, prefix)) namesNamespace = false;
  }
  if (namesNamespace) return flagNameOf(name);

  const auto* alias = std::ranges::find(kMindSporeNames, name, &Alias::first);
  if (alias != std::end(kMindSporeNames)) return std::string(alias->second);
  const auto known = std::ranges::find(knownNames(), looseForm(canonicalName(name)), looseForm);
  if (known != knownNames().end()) return *known;

  std::vector<std::string> suggestions = knownNames();
  for (const auto& [spelling, meaning] : kSynonyms) suggestions.emplace_back(spelling);
  for (const auto& [spelling, meaning] : kMindSporeNames) suggestions.emplace_back(spelling);
  throw unknownName("op", name, suggestions);
}

bool isLibraryOp(const std::string& name) {
  return std::ranges::find(kLibraryOps, name) != std::end(kLibraryOps);
}

}  // namespace gk
