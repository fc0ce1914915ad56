#pragma once

#include <vector>

#include "ir/graph.h"

// Weights of four bits come as an int8 each, and symmetric ones with zero points that are all 0.
// Only their values tell, so a graph is compiled for those once a call has shown them.
namespace gk {

// What a frozen input's values are taken to lie within.
struct Assumption {
  int position;
  Range range;
};

inline constexpr Range kZeroes{0, 0}, kNibbles{-8, 7};

// The positions of the frozen int8 inputs that may be weights or zero points.
std::vector<int> findNarrowable(const Graph& graph);

// Replaces each zero point in kZeroes with a constant, and packs each weight in kNibbles.
bool narrowIntegers(Graph& graph, const std::vector<Assumption>& assumptions);

}  // namespace gk
