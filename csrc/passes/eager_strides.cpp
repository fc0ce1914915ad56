#include "passes/eager_strides.h"

#include <algorithm>

#include "aten/facts.h"
#include "passes/expand/table.h"

namespace gk {
namespace {

// Whether eager orders the result's dimensions as those of the operands.
bool takesAfterOperands(const Node& node) {
  const Call& call = *node.call;
  if (call.target == "aten._to_copy.default" || call.target == "aten.clone.default")
    return !call.arguments.empty() && call.arguments.back().as<Argument::None>();
  const expanders::Expander* expander = expanders::table().find(call.target);
  return expander && expander->traits.result == expanders::Traits::Result::LikeOperands &&
         std::ranges::all_of(node.inputs, [&](const Node* x) { return x->rank() <= node.rank(); });
}

bool readsOnlyValues(const Node* user) {
  return user->call && user->call->target.starts_with("aten.") && !user->call->aliases &&
         user->effect() != Effect::Barrier;
}

// Whether the strides change in a dimension where they matter.
bool layOutLikeOperands(Node& node) {
  std::vector<const Type*> operands;
  for (const Node* operand : node.inputs) {
    if (operand->type.isTensor()) operands.push_back(&operand->type);
  }
  const Sizes strides = denseStrides(node.shape(), dimensionOrder(node.shape(), operands));
  for (int dim = 0; dim < node.rank(); ++dim) {
    if (node.shape()[dim] == 1 || strides[dim].hint() == node.type.layout->strides[dim].hint())
      continue;
    node.type.layout = Layout{strides};
    return true;
  }
  return false;
}

}  // namespace

bool correctTracedStrides(Graph& graph) {
  const auto isSuspect = [](const Node* node) {
    return node->call && node->rank() > 1 && isTracedWithWrongStrides(node->call->target);
  };
  if (std::ranges::none_of(graph.nodes(), isSuspect)) return false;
  const auto users = graph.users();
  std::vector<bool> isCorrected(graph.size());
  for (Node* node : graph.nodes()) {
    if (!node->call || !node->type.layout || node->effect() != Effect::None) continue;
    const bool inherits =
        std::ranges::any_of(node->inputs, [&](const Node* x) { return isCorrected[x->id]; });
    if ((isSuspect(node) || (inherits && takesAfterOperands(*node))) &&
        std::ranges::all_of(users[node->id], readsOnlyValues)) {
      isCorrected[node->id] = layOutLikeOperands(*node);
    }
  }
  return std::ranges::count(isCorrected, true) > 0;
}

}  // namespace gk
