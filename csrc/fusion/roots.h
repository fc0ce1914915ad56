#pragma once

#include <vector>

#include "ir/graph.h"

namespace gk {

inline bool isPrimitive(const Node* node) { return node->kind() != OpKind::Structure; }

// The first cut of a graph. A root is a primitive that might be stored; every other primitive is
// plainly best computed where it is used. Each root with its inlined ancestors is one loop nest.
// All tables go by node id.
struct Roots {
  std::vector<bool> isRoot;
  // An output, a call or a write sees its memory.
  std::vector<bool> isObserved;
  // Counts barriers. Work never moves from one epoch to another.
  std::vector<int> epoch;
};

// No root gets more than `sizeLimit` ops.
Roots chooseRoots(const Graph& graph, int sizeLimit);

// Whether it costs nothing to repeat in every user. Such nodes do not count as ops.
bool isFreeToRepeat(const Node* node);

}  // namespace gk
