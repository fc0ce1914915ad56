#include "fusion/roots.h"

#include "loops/fragment.h"

namespace gk {
namespace {

// How a node's users reach it, if they were all inlined.
struct Reach {
  // They ask for each element once, at the coordinates of `frame`.
  bool isOnce() const { return frame && !isRepeated; }
  void add(const Reach& other) {
    isRepeated = isRepeated || other.isRepeated || (frame && frame != other.frame);
    frame = other.frame;
    root = other.root;
  }

  const Node* frame = nullptr;
  const Node* root = nullptr;
  bool isRepeated = false;
};

Reach reachThrough(const Node* user, size_t position, Reach reach) {
  const Node* operand = user->input(position);
  if (user->kind() == OpKind::Pointwise && operand->shape() == user->shape()) return reach;
  reach.frame = user;
  if (user->op == Op::Contract) {
    reach.isRepeated = true;
  } else if (user->op == Op::Gather || user->op == Op::Pad) {
    reach.isRepeated = reach.isRepeated || position == (user->op == Op::Gather ? 0 : 1);
  } else if (user->op == Op::View || user->kind() == OpKind::Pointwise) {
    reach.isRepeated =
        reach.isRepeated || !provablyAtMost(user->type.numel(), operand->type.numel());
  }
  return reach;
}

bool isAlwaysRoot(const Node* node) {
  return needsRows(node) || node->op == Op::Assign || node->op == Op::Concat ||
         node->op == Op::Contract;
}

std::vector<int> epochsOf(const Graph& graph) {
  std::vector<int> epochs;
  int epoch = 0;
  for (const Node* node : graph.nodes()) {
    const bool isBarrier =
        node->effect() == Effect::Barrier || (node->op == Op::Item && hasEffect(*node));
    epochs.push_back(isBarrier ? epoch + 1 : epoch);
    if (isBarrier) epoch += 2;
  }
  return epochs;
}

}  // namespace

bool isFreeToRepeat(const Node* node) {
  return node->kind() == OpKind::View || node->kind() == OpKind::Source ||
         (node->op == Op::Cast && widens(node->input(0)->dtype(), node->dtype()));
}

Roots chooseRoots(const Graph& graph, int sizeLimit) {
  Roots roots{std::vector<bool>(graph.size()), std::vector<bool>(graph.size()), epochsOf(graph)};
  // Must be computed at its own place in the graph.
  std::vector<bool> isPinned(graph.size());
  std::vector<Reach> reaches(graph.size());
  std::vector<int> sizes(graph.size(), 1);
  for (Node* output : graph.outputs) roots.isObserved[baseOf(output)->id] = true;

  for (auto it = graph.nodes().rbegin(); it != graph.nodes().rend(); ++it) {
    const Node* node = *it;
    if (!isPrimitive(node)) {
      for (Node* operand : node->inputs) roots.isObserved[baseOf(operand)->id] = true;
      continue;
    }
    Reach reach = reaches[node->id];
    const bool isView = node->kind() == OpKind::View;
    bool isRoot = roots.isObserved[node->id] || isAlwaysRoot(node) ||
                  (isPinned[node->id] && !isView && node->kind() != OpKind::Source);
    if (!isRoot && !isFreeToRepeat(node))
      isRoot = !reach.isOnce() || ++sizes[reach.root->id] > sizeLimit;
    roots.isRoot[node->id] = isRoot;
    if (isRoot) reach = {node, node};

    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Node* operand = node->input(i);
      reaches[operand->id].add(reachThrough(node, i, reach));
      // An assigned value must not wait until other assignments have overwritten its operands.
      if (node->op == Op::Assign || (isView && isPinned[node->id]) ||
          roots.epoch[operand->id] != roots.epoch[node->id] ||
          operand->type.device != node->type.device) {
        isPinned[operand->id] = true;
      }
    }
  }
  return roots;
}

}  // namespace gk
