#include "passes/rewrite.h"

namespace gk {

bool rewrite(Graph& graph, const Rule& rule) {
  Graph result;
  result.requirements = graph.requirements;
  Builder builder(result);
  std::vector<Node*> mapped(graph.size());
  std::vector<bool> isRetyped(graph.size());
  bool changed = false;
  for (Node* node : graph.nodes()) {
    const bool isStale = node->kind() == OpKind::View && isRetyped[node->input(0)->id];
    for (Node*& input : node->inputs) input = mapped[input->id];
    if (isStale) node->type.layout = derivedLayout(*node);
    builder.device = node->type.device;
    builder.origin = node->origin;
    Node* replacement = node->op == Op::Input ? nullptr : rule(builder, *node);
    changed |= replacement != nullptr;
    const int id = node->id;
    isRetyped[id] = isStale || (replacement && replacement->type != node->type);
    mapped[id] = replacement ? replacement : result.add(std::move(*node));
  }
  for (const Node* output : graph.outputs) result.outputs.push_back(mapped[output->id]);
  graph = std::move(result);
  return changed;
}

std::vector<bool> findEscaping(const Graph& graph) {
  std::vector<bool> escapes(graph.size());
  for (const Node* output : graph.outputs) escapes[output->id] = true;
  for (size_t id = graph.size(); id-- > 0;) {
    const Node& node = *graph.nodes()[id];
    const bool sharesStorage = node.kind() == OpKind::View || node.op == Op::Item;
    const bool exposes = node.call && (node.call->aliases || node.effect() == Effect::Barrier);
    if (isWrite(&node)) escapes[node.input(0)->id] = true;
    if (exposes || (sharesStorage && escapes[id])) {
      for (const Node* input : node.inputs) escapes[input->id] = true;
    }
  }
  return escapes;
}

}  // namespace gk
