#include "passes/expand/destinations.h"

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

bool changesPart(const Node* node) {
  const Expander* expander = expanderOf(node);
  return expander && expander->traits.writes && !node->inputs.empty();
}

bool isStored(const Node* node) {
  const Node* maker = node->op == Op::Item ? node->input(0) : node;
  return changesPart(maker) || (maker->call && !expanderOf(maker));
}

}  // namespace

std::vector<Destination> findDestinations(const Graph& graph) {
  // By id: the tensor that it is a changed version of.
  std::vector<const Node*> originals;
  std::vector<bool> isAssigned(graph.size());
  for (Node* node : graph.nodes()) {
    originals.push_back(changesPart(node) ? originals[storageOf(node->input(0))->id] : node);
    if (isAssignment(*node) && !node->inputs.empty())
      isAssigned[node->input(0)->id] = node->input(0)->op == Op::Input;
  }
  std::vector<Destination> destinations(graph.size());
  for (const Node* node : graph.nodes()) {
    if (!changesPart(node)) continue;
    const Expander* maker = expanderOf(storageOf(node->input(0)));
    if (maker && maker->traits.uninitialized) destinations[node->id] = Destination::Unset;
    if (isStored(storageOf(node->input(0)))) destinations[node->id] = Destination::Stored;
    if (isAssigned[originals[node->id]->id]) destinations[node->id] = Destination::Input;
  }
  return destinations;
}

}  // namespace gk::expanders
