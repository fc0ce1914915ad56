#include "plan/plan.h"

#include "options/options.h"
#include "plan/building.h"

namespace gk {

Plan makePlan(Graph graph, const Options& options) {
  Plan plan{.graph = std::move(graph)};
  formPackets(plan, options);
  convertSteps(plan);
  linkSteps(plan);
  cutSegments(plan);
  planMemory(plan, options);
  return plan;
}

}  // namespace gk
