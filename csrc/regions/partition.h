#pragma once

#include "regions/outline.h"

namespace gk {

// A graph with its regions cut out.
struct Partition {
  std::vector<Outline> regions;
  // The new graph from top to bottom: the id of a node that stays, or the number of nodes plus the
  // index of a region. Nodes that it leaves out have no user left.
  std::vector<int> order;
  // Whether a call writes to a tensor without its schema, or autograd, knowing.
  bool hasUndeclaredWrites;
};

// Finds the largest regions that can each run as one call. None reaches across a call that has an
// effect, so mutation needs no alias analysis.
//
// `graph` is a front end's whole graph, as untyped calls and items. Each item follows its tuple
// directly. What the front end cannot spell is a call of an unknown target on the same operands.
Partition partition(const Graph& graph, std::span<const ValueKind> kinds, Scope scope,
                    const Options& options);

}  // namespace gk
