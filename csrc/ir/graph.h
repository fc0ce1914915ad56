#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/call.h"
#include "ir/op.h"
#include "ir/type.h"

namespace gk {

// The op in the user's program that a node came from. All nodes of one expansion share it.
struct Origin {
  std::string op;    // "aten.gelu.default"
  std::string line;  // "model.py:12: return F.gelu(x)", or empty
  int position = 0;  // of the op in the transcription
  // "encoder.layer.0.output", or empty
  std::string module = {};
};

// An op and its one result. ops.def says which attributes each op reads.
struct Node {
  Node* input(size_t i) const { return inputs[i]; }
  OpKind kind() const { return kindOf(op); }
  DType dtype() const { return type.dtype; }
  const Sizes& shape() const { return type.shape; }
  int rank() const { return type.rank(); }
  Effect effect() const { return call ? call->effect : Effect::None; }

  Op op;
  Type type = {};
  std::vector<Node*> inputs = {};

  std::vector<int> dims = {};
  Sizes starts = {}, steps = {};
  Scalar value = {};
  Fault fault = Fault::None;
  // It rarely changes from call to call: an Input that is a weight, or a Call that prepares one.
  bool frozen = false;
  std::shared_ptr<const Call> call = nullptr;
  std::shared_ptr<const Graph> body = nullptr;
  // Of a Fused node, by operand: why the kernel that makes it is another one, if a kernel does.
  std::vector<std::string_view> whyApart = {};

  std::shared_ptr<const Origin> origin = nullptr;
  // For reading only; the printer makes names unique.
  std::string name = {};
  // The position in the graph, which indexes side tables. The graph maintains it.
  int id = -1;
};

// Two sizes that the graph takes to be equal without proof. Each call checks them.
struct Requirement {
  enum class Otherwise : uint8_t { Raise, RunUnfused };

  Size left, right;
  // For the error message.
  std::string op;
  Sizes leftShape, rightShape;
  Otherwise otherwise = Otherwise::Raise;
};

// Nodes in topological order. There are no use lists: a pass sweeps forward and remaps operands,
// either in place or into a new graph.
class Graph {
 public:
  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;
  Graph clone() const;

  Node* add(Node node);
  Node* addInput(Type type, std::string name = {});
  // Copies a node of another graph, whose operands `mapped` gives by id.
  Node* addCopy(const Node& node, std::span<Node* const> mapped);

  const std::vector<Node*>& nodes() const { return nodes_; }
  const std::vector<Node*>& inputs() const { return inputs_; }
  size_t size() const { return nodes_.size(); }
  std::vector<Node*> nodesOf(Op op) const;
  // The nodes that isWrite() holds for.
  std::vector<Node*> writes() const;
  // By node id, with one entry per use. Being an output is not a use.
  std::vector<std::vector<Node*>> users() const;
  std::vector<Symbol> symbols() const;

  // Undoes every add() since size() was `size`.
  void truncate(size_t size);
  // Drops what no output, effect or Assign needs, but never an input. Returns whether any went.
  bool removeDeadNodes();

  std::vector<Node*> outputs;
  std::vector<Requirement> requirements;

 private:
  std::vector<std::unique_ptr<Node>> owned_;
  std::vector<Node*> nodes_, inputs_;
};

// The node below any views.
Node* baseOf(Node* node);
// The node that owns the memory: like baseOf, but also through calls that return an alias.
Node* storageOf(Node* node);
// Whether it is a Scatter, or a call that does the work of one.
inline bool isWrite(const Node* node) {
  return node->kind() == OpKind::Scatter || (node->call && node->call->writes);
}
inline bool overwrites(const Node* node) { return node->op == Op::Assign || isWrite(node); }
// Whether it needs its operands in memory, laid out as their types say.
inline bool readsMemory(const Node* node) {
  return node->kind() == OpKind::Structure || (node->op == Op::Contract && !isFloat(node->dtype()));
}
// What a write or an Assign overwrites.
inline Node* destinationOf(const Node* write) { return baseOf(write->input(0)); }
// Whether it overwrites an input of the graph, perhaps after other writes have.
bool overwritesInput(const Node* node);
// Whether running it does more than produce a value.
bool hasEffect(const Node& node);
// The layout that a View or Reshape has by virtue of its operand's.
std::optional<Layout> derivedLayout(const Node& view);

}  // namespace gk
