#include "fusion/outline.h"

#include <algorithm>
#include <unordered_set>

#include "support/error.h"

namespace gk {
namespace {

class Outliner {
 public:
  Outliner(const Graph& graph, const Clustering& clustering)
      : graph_(graph), clustering_(clustering), outside_(graph.size()), inside_(graph.size()) {}

  Graph run() {
    for (const Node* input : graph_.inputs()) copyOut(input);
    for (const Node* unit : clustering_.schedule()) {
      if (isPrimitive(unit)) {
        addFused(unit);
      } else if (isWrite(unit)) {
        addWritingCall(unit);
      } else {
        copyOut(unit);
      }
    }
    for (const Node* output : graph_.outputs) result_.outputs.push_back(copyOut(output));
    result_.requirements = graph_.requirements;
    return std::move(result_);
  }

 private:
  // Views appear only here, just before whatever first needs them.
  Node* copyOut(const Node* node) {
    Node*& copy = outside_[node->id];
    if (copy) return copy;
    if (isPrimitive(node) && (node->kind() != OpKind::View || !node->type.layout)) {
      throw InternalError("fusion: the memory of a ", node->op, " is read, but it has none");
    }
    for (const Node* operand : node->inputs) copyOut(operand);
    return copy = result_.addCopy(*node, outside_);
  }

  // From here on, the order of the nodes says which value a base holds.
  void addWritingCall(const Node* write) {
    Call call = *write->call;
    call.effect = Effect::Ordered;
    copyOut(write)->call = std::make_shared<const Call>(std::move(call));
    outside_[write->id] = outside_[destinationOf(write)->id];
  }

  bool isOperand(const Node* node, const Node* root) const {
    return !isPrimitive(node) || (clustering_.isRoot(node) && !clustering_.together(node, root));
  }

  // In the graph's order.
  std::vector<const Node*> membersBehind(std::vector<const Node*> members) const {
    std::unordered_set<const Node*> seen(members.begin(), members.end());
    for (size_t i = 0; i < members.size(); ++i) {
      for (const Node* operand : members[i]->inputs) {
        if (!isOperand(operand, members[0]) && seen.insert(operand).second)
          members.push_back(operand);
      }
    }
    std::ranges::sort(members, {}, &Node::id);
    return members;
  }

  std::string_view whyApart(const Node* operand, const Node* root) const {
    if (!isPrimitive(operand)) return {};
    const auto& readers = clustering_.readersOf(operand);
    const auto reader = std::ranges::find_if(
        readers, [&](const Node* other) { return clustering_.together(other, root); });
    return reader != readers.end() ? clustering_.whyApart(operand, *reader) : "";
  }

  void addFused(const Node* root) {
    Node fused{.op = Op::Fused};
    std::vector<const Node*> results;
    for (const auto& nest : clustering_.resultsOf(root)) {
      results.insert(results.end(), nest.begin(), nest.end());
      fused.dims.resize(results.size(), fused.dims.empty() ? 0 : fused.dims.back() + 1);
    }

    Graph body;
    const std::vector<const Node*> members = membersBehind(results);
    std::unordered_set<const Node*> operands;
    for (const Node* member : members) {
      for (const Node* operand : member->inputs) {
        if (!isOperand(operand, root) || !operands.insert(operand).second) continue;
        fused.inputs.push_back(outside_[operand->id]);
        fused.whyApart.push_back(whyApart(operand, root));
        inside_[operand->id] = body.addInput(operand->type, operand->name);
      }
    }
    for (const Node* member : members) inside_[member->id] = body.addCopy(*member, inside_);
    for (const Node* result : results) body.outputs.push_back(inside_[result->id]);
    fused.body = std::make_shared<const Graph>(std::move(body));
    fused.origin = results.back()->origin;

    Node* launch = result_.add(std::move(fused));
    for (int position = 0; position < std::ssize(results); ++position) {
      const Node& result = *results[position];
      outside_[result.id] = overwrites(&result) ? outside_[destinationOf(&result)->id]
                                                : result_.add({.op = Op::Item,
                                                               .type = result.type,
                                                               .inputs = {launch},
                                                               .dims = {position},
                                                               .origin = result.origin,
                                                               .name = result.name});
    }
  }

  const Graph& graph_;
  const Clustering& clustering_;
  Graph result_;
  // Each node's copy in the result, and in the body last made.
  std::vector<Node*> outside_, inside_;
};

}  // namespace

Graph outline(const Graph& graph, const Clustering& clustering) {
  return Outliner(graph, clustering).run();
}

}  // namespace gk
