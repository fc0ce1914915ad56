#include "fusion/roots.h"

#include <limits>

#include "loops/fragment.h"
#include "passes/rewrite.h"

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
    lastRoot = std::max(lastRoot, other.lastRoot);
  }

  const Node* frame = nullptr;
  const Node* root = nullptr;
  bool isRepeated = false;
  // The id of the last root that computes it.
  int lastRoot = -1;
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
         node->op == Op::Contract || isWrite(node);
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

// By id, the write that a node must run before: one that overwrites what it reads or, for a check,
// one that the caller would see.
std::vector<int> findDeadlines(const Graph& graph) {
  constexpr int kNone = std::numeric_limits<int>::max();
  std::vector<int> deadlines(graph.size(), kNone), overwrittenAt(graph.size(), kNone);
  int nextVisibleWrite = kNone;
  for (size_t id = graph.size(); id-- > 0;) {
    const Node* node = graph.nodes()[id];
    if (isWrite(node)) overwrittenAt[destinationOf(node)->id] = node->id;
    if (isWrite(node) && overwritesInput(node)) nextVisibleWrite = node->id;
    if (node->kind() == OpKind::View) continue;
    int& deadline = deadlines[node->id];
    if (node->op == Op::Check) deadline = nextVisibleWrite;
    for (Node* operand : node->inputs)
      deadline = std::min(deadline, overwrittenAt[storageOf(operand)->id]);
  }
  return deadlines;
}

}  // namespace

bool isFreeToRepeat(const Node* node) {
  if (node->op != Op::Cast) return node->kind() == OpKind::View || node->kind() == OpKind::Source;
  // Positions are worked out in 32 bits to begin with.
  const bool isPosition = node->dtype() == DType::I32 && baseOf(node->input(0))->op == Op::Iota;
  return isPosition || widens(node->input(0)->dtype(), node->dtype());
}

Roots chooseRoots(const Graph& graph, int sizeLimit) {
  Roots roots{std::vector<bool>(graph.size()), std::vector<bool>(graph.size()), epochsOf(graph)};
  // Must be computed at its own place in the graph.
  std::vector<bool> isPinned(graph.size());
  const std::vector<int> deadlines = findDeadlines(graph);
  std::vector<Reach> reaches(graph.size());
  std::vector<int> sizes(graph.size(), 1);
  for (Node* output : graph.outputs) roots.isObserved[baseOf(output)->id] = true;

  for (auto it = graph.nodes().rbegin(); it != graph.nodes().rend(); ++it) {
    const Node* node = *it;
    if (isWrite(node)) roots.isObserved[destinationOf(node)->id] = true;
    if (isStaged(node)) roots.isObserved[node->id] = true;
    if (readsMemory(node)) {
      for (Node* operand : node->inputs) roots.isObserved[baseOf(operand)->id] = true;
    }
    if (!isPrimitive(node)) continue;
    Reach reach = reaches[node->id];
    const bool isView = node->kind() == OpKind::View;
    bool isRoot = roots.isObserved[node->id] || isAlwaysRoot(node) ||
                  reach.lastRoot > deadlines[node->id] ||
                  (isPinned[node->id] && !isView && node->kind() != OpKind::Source);
    if (!isRoot && !isFreeToRepeat(node))
      isRoot = !reach.isOnce() || ++sizes[reach.root->id] > sizeLimit;
    roots.isRoot[node->id] = isRoot;
    if (isRoot) reach = {.frame = node, .root = node, .lastRoot = node->id};

    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const Node* operand = node->input(i);
      reaches[operand->id].add(reachThrough(node, i, reach));
      // What is written may read what it overwrites, and so needs a kernel to fall back on.
      if (overwrites(node) || (isView && isPinned[node->id]) ||
          roots.epoch[operand->id] != roots.epoch[node->id] ||
          operand->type.device != node->type.device) {
        isPinned[operand->id] = true;
      }
    }
  }
  return roots;
}

}  // namespace gk
