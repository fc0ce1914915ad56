#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "support/reference.h"

namespace gk::testing {

// Elements in row-major order.
using Elements = std::vector<Scalar>;
using Bindings = std::map<std::string, int64_t>;

using KernelRunner =
    std::function<Fault(const Kernel&, const std::vector<Geometry>&, std::span<void* const>)>;

int64_t evaluate(const Size& size, const Bindings& bindings);

// Runs a graph one node at a time: a primitive by its definition, a Fused node through its kernel,
// and a call as a copy of its operand. Returns the outputs, then the inputs as they end up.
std::vector<Elements> interpret(const Graph& graph, const std::vector<Elements>& inputs,
                                const Bindings& bindings,
                                const KernelRunner& runKernel = runReference);

}  // namespace gk::testing
