#include "passes/library/freezing.h"

#include <algorithm>

#include "passes/library/calls.h"
#include "passes/rewrite.h"

namespace gk {
namespace {

using namespace library;  // NOLINT(google-build-using-namespace)

bool isPure(const Node& node) {
  if (node.op == Op::Item) return true;
  return node.call && node.effect() == Effect::None && !node.call->keep &&
         (node.call->target.starts_with("aten.") || node.call->target.starts_with("mkldnn."));
}

bool isLibraryCall(const Node& node) {
  return isImageConvolution(node) || (node.call && node.call->standsIn);
}

// Whether `item` is the result of a batch norm that can fold into a convolution.
bool isFoldable(const Node& item, const std::vector<bool>& isFrozen,
                const std::vector<std::vector<Node*>>& users) {
  if (item.op != Op::Item || item.dims[0] != 0) return false;
  const Node& norm = *item.input(0);
  if (!isCallOf(norm, "aten._native_batch_norm_legit_no_training.default")) return false;
  const Node* convolution = operandAt(norm, 0);
  const auto restIsFrozen = [&](const Node& call) {
    return std::ranges::all_of(std::span(call.inputs).subspan(1),
                               [&](const Node* operand) { return isFrozen[operand->id]; });
  };
  // Training changes the statistics unannounced, which only a look at their values shows.
  return item.type.device.kind == Device::Kind::Cpu && convolution &&
         isImageConvolution(*convolution) && users[convolution->id].size() == 1 &&
         item.type == convolution->type && restIsFrozen(*convolution) && restIsFrozen(norm);
}

Node* foldedConvolution(Builder& builder, const Node& norm) {
  Node convolution = *operandAt(norm, 0);
  const Node* weight = operandAt(convolution, 1);
  const auto widened = [&](Node* x) {
    const Size dtype = atenCodeOf(computeType(weight->dtype()));
    return emit(builder, "aten.to.dtype", {x, dtype, Argument{false}, Argument{false}, kNone});
  };
  const auto binary = [&](const std::string& op, Node* a, const Given& b) {
    return emit(builder, "aten." + op + ".Tensor", {a, b, Size(1)});
  };
  const auto multiply = [&](Node* a, Node* b) { return emit(builder, "aten.mul.Tensor", {a, b}); };
  const auto narrowed = [&](Node* x, Type type) {
    const Size dtype = atenCodeOf(type.dtype);
    return emit(builder, "aten._to_copy.default",
                {x, dtype, kNone, kNone, kNone, Argument{false}, kNone}, std::move(type));
  };

  Node* scale = emit(builder, "aten.rsqrt.default",
                     {binary("add", widened(operandAt(norm, 4)), norm.call->arguments.at(6))});
  if (Node* gain = operandAt(norm, 1)) scale = multiply(scale, gain);
  Node* shift = emit(builder, "aten.neg.default", {widened(operandAt(norm, 3))});
  if (Node* bias = operandAt(convolution, 2)) shift = binary("add", shift, bias);
  shift = multiply(shift, scale);
  if (Node* bias = operandAt(norm, 2)) shift = binary("add", shift, bias);
  Node* perFilter =
      emit(builder, "aten.reshape.default", {scale, Sizes{weight->shape()[0], 1, 1, 1}});

  Call call = *convolution.call;
  for (int position : {0, 1, 2}) call.arguments[position] = {Argument::Operand{position}};
  convolution.inputs = {
      operandAt(convolution, 0),
      narrowed(multiply(operandAt(convolution, 1), perFilter), weight->type),
      narrowed(shift, Type::tensor(weight->dtype(), {weight->shape()[0]}, weight->type.device))};
  convolution.call = std::make_shared<const Call>(std::move(call));
  return builder.graph().add(std::move(convolution));
}

}  // namespace

std::vector<bool> findFrozen(const Graph& graph) {
  std::vector<bool> isMutated(graph.size());
  for (const Node* node : graph.nodes()) {
    if (node->effect() != Effect::Barrier) continue;
    for (Node* operand : node->inputs) isMutated[storageOf(operand)->id] = true;
  }
  std::vector<bool> isFrozen;
  for (const Node* node : graph.nodes()) {
    const bool follows = isPure(*node) && !node->inputs.empty() &&
                         std::ranges::all_of(node->inputs, [&](const Node* operand) {
                           return isFrozen[operand->id];
                         });
    isFrozen.push_back((node->frozen || follows) && !isMutated[node->id] && isStatic(node->type));
  }
  return isFrozen;
}

bool foldBatchNorms(Graph& graph) {
  if (std::ranges::none_of(graph.inputs(), &Node::frozen)) return false;
  const std::vector<bool> isFrozen = findFrozen(graph);
  const auto users = graph.users();
  std::vector<bool> folds;
  for (const Node* node : graph.nodes()) folds.push_back(isFoldable(*node, isFrozen, users));
  return rewrite(graph, [&](Builder& builder, const Node& node) {
    return folds[node.id] ? foldedConvolution(builder, *node.input(0)) : nullptr;
  });
}

bool hoistFrozenOperands(Graph& graph, Preparation& preparation) {
  if (std::ranges::none_of(graph.inputs(), &Node::frozen)) return false;
  const std::vector<bool> isFrozen = findFrozen(graph);
  std::vector<const Node*> hoisted;
  for (const Node* node : graph.nodes()) {
    if (node->frozen && node->op != Op::Input) hoisted.push_back(node);
    if (isFrozen[node->id] || !isLibraryCall(*node)) continue;
    for (Node* operand : node->inputs) {
      const bool isComputed = isFrozen[operand->id] && !storageOf(operand)->frozen;
      if (isComputed && std::ranges::count(hoisted, operand) == 0) hoisted.push_back(operand);
    }
  }
  if (hoisted.empty() && preparation.assumptions.empty()) return false;

  Graph main;
  main.requirements = graph.requirements;
  std::vector<Node*> inMain(graph.size()), inPreparation(graph.size());
  for (const Node* input : graph.inputs()) {
    if (isFrozen[input->id]) {
      preparation.sources.push_back(static_cast<int>(main.inputs().size()));
      inPreparation[input->id] = preparation.graph.addInput(input->type, input->name);
    }
    inMain[input->id] = main.add(*input);
  }
  std::vector<Node*> prepared(graph.size());
  for (const Node* node : hoisted) prepared[node->id] = main.addInput(node->type, "prepared");
  for (const Node* node : graph.nodes()) {
    if (node->op == Op::Input) continue;
    if (isFrozen[node->id])
      inPreparation[node->id] = preparation.graph.addCopy(*node, inPreparation);
    Node* copy = inMain[node->id] = main.addCopy(*node, inMain);
    if (node->frozen) inMain[node->id] = prepared[node->id];
    // Others might hand the prepared tensor to the caller, who could then change it.
    if (!isLibraryCall(*node)) continue;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (Node* ready = prepared[node->input(i)->id]) copy->inputs[i] = ready;
    }
  }
  for (const Node* node : hoisted) preparation.graph.outputs.push_back(inPreparation[node->id]);
  for (const Node* output : graph.outputs) main.outputs.push_back(inMain[output->id]);
  preparation.graph.removeDeadNodes();
  graph = std::move(main);
  return true;
}

}  // namespace gk
