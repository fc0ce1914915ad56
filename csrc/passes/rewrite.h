#pragma once

#include <functional>

#include "ir/builder.h"

namespace gk {

// Offers a node of the same value and shape to stand for `node`, or null to keep it. The operands
// of `node` are already in the builder's graph, while its id is still that of the old graph.
using Rule = std::function<Node*(Builder&, const Node& node)>;

// Rebuilds the graph in one forward sweep. Views take their layouts from their new operands.
// The old nodes are used up on the way. Returns whether the rule replaced anything.
bool rewrite(Graph& graph, const Rule& rule);

// Whether it is a copy that is there for the speed of the kernels that read it, and so is stored
// though nothing else sees it. Its `dims` list its dimensions from outermost to innermost.
inline bool isStaged(const Node* node) { return node->op == Op::Copy && !node->dims.empty(); }

// By node id: whether a write overwrites the node's storage, or code outside the graph may hold,
// alias or mutate it. Two such tensors must stay two, however equal they are.
std::vector<bool> findEscaping(const Graph& graph);

}  // namespace gk
