#include <algorithm>

#include "ir/text.h"
#include "plan/building.h"
#include "support/text.h"

namespace gk {
namespace {

constexpr const char* kPhaseNames[] = {"infer", "init", "launch"};
constexpr const char* kLinkNames[] = {"internal", "input", "graph-input", "shape", "depend-sync"};

std::string nameOf(Register r) { return str('r', r); }

std::string nameOf(const Action& action) {
  return str('#', action.step, '.', kPhaseNames[static_cast<int>(action.phase)]);
}

std::string listOf(const std::vector<Register>& registers) {
  return join(registers, ", ", [](Register r) { return nameOf(r); });
}

std::string toText(const Result& result) {
  if (result.target == kNoRegister) return "assign";
  std::string text = nameOf(result.target);
  if (result.type->kind != Type::Kind::Opaque) text += str(": ", *result.type);
  return result.donor == kNoRegister ? text : str(text, " over ", nameOf(result.donor));
}

std::string listOf(const std::vector<Result>& results) {
  return join(results, ", ", [](const Result& result) { return toText(result); });
}

std::string operationOf(const Plan& plan, const Step& step) {
  if (step.kind == Step::Kind::Return) return "return";
  if (step.kind == Step::Kind::Call) return step.node->call->target;
  if (step.kind == Step::Kind::Kernel) return "kernel " + plan.kernels[step.kernel].kernel->name;
  return str(step.node->op);
}

std::string toText(const Plan& plan, const Step& step) {
  std::string text = step.results.empty() ? "" : listOf(step.results) + " = ";
  text += str(operationOf(plan, step), '(', listOf(step.operands), ')');
  for (const Binding& binding : step.bindings) text += " binds " + binding.symbol.name;
  return step.releases.empty() ? text : str(text, " frees ", listOf(step.releases));
}

// The arithmetic that a step's infer does on its behalf.
std::vector<std::string> foldedSizes(const Plan& plan, const Step& step) {
  std::vector<std::string> sizes;
  for (const Result& size : step.absorbed) sizes.push_back(toText(size));
  if (step.kind != Step::Kind::Kernel) return sizes;
  for (const LoopNest& nest : plan.kernels[step.kernel].kernel->nests) {
    nest.geometry.map([&](const Size& size) {
      if (!size.isConstant() && std::ranges::count(sizes, str(size)) == 0)
        sizes.push_back(str(size));
      return 0;
    });
  }
  return sizes;
}

}  // namespace

std::string toText(const Plan& plan) {
  std::string text;
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    const std::vector<std::string> sizes = foldedSizes(plan, plan.steps[i]);
    text += str('#', i, ' ', toText(plan, plan.steps[i]), '\n');
    if (plan.steps[i].packet && !sizes.empty()) text += str("  packet {", join(sizes), "}\n");
  }
  for (const Link& link : plan.links) {
    text += str("link ", nameOf(link.from), " -> ", nameOf(link.to), ' ',
                kLinkNames[static_cast<int>(link.kind)], '\n');
  }
  for (const Segment& segment : plan.segments) {
    text += str("segment ", &segment - plan.segments.data(), '\n');
    for (const Action& action : segment.prologue) text += str("  ", nameOf(action), '\n');
    for (int i = segment.firstStep; i < segment.endStep; ++i) {
      text += str("  ", nameOf(Action{i, Phase::Launch}), '\n');
    }
  }
  return text;
}

}  // namespace gk
