#include "passes/in_place.h"

#include <algorithm>
#include <limits>

#include "aten/facts.h"
#include "ir/builder.h"

namespace gk {
namespace {

constexpr int kAfterAll = std::numeric_limits<int>::max();

// Who reads a node's memory, directly or through views and aliases.
struct Readers {
  // The id of the last. An Assign's destination does not count, and an output is after all.
  int last = -1;
  int assigns = 0;
  // Code that is not ATen's may keep what it is given.
  bool mayKeep = false;
  bool mayMutate = false;
};

std::vector<Readers> findReaders(const Graph& graph) {
  std::vector<Readers> all(graph.size());
  for (const Node* node : graph.nodes()) {
    if (node->kind() == OpKind::View) continue;
    std::vector<Node*> operands = node->inputs;
    if (node->op == Op::Assign) operands.erase(operands.begin());
    // It may come to read what its base is copied from.
    if (isWrite(node)) operands.push_back(destinationOf(node)->input(0));
    for (Node* operand : operands) {
      Readers& readers = all[storageOf(operand)->id];
      readers.last = node->id;
      readers.assigns += node->op == Op::Assign;
      readers.mayKeep |= node->call && !node->call->target.starts_with("aten.");
      readers.mayMutate |= node->effect() == Effect::Barrier;
    }
  }
  for (Node* output : graph.outputs) {
    // An output that views an input shows whatever that comes to hold.
    if (storageOf(output)->op != Op::Input) all[storageOf(output)->id].last = kAfterAll;
  }
  return all;
}

// Whether nothing but this node has its memory.
bool isFresh(const Node* node) {
  if (node->op == Op::Copy || isWrite(node)) return true;
  const Call* call = (node->op == Op::Item ? node->input(0) : node)->call.get();
  return call && !call->aliases && (call->standsIn || isLibraryOp(call->target));
}

// Whether it is all of `base`, each element where it lies.
bool isWholly(Node* view, const Node* base, const Type& type) {
  return baseOf(view) == base && liesAlike(view->type, type);
}

// Decides which copies and assignments go.
class Takeovers {
 public:
  explicit Takeovers(const Graph& graph)
      : readers_(findReaders(graph)), next_(graph.size()), isAssigned_(graph.size()) {
    const std::vector<Node*> assigns = graph.nodesOf(Op::Assign);
    for (const Node* assign : assigns) isAssigned_[assign->input(0)->id] = true;
    for (Node* write : graph.writes()) {
      if (mayTakeOver(write)) next_[sourceOf(write)->id] = write;
    }
    for (const Node* assign : assigns) settle(assign);
  }

  bool empty() const { return std::ranges::count(next_, nullptr) == std::ssize(next_); }
  // The write that takes over a node's memory, if any.
  Node* nextOf(const Node* node) const { return next_[node->id]; }
  Node* lastOf(Node* node) const {
    while (nextOf(node)) node = nextOf(node);
    return node;
  }
  // What a write's base is a copy of, below any views.
  static Node* sourceOf(const Node* write) { return baseOf(destinationOf(write)->input(0)); }

 private:
  bool mayTakeOver(const Node* write) const {
    const Node* copy = destinationOf(write);
    const Node* source = sourceOf(write);
    const Readers& readers = readers_[source->id];
    const bool isSpare =
        source->op == Op::Input ? isAssigned_[source->id] : isFresh(source) && !readers.mayKeep;
    return isSpare && readers.last == write->id && copy->input(0)->type == copy->type &&
           source->type.numel() == copy->type.numel();
  }

  // Whether the last of some writes may lie in the input that `assign` goes on to overwrite.
  bool mayLieInInput(const Node* last, const Node* assign) const {
    const Readers& readers = readers_[last->id];
    return readers.last != kAfterAll && !readers.mayMutate &&
           readers.assigns == (storageOf(assign->input(1)) == last ? 1 : 0);
  }

  void settle(const Node* assign) {
    Node* input = assign->input(0);
    if (nextOf(input)) {
      if (!mayLieInInput(lastOf(input), assign)) next_[input->id] = nullptr;
      return;
    }
    // Writes that start from a computed value, which can be stored in the input at once.
    Node* first = baseOf(assign->input(1));
    if (!isWrite(first) || !isWholly(assign->input(1), first, input->type) ||
        !mayLieInInput(first, assign)) {
      return;
    }
    while (isWrite(sourceOf(first)) && nextOf(sourceOf(first)) == first) first = sourceOf(first);
    const Node* copy = destinationOf(first);
    if (nextOf(sourceOf(first)) != first && copy->type == input->type &&
        readers_[input->id].last < copy->id) {
      next_[input->id] = first;
    }
  }

  const std::vector<Readers> readers_;
  std::vector<Node*> next_;
  std::vector<bool> isAssigned_;
};

class Rewriter {
 public:
  Rewriter(const Graph& graph, const Takeovers& takeovers)
      : graph_(graph), takeovers_(takeovers), mapped_(graph.size()), owners_(graph.size()) {
    for (const Node* node : graph.nodes()) {
      if (const Node* write = takeovers.nextOf(node)) owners_[destinationOf(write)->id] = node;
    }
  }

  Graph run() && {
    result_.requirements = graph_.requirements;
    for (const Node* node : graph_.nodes()) {
      builder_.device = node->type.device;
      builder_.origin = node->origin;
      mapped_[node->id] = visit(*node);
    }
    for (const Node* output : graph_.outputs) result_.outputs.push_back(mapped_[output->id]);
    return std::move(result_);
  }

 private:
  Node* visit(const Node& node) {
    if (const Node* owner = owners_[node.id]) {
      Node* operand = mapped_[node.input(0)->id];
      return baseOf(node.input(0)) == owner ? operand
                                            : builder_.overwrite(mapped_[owner->id], operand);
    }
    if (isWrite(&node)) return write(node);
    const bool isPreceded = node.op == Op::Assign && takeovers_.nextOf(node.input(0));
    return isPreceded ? finishAssigning(node) : result_.addCopy(node, mapped_);
  }

  // A write reads nothing of what it overwrites, except in the loops that fusion has checked.
  Node* detached(Node* operand, const Node* base) {
    if (storageOf(operand) != base) return operand;
    return builder_.copy(operand, contiguousStrides(operand->shape()));
  }

  Node* write(const Node& old) {
    Node node = old;
    for (Node*& operand : node.inputs) operand = mapped_[operand->id];
    const Node* base = destinationOf(&node);
    for (Node*& operand : std::span(node.inputs).subspan(1)) operand = detached(operand, base);
    node.type = base->type;
    // What stands for the old base may be a view of the new one.
    return viewAlike(mapped_[destinationOf(&old)->id], result_.add(std::move(node)));
  }

  Node* viewAlike(const Node* model, Node* base) {
    if (model->kind() != OpKind::View) return base;
    return builder_.viewLike(*model, viewAlike(model->input(0), base));
  }

  Node* finishAssigning(const Node& assign) {
    Node* last = baseOf(mapped_[takeovers_.lastOf(assign.input(0))->id]);
    Node* value = mapped_[assign.input(1)->id];
    return isWholly(value, last, assign.type) ? last
                                              : builder_.overwrite(last, detached(value, last));
  }

  const Graph& graph_;
  const Takeovers& takeovers_;
  std::vector<Node*> mapped_;
  // By the id of a base that goes: whose memory takes its place.
  std::vector<const Node*> owners_;
  Graph result_;
  Builder builder_{result_};
};

}  // namespace

bool writeInPlace(Graph& graph) {
  const auto hasOwnBase = [](const Node* write) { return destinationOf(write)->op == Op::Copy; };
  if (!std::ranges::all_of(graph.writes(), hasOwnBase)) return false;
  const Takeovers takeovers(graph);
  if (takeovers.empty()) return false;
  graph = Rewriter(graph, takeovers).run();
  return true;
}

}  // namespace gk
