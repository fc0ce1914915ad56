#include <algorithm>
#include <unordered_map>

#include "plan/building.h"
#include "support/error.h"

namespace gk {
namespace {

std::vector<bool> stepsWithInfer(const Plan& plan) {
  std::vector<bool> infers(plan.steps.size());
  for (const Link& link : plan.links) {
    if (link.from.phase == Phase::Infer) infers[link.from.step] = true;
  }
  return infers;
}

// How an infer waits for a step that binds symbols.
Link::Kind waitFor(const Step& binder) {
  if (binder.kind == Step::Kind::Input) return Link::Kind::GraphInput;
  return binder.node->type.isTensor() ? Link::Kind::Shape : Link::Kind::DependSync;
}

bool isDynamicInput(const Step& step) {
  if (step.kind != Step::Kind::Input) return false;
  std::vector<Symbol> symbols;
  step.node->type.collectSymbols(symbols);
  return !symbols.empty();
}

}  // namespace

std::vector<Symbol> symbolsNeededBy(const Plan& plan, const Step& step) {
  std::vector<Symbol> symbols;
  if (step.kind == Step::Kind::Kernel) symbols = plan.kernels[step.kernel].symbols;
  for (const Result& size : step.absorbed) size.type->collectSymbols(symbols);
  // A source's type is evaluated after it has run.
  if (step.kind == Step::Kind::Input || !step.bindings.empty()) return symbols;
  for (const Result& result : step.results) result.type->collectSymbols(symbols);
  return symbols;
}

void convertSteps(Plan& plan) {
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    if (symbolsNeededBy(plan, plan.steps[i]).empty()) continue;
    Action last{i, Phase::Infer};
    if (plan.steps[i].kind == Step::Kind::Kernel) {
      plan.links.push_back({Link::Kind::Internal, last, {i, Phase::Init}});
      last.phase = Phase::Init;
    }
    plan.links.push_back({Link::Kind::Internal, last, {i, Phase::Launch}});
  }
}

void linkSteps(Plan& plan) {
  const std::vector<bool> infers = stepsWithInfer(plan);
  const std::vector<int> producers = producersOf(plan);
  std::unordered_map<std::string, int> binders;
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const Step& step = plan.steps[i];
    const auto firstLink = std::ssize(plan.links);
    auto link = [&](Link::Kind kind, Action from) {
      auto repeats = [&](const Link& other) { return other.from == from; };
      if (std::none_of(plan.links.begin() + firstLink, plan.links.end(), repeats)) {
        plan.links.push_back({kind, from, {i, Phase::Infer}});
      }
    };
    for (const Register operand : infers[i] ? step.operands : std::vector<Register>{}) {
      const int producer = producers[operand];
      if (producer < 0) continue;
      if (isDynamicInput(plan.steps[producer])) {
        link(Link::Kind::GraphInput, {producer, Phase::Launch});
      } else if (infers[producer]) {
        link(Link::Kind::Input, {producer, Phase::Infer});
      }
    }
    for (const Symbol& symbol : symbolsNeededBy(plan, step)) {
      const auto binder = binders.find(symbol.name);
      if (binder == binders.end()) throw Unsupported("nothing defines the size ", symbol.name);
      link(waitFor(plan.steps[binder->second]), {binder->second, Phase::Launch});
    }
    for (const Binding& binding : step.bindings) binders[binding.symbol.name] = i;
  }
}

}  // namespace gk
