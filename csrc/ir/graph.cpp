#include "ir/graph.h"

#include <algorithm>

namespace gk {

Graph Graph::clone() const {
  Graph copy;
  for (const Node* node : nodes_) copy.addCopy(*node, copy.nodes_);
  for (const Node* output : outputs) copy.outputs.push_back(copy.nodes_[output->id]);
  copy.requirements = requirements;
  return copy;
}

Node* Graph::add(Node node) {
  node.id = static_cast<int>(nodes_.size());
  Node* added = owned_.emplace_back(std::make_unique<Node>(std::move(node))).get();
  nodes_.push_back(added);
  if (added->op == Op::Input) inputs_.push_back(added);
  return added;
}

Node* Graph::addInput(Type type, std::string name) {
  return add({.op = Op::Input, .type = std::move(type), .name = std::move(name)});
}

Node* Graph::addCopy(const Node& node, std::span<Node* const> mapped) {
  Node copy = node;
  for (Node*& input : copy.inputs) input = mapped[input->id];
  return add(std::move(copy));
}

std::vector<Node*> Graph::nodesOf(Op op) const {
  std::vector<Node*> found;
  std::ranges::copy_if(nodes_, std::back_inserter(found),
                       [&](Node* node) { return node->op == op; });
  return found;
}

std::vector<Node*> Graph::writes() const {
  std::vector<Node*> found;
  std::ranges::copy_if(nodes_, std::back_inserter(found), isWrite);
  return found;
}

std::vector<std::vector<Node*>> Graph::users() const {
  std::vector<std::vector<Node*>> users(nodes_.size());
  for (Node* node : nodes_) {
    for (const Node* input : node->inputs) users[input->id].push_back(node);
  }
  return users;
}

std::vector<Symbol> Graph::symbols() const {
  std::vector<Symbol> symbols;
  const auto collect = [&](const Sizes& sizes) {
    for (const Size& size : sizes) size.collectSymbols(symbols);
  };
  for (const Node* node : nodes_) {
    node->type.collectSymbols(symbols);
    collect(node->starts);
    collect(node->steps);
    if (!node->body) continue;
    for (const Symbol& symbol : node->body->symbols()) Size(symbol).collectSymbols(symbols);
  }
  for (const Requirement& requirement : requirements)
    collect({requirement.left, requirement.right});
  return symbols;
}

void Graph::truncate(size_t size) {
  std::erase_if(inputs_, [&](const Node* input) { return input->id >= static_cast<int>(size); });
  nodes_.resize(size);
  owned_.resize(size);
}

bool Graph::removeDeadNodes() {
  std::vector<bool> isLive(nodes_.size());
  for (const Node* output : outputs) isLive[output->id] = true;
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    if ((*node)->op == Op::Input || hasEffect(**node)) isLive[(*node)->id] = true;
    if (!isLive[(*node)->id]) continue;
    for (const Node* input : (*node)->inputs) isLive[input->id] = true;
  }
  const auto isDead = [&](const auto& node) { return !isLive[node->id]; };
  if (std::erase_if(nodes_, isDead) == 0) return false;
  std::erase_if(owned_, isDead);
  for (size_t i = 0; i < nodes_.size(); ++i) nodes_[i]->id = static_cast<int>(i);
  return true;
}

Node* baseOf(Node* node) {
  while (node->kind() == OpKind::View) node = node->input(0);
  return node;
}

Node* storageOf(Node* node) {
  for (node = baseOf(node);; node = baseOf(node->input(0))) {
    Node* maker = node->op == Op::Item ? node->input(0) : node;
    if (!maker->call || !maker->call->aliases || maker->inputs.empty()) return node;
    node = maker;
  }
}

bool overwritesInput(const Node* node) {
  if (!isWrite(node)) return node->op == Op::Assign;
  while (isWrite(node)) node = destinationOf(node);
  return node->op == Op::Input;
}

bool hasEffect(const Node& node) {
  if (node.body) return std::ranges::any_of(node.body->outputs, overwritesInput);
  // An item of a barrier may be what defines a symbol.
  if (node.op == Op::Item) return node.input(0)->effect() == Effect::Barrier;
  return overwritesInput(&node) || node.effect() != Effect::None;
}

std::optional<Layout> derivedLayout(const Node& view) {
  const Type& source = view.input(0)->type;
  if (!source.layout) return std::nullopt;
  if (view.op == Op::Reshape) return reshapedLayout(source, view.shape());
  const Sizes& strides = source.layout->strides;
  Layout layout{Sizes(view.rank()), source.layout->offset};
  for (int d = 0; d < source.rank(); ++d)
    layout.offset = layout.offset + view.starts[d] * strides[d];
  // A new dimension of size 1 gets the stride that unsqueeze would give it.
  Size enclosed = 1;
  for (int j = view.rank() - 1; j >= 0; --j) {
    if (view.dims[j] >= 0) {
      layout.strides[j] = view.steps[j] * strides[view.dims[j]];
    } else if (view.shape()[j] == 1) {
      layout.strides[j] = enclosed;
    }
    enclosed = layout.strides[j] * view.shape()[j];
  }
  return layout;
}

}  // namespace gk
