#include "operators/specialize.h"

#include <ATen/core/ivalue.h>

#include "operators/schema.h"
#include "passes/expand/expand.h"

namespace gk {
namespace {

// Strides that address nothing may differ.
bool isLaidOutAs(const Type& type, const Type& model) {
  if (!type.isTensor() || type.dtype != model.dtype || type.device != model.device ||
      type.shape != model.shape) {
    return false;
  }
  for (int dim = 0; dim < type.rank(); ++dim) {
    if (type.shape[dim] != 1 && type.layout->strides[dim] != model.layout->strides[dim])
      return false;
  }
  return true;
}

size_t callsLeftIn(const Graph& expanded) {
  Graph graph = expanded.clone();
  graph.removeDeadNodes();
  return std::ranges::count_if(graph.nodes(),
                               [](const Node* node) { return node->call && !node->call->aliases; });
}

// The CPU's allocator has no class of error to itself.
bool isOutOfMemory(const c10::Error& error) {
  return dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr ||
         error.msg().find("can't allocate memory") != std::string::npos;
}

}  // namespace

bool tryRunning(const Program& program, Stack& stack) {
  try {
    program.run(stack);
    return true;
  } catch (const c10::Error& error) {
    if (isOutOfMemory(error)) throw;
    return false;
  }
}

Specializer::Specializer(const RegionGraph& region, const Options& options, const Stack& inputs,
                         const Signature& signature)
    : region_(region.graph()),
      options_(options),
      inputs_(inputs),
      exactPattern_({&signature}),
      observed_(exactPattern_.apply(region_, inputs)) {
  // By node id. What this call showed of such a value may not hold for the next.
  std::vector<bool> dependsOnData(region_.size());
  region.run(inputs, [&](const Node& original, const c10::IValue& value) {
    Node& node = *observed_.nodes()[original.id];
    if (node.op == Op::Input) return;
    dependsOnData[node.id] =
        std::ranges::any_of(node.inputs, [&](const Node* x) { return dependsOnData[x->id]; }) ||
        (node.call && hasDataDependentSizes(node));
    if (!dependsOnData[node.id]) node.type = concreteTypeOf(value);
  });
}

Specialization Specializer::concrete() const {
  return {exactPattern_, {}, std::make_unique<Program>(observed_.clone(), options_)};
}

std::optional<Specialization> Specializer::symbolic(const ExtentPattern& pattern) const {
  Graph graph = pattern.apply(region_, inputs_);
  const Graph primitives = expanded(graph);
  if (callsLeftIn(primitives) > callsLeftIn(expanded(observed_))) return std::nullopt;
  auto program = std::make_unique<Program>(std::move(graph), options_);
  if (!givesObservedTypes(*program)) return std::nullopt;
  return Specialization{pattern, LayoutGuards(primitives, pattern.sizes()), std::move(program)};
}

Graph Specializer::expanded(const Graph& graph) const {
  Graph copy = graph.clone();
  expand(copy, options_);
  return copy;
}

bool Specializer::givesObservedTypes(const Program& program) const {
  Stack results = inputs_;
  if (!tryRunning(program, results)) return false;
  return std::ranges::equal(results, observed_.outputs, [](const auto& result, const Node* model) {
    return !model->type.isTensor() || isLaidOutAs(concreteTypeOf(result), model->type);
  });
}

}  // namespace gk
