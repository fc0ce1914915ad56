#include "runtime/interpreter.h"

#include <c10/core/InferenceMode.h>

#include <map>

#include "runtime/control_flow.h"

namespace gk {

Interpreter::Interpreter(Graph transcription, Autograd autograd)
    : graph_(std::move(transcription)), bound_(graph_.size()) {
  // Binding turns numbers into tensors, which autograd may later have to save.
  const c10::InferenceMode ordinaryTensors(false);
  std::map<Callee, std::shared_ptr<const Interpreter>> callees;
  const auto makeRunner = [&](const Callee& callee) -> Runner {
    std::shared_ptr<const Interpreter>& inner = callees[callee];
    if (!inner) inner = std::make_shared<const Interpreter>(callee.transcription(), autograd);
    return [inner](Stack& stack, InterruptCheck check) {
      stack = inner->run(std::move(stack), {}, check);
    };
  };
  std::vector<bool> isUsedLater(graph_.size());
  for (const Node* output : graph_.outputs) isUsedLater[output->id] = true;
  for (size_t id = graph_.size(); id-- > 0;) {
    const Node* node = graph_.nodes()[id];
    BoundNode& bound = bound_[node->id];
    if (const Call* call = node->call.get()) {
      bound.call = isControlFlow(call->target) ? bindControlFlow(*call, makeRunner)
                                               : bindCall(*call, false, autograd);
    }
    if (!isUsedLater[node->id]) bound.releases.push_back(node->id);
    for (const Node* operand : node->inputs) {
      bound.operands.push_back(operand->id);
      if (!isUsedLater[operand->id]) bound.releases.push_back(operand->id);
      isUsedLater[operand->id] = true;
    }
  }
}

Stack Interpreter::run(Stack inputs, const Observer& observer,
                       InterruptCheck checkInterrupt) const {
  TORCH_CHECK(inputs.size() == graph_.inputs().size(), "the graph takes ", graph_.inputs().size(),
              " inputs, not ", inputs.size());
  Stack values(graph_.size()), scratch;
  for (size_t i = 0; i < inputs.size(); ++i) values[graph_.inputs()[i]->id] = std::move(inputs[i]);
  for (const Node* node : graph_.nodes()) {
    const BoundNode& bound = bound_[node->id];
    const BoundCall::Operands operands{values, bound.operands, checkInterrupt};
    c10::IValue& value = values[node->id];
    if (bound.call) {
      if (checkInterrupt) checkInterrupt();
      if (observer.beforeCall) observer.beforeCall(*node, operands);
      value = bound.call->run(operands, scratch);
    } else if (node->op == Op::Item) {
      value = elementsOf(operands[0]).at(node->dims[0]);
    }
    if (observer.afterNode) observer.afterNode(*node, value);
    for (const int dead : bound.releases) values[dead] = {};
  }
  Stack outputs;
  for (const Node* output : graph_.outputs) outputs.push_back(values[output->id]);
  return outputs;
}

}  // namespace gk
