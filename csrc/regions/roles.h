#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "options/options.h"

namespace gk {

// The list of an operator's arguments in which a value can travel.
enum class Carrier : uint8_t { Tensor, Integer, Real, None };

// Whether a region takes in matmuls, besides the other calls that have expanders.
enum class Scope : uint8_t { Clusters, ClustersAndMatmuls };

enum class Role : uint8_t {
  // Computes fresh tensors, in exactly one region.
  Work,
  // A view, a size or a constant tensor. Each region that needs it gets a copy, and the original
  // stays for other users. No region returns one, so aliasing is the same before and after.
  Light,
  // Stays outside, and may move.
  Foreign,
  // Stays outside, and nothing moves across it.
  Barrier,
};

// By node id, as is `carriers`. An in-place op or a conversion counts as Work where nothing can
// observe its operand.
std::vector<Role> assignRoles(const Graph& graph, std::span<const Carrier> carriers, Scope scope,
                              const Options& options);

}  // namespace gk
