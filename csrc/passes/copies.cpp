#include "passes/copies.h"

#include <unordered_set>

#include "passes/rewrite.h"

namespace gk {
namespace {

// What happens to a node's value, directly or through views.
struct Uses {
  bool readByCall = false;
  bool assigned = false;
  bool crossesBarrier = false;
  int lastReader = -1;
};

std::vector<Uses> findUses(const Graph& graph) {
  std::vector<int> barriersBefore(graph.size());
  int barriers = 0;
  for (const Node* node : graph.nodes()) {
    barriersBefore[node->id] = barriers;
    barriers += node->effect() == Effect::Barrier;
  }
  std::vector<Uses> uses(graph.size());
  for (size_t id = graph.size(); id-- > 0;) {
    const Node& user = *graph.nodes()[id];
    const Uses inherited = user.kind() == OpKind::View ? uses[id] : Uses{};
    for (const Node* input : user.inputs) {
      Uses& use = uses[input->id];
      use.readByCall |= inherited.readByCall || readsMemory(&user);
      use.assigned |= inherited.assigned || user.op == Op::Assign;
      use.lastReader = std::max({use.lastReader, inherited.lastReader, user.id});
      use.crossesBarrier |=
          inherited.crossesBarrier || barriersBefore[id] != barriersBefore[input->id];
    }
  }
  return uses;
}

// Whether a call could read the operand of `copy` in its place.
bool operandIsLaidOutAlike(const Node& copy) {
  const Node* base = baseOf(copy.input(0));
  const bool isInMemory =
      base->kind() == OpKind::Structure || base->op == Op::Copy || isWrite(base);
  return isInMemory && copy.input(0)->type == copy.type;
}

// By id, the copies that let a write take over their operand's memory while they are in use.
std::vector<bool> findSnapshots(const Graph& graph, const std::vector<Uses>& uses) {
  std::vector<int> writtenAt(graph.size(), std::numeric_limits<int>::max());
  for (const Node* write : graph.writes()) {
    const Node* base = destinationOf(write);
    if (base->op == Op::Copy) writtenAt[storageOf(base->input(0))->id] = write->id;
  }
  std::vector<bool> isSnapshot(graph.size());
  for (const Node* copy : graph.nodesOf(Op::Copy))
    isSnapshot[copy->id] = uses[copy->id].lastReader > writtenAt[storageOf(copy->input(0))->id];
  return isSnapshot;
}

// By id, the outputs that only copy a write which nothing else can come to see or change.
std::vector<bool> findHandovers(const Graph& graph, std::vector<bool> escapes) {
  std::vector<bool> isHandedOver(graph.size()), mayChange(graph.size());
  for (const Node* node : graph.nodes()) {
    if (isWrite(node)) mayChange[destinationOf(node)->id] = true;
    if (node->effect() != Effect::Barrier) continue;
    for (Node* operand : node->inputs) mayChange[storageOf(operand)->id] = true;
  }
  for (const Node* copy : graph.outputs) {
    if (copy->op != Op::Copy || mayChange[copy->id]) continue;
    const Node* write = copy->input(0);
    if (!isWrite(write) || escapes[write->id] || write->type != copy->type) continue;
    isHandedOver[copy->id] = escapes[write->id] = true;
  }
  return isHandedOver;
}

}  // namespace

bool dropUnobservedCopies(Graph& graph) {
  const std::vector<bool> escapes = findEscaping(graph);
  const std::vector<Uses> uses = findUses(graph);
  const std::vector<bool> outlivesWrite = findSnapshots(graph, uses);
  std::unordered_set<int> assignedInputs;
  for (const Node* assign : graph.nodesOf(Op::Assign)) assignedInputs.insert(assign->input(0)->id);
  const std::vector<bool> isHandedOver = findHandovers(graph, escapes);

  return rewrite(graph, [&](Builder&, const Node& node) -> Node* {
    if (isHandedOver[node.id]) return node.input(0);
    if (node.op != Op::Copy || isStaged(&node) || escapes[node.id] || outlivesWrite[node.id])
      return nullptr;
    Node* source = node.input(0);
    if (source->type.device != node.type.device) return nullptr;
    const Uses& use = uses[node.id];
    if (use.crossesBarrier) return nullptr;
    if (use.readByCall && !operandIsLaidOutAlike(node)) return nullptr;
    // Inputs come first, so they keep their ids.
    const bool isSnapshot = assignedInputs.contains(storageOf(source)->id);
    return isSnapshot && (use.assigned || use.readByCall) ? nullptr : source;
  });
}

}  // namespace gk
