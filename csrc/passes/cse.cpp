#include "passes/cse.h"

#include <algorithm>
#include <unordered_set>

#include "aten/facts.h"
#include "passes/rewrite.h"
#include "support/hash.h"

namespace gk {
namespace {

// Unlike ==, this tells 0.0 from -0.0.
bool sameArguments(const Argument::List& a, const Argument::List& b) {
  return std::ranges::equal(a, b, [](const Argument& x, const Argument& y) {
    if (x.value.index() != y.value.index()) return false;
    if (const auto* real = x.as<double>()) return bitsOf(*real) == bitsOf(*y.as<double>());
    if (const auto* list = x.as<Argument::List>()) {
      return sameArguments(*list, *y.as<Argument::List>());
    }
    return x == y;
  });
}

bool sameCall(const Call& a, const Call& b) {
  return a.target == b.target && a.keep == b.keep && sameArguments(a.arguments, b.arguments);
}

size_t hashOf(const Argument::List& arguments, size_t seed) {
  for (const Argument& argument : arguments) {
    if (const auto* integer = argument.as<int64_t>()) seed = hashCombine(seed, *integer);
    if (const auto* real = argument.as<double>()) seed = hashCombine(seed, bitsOf(*real));
    if (const auto* list = argument.as<Argument::List>()) seed = hashOf(*list, seed);
  }
  return seed;
}

// A user's operator may draw random numbers or count its calls without declaring it.
bool mayDifferEachTime(const Node& node) {
  if (!node.call || node.call->standsIn) return false;
  const std::string& target = node.call->target;
  return !isPyTorchs(target) && !target.starts_with("py.") && !target.starts_with("mkldnn.");
}

// Scores that two attentions shared would have to be stored.
bool isWithinAttention(const Node& node) {
  return node.op == Op::Contract && node.origin && node.origin->op.starts_with("aten._scaled_dot");
}

struct Computation {
  size_t operator()(const Node* node) const {
    size_t seed = hashCombine(static_cast<size_t>(node->op), bitsOf(node->value));
    for (const Node* input : node->inputs) seed = hashCombine(seed, input->id);
    for (const int dim : node->dims) seed = hashCombine(seed, dim);
    for (const Size& start : node->starts) seed = hashCombine(seed, start.hash());
    for (const Size& size : node->shape()) seed = hashCombine(seed, size.hash());
    return node->call ? hashOf(node->call->arguments, seed) : seed;
  }

  bool operator()(const Node* a, const Node* b) const {
    return a->op == b->op && a->inputs == b->inputs && a->type == b->type && a->dims == b->dims &&
           a->starts == b->starts && a->steps == b->steps && a->fault == b->fault &&
           bitsOf(a->value) == bitsOf(b->value) && (!a->call || sameCall(*a->call, *b->call));
  }
};

}  // namespace

bool mergeCommonSubexpressions(Graph& graph) {
  using Seen = std::unordered_set<Node*, Computation, Computation>;
  const std::vector<bool> escapes = findEscaping(graph);
  std::vector<Node*> merged = graph.nodes();
  Seen seen;
  bool changed = false;
  for (Node* node : graph.nodes()) {
    for (Node*& input : node->inputs) input = merged[input->id];
    if (node->effect() == Effect::Barrier) seen = Seen();
    if (node->op == Op::Input || node->op == Op::Fused || hasEffect(*node) ||
        mayDifferEachTime(*node) || isWithinAttention(*node))
      continue;
    if (escapes[node->id] && node->type.kind != Type::Kind::Int) continue;
    merged[node->id] = *seen.insert(node).first;
    changed |= merged[node->id] != node;
  }
  for (Node*& output : graph.outputs) output = merged[output->id];
  return changed;
}

}  // namespace gk
