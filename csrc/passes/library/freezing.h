#pragma once

#include <vector>

#include "ir/graph.h"
#include "passes/library/narrowing.h"

namespace gk {

// Work on frozen inputs, to be done once.
struct Preparation {
  // Its outputs are further inputs of the main graph, after its own.
  Graph graph;
  // Which of the main graph's inputs it takes.
  std::vector<int> sources;
  // What both graphs take for granted. It is given, where the rest is found.
  std::vector<Assumption> assumptions;
};

// By node id: whether the value follows from frozen inputs that the graph does not mutate.
std::vector<bool> findFrozen(const Graph& graph);

// Scales a frozen convolution's weights instead of normalizing its result with frozen statistics.
bool foldBatchNorms(Graph& graph);

// Moves into `preparation` the calls that are marked frozen, and the frozen operands that library
// calls need computed.
bool hoistFrozenOperands(Graph& graph, Preparation& preparation);

}  // namespace gk
