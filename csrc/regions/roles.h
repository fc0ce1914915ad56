#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "options/options.h"

namespace gk {

// The list of an operator's arguments that a value goes into. There is none for Other.
enum class ValueKind : uint8_t { Tensor, Integer, Real, Other };

// What a front end asks of its regions.
struct Scope {
  bool takesMatmuls = false;
  // False where autograd has already done its work on the graph.
  bool mayNeedGradients = true;
};

enum class Role : uint8_t {
  // Computes fresh tensors, in exactly one region.
  Computed,
  // A view, a size or a constant tensor. Each region that needs it gets a copy, and the original
  // stays for other users. No region returns one, so aliasing is the same before and after.
  Copied,
  // Stays outside, and may move.
  Outside,
  // Stays outside, and nothing moves across it.
  Barrier,
};

// By node id, as is `kinds`. An in-place op or a conversion counts as Computed where nothing can
// observe its operand.
std::vector<Role> assignRoles(const Graph& graph, std::span<const ValueKind> kinds, Scope scope,
                              const Options& options);

}  // namespace gk
