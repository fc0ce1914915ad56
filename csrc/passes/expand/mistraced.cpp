#include "passes/expand/mistraced.h"

#include <algorithm>

namespace gk::expanders {
namespace {

bool isMistraced(const Node& node) {
  if (!node.call || !node.type.isTensor() || node.inputs.empty()) return false;
  const std::string& target = node.call->target;
  if (target != "aten._softmax_backward_data.default" &&
      target != "aten._log_softmax_backward_data.default") {
    return false;
  }
  const Type& grad = node.input(0)->type;
  return grad.isTensor() && node.dtype() != softmaxGradientType(grad, node.dtype());
}

}  // namespace

DType softmaxGradientType(const Type& grad, DType requested) {
  const bool narrows = grad.dtype == DType::F32 && requested == DType::F16;
  return narrows && grad.device.kind == Device::Kind::Cuda ? requested : grad.dtype;
}

void forgetMistracedTypes(Graph& graph) {
  std::vector<bool> isWrong(graph.size());
  const auto hasWrongType = [&](const Node* node) -> bool { return isWrong[node->id]; };
  for (Node* node : graph.nodes()) {
    isWrong[node->id] = isMistraced(*node) || std::ranges::any_of(node->inputs, hasWrongType);
    if (isWrong[node->id]) node->type = {};
  }
}

}  // namespace gk::expanders
