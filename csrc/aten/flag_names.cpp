#include "aten/flag_names.h"

#include <algorithm>
#include <utility>

#include "aten/facts.h"

namespace gk {
namespace {

using Synonym = std::pair<std::string_view, std::string_view>;

// clang-format off
// Ops that reach the backend under another name than the one in the user's program.
constexpr Synonym kSynonyms[] = {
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
    {"constant_pad_nd", "pad"}, {"unsafe_index", "index"},
    {"unsafe_index_put", "index_put"}, {"embedding_bag_forward_only", "embedding_bag"},
    {"true_divide", "div"},
    {"concat", "cat"}, {"tile", "repeat"}, {"broadcast_to", "expand"}, {"clip", "clamp"},
    {"conv1d", "convolution"}, {"conv2d", "convolution"}, {"conv3d", "convolution"},
    {"conv_transpose1d", "convolution"}, {"conv_transpose2d", "convolution"},
    {"conv_transpose3d", "convolution"},
    {"max_pool2d_with_indices", "max_pool2d"},
    {"max_pool2d_with_indices_backward", "max_pool2d_backward"},
};
// clang-format on

std::string canonicalName(std::string_view name) {
  name = name.substr(0, name.find('.'));
  while (name.starts_with('_')) name.remove_prefix(1);
  while (name.ends_with('_')) name.remove_suffix(1);
  for (const std::string_view prefix : {"foreach_", "native_", "special_"}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  if (name.starts_with("scaled_dot_product_") && name.find("attention") != std::string::npos) {
    return name.ends_with("backward") ? "scaled_dot_product_attention_backward"
                                      : "scaled_dot_product_attention";
  }
  const auto* synonym = std::ranges::find(kSynonyms, name, &Synonym::first);
  return std::string(synonym == std::end(kSynonyms) ? name : synonym->second);
}

}  // namespace

std::string flagNameOf(std::string_view target) {
  if (isPyTorchs(target)) return canonicalName(target.substr(target.find('.') + 1));
  // A custom operator keeps its namespace and loses its overload.
  return std::string(target.substr(0, target.find('.', target.find('.') + 1)));
}

std::vector<std::string> flagSynonyms() {
  std::vector<std::string> spellings;
  for (const auto& [spelling, meaning] : kSynonyms) spellings.emplace_back(spelling);
  return spellings;
}

}  // namespace gk
