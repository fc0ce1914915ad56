#include "runtime/subprograms.h"

#include "ir/graph.h"
#include "runtime/bound_call.h"

namespace gk {
namespace {

using Kind = StepDescription::Kind;

void renumber(StepDescription& step, const std::function<int(int)>& placeOf) {
  for (int& input : step.inputs) input = placeOf(input);
  std::map<int, std::string> apart;
  for (auto& [kernel, why] : step.apart) apart[placeOf(kernel)] = std::move(why);
  step.apart = std::move(apart);
}

// Appends steps whose inputs become the values of `sources`. Returns the one that has the results.
int splice(Description inner, const std::vector<int>& sources, Description& steps) {
  const int offset = static_cast<int>(steps.size());
  for (StepDescription& step : inner) {
    renumber(step, [&](int source) { return source + offset; });
    // They count the nodes of another transcription.
    step.positions.clear();
    if (step.kind == Kind::Input) step.inputs = sources;
    if (step.kind == Kind::Input || step.kind == Kind::Output) step.kind = Kind::Host;
    steps.push_back(std::move(step));
  }
  return static_cast<int>(steps.size()) - 1;
}

}  // namespace

std::unique_ptr<BoundCall> Subprograms::bind(const Call& call, bool outOverload,
                                             const Options& options) {
  if (!isControlFlow(call.target)) return bindCall(call, outOverload);
  auto bound = bindControlFlow(call, [&](const Callee& callee) -> Runner {
    std::shared_ptr<const Program>& program = byCallee_[callee];
    if (!program) {
      program = std::make_shared<const Program>(callee.transcription(), options);
      inOrder_.push_back({program, calls_});
    }
    return [program](Stack& stack, InterruptCheck check) { program->run(stack, check); };
  });
  ++calls_;
  return bound;
}

int64_t Subprograms::unfusedRuns() const {
  int64_t runs = 0;
  for (const Subprogram& subprogram : inOrder_) runs += subprogram.program->unfusedRuns();
  return runs;
}

std::string Subprograms::unfusedReason() const {
  for (const Subprogram& subprogram : inOrder_) {
    if (subprogram.program->unfusedRuns() > 0)
      return "in a subgraph, " + subprogram.program->unfusedReason();
  }
  return {};
}

Description Subprograms::describeWithin(Description outer) const {
  Description steps;
  std::vector<int> places;
  auto next = inOrder_.begin();
  int call = 0;
  for (StepDescription& step : outer) {
    renumber(step, [&](int source) { return places[source]; });
    if (step.kind == Kind::Fallback && isControlFlow(step.name)) {
      step.kind = Kind::Host;
      const std::vector<int> sources = step.inputs;
      for (; next != inOrder_.end() && next->firstCall == call; ++next)
        step.inputs.push_back(splice(next->program->describe(), sources, steps));
      ++call;
    }
    places.push_back(static_cast<int>(steps.size()));
    steps.push_back(std::move(step));
  }
  return steps;
}

}  // namespace gk
