#include "passes/pipeline.h"

#include "passes/bounds.h"
#include "passes/copies.h"
#include "passes/cse.h"
#include "passes/in_place.h"
#include "passes/nested_writes.h"
#include "passes/simplify.h"

namespace gk {

GraphOptimizer makeOptimizer(const Options& options, std::vector<PassManager> first,
                             const EagerRules& rules, const LibraryStrengths& libraries) {
  GraphOptimizer optimizer(options);
  for (PassManager& stage : first) optimizer.add(std::move(stage));
  optimizer.add(
      {"expand",
       {{"expand", [=](Graph& graph) { return expand(graph, options, rules, libraries); }},
        {"guard_bounds", guardBounds, false},
        {"compose_writes", composeWrites},
        {"drop_copies", dropUnobservedCopies}}});
  const bool on = options.optLevel > 0;
  optimizer.add(
      {"simplify",
       {{"simplify", simplify, on},
        {"relax_precision", relaxPrecision, on && options.precision == Options::Precision::Fast},
        {"cse", mergeCommonSubexpressions, on},
        {"write_in_place", writeInPlace, on}}});
  return optimizer;
}

}  // namespace gk
