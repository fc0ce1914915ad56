#include "loops/sweeps.h"

#include <algorithm>
#include <map>

namespace gk {
namespace {

using Kind = Instr::Kind;

std::vector<SweepPlan> groupSinks(std::span<const Instr> body, bool storesLast) {
  std::map<int, SweepPlan> byDepth;
  std::vector<ValueId> postponed;
  for (ValueId id = 0; id < std::ssize(body); ++id) {
    const Instr& instr = body[id];
    if (instr.kind == Kind::Reduce) {
      byDepth[instr.depth - 1].sinks.push_back(id);
    } else if (instr.kind == Kind::StoreSum || (instr.isStore() && instr.perElement)) {
      SweepPlan& earliest = byDepth[instr.depth];
      (storesLast ? postponed : earliest.sinks).push_back(id);
    }
  }
  for (const ValueId id : postponed) byDepth.rbegin()->second.sinks.push_back(id);
  std::vector<SweepPlan> sweeps;
  for (auto& [depth, sweep] : byDepth) {
    sweep.depth = depth;
    if (!sweep.sinks.empty()) sweeps.push_back(std::move(sweep));
  }
  return sweeps;
}

}  // namespace

// Each sweep works back from its sinks, so it keeps the values nearest to what it needs.
std::vector<SweepPlan> planSweeps(std::span<const Instr> body, const SweepPolicy& policy) {
  std::vector<SweepPlan> sweeps = groupSinks(body, policy.storesLast);
  std::vector<SweepPlan*> firstComputedIn(body.size());
  std::vector<bool> kept(body.size());
  for (SweepPlan& sweep : sweeps) {
    std::vector<bool> needed(body.size());
    for (const ValueId sink : sweep.sinks) needed[body[sink].operands[0]] = true;
    if (&sweep == &sweeps.front()) {
      for (const ValueId id : policy.early) needed[id] = true;
    }
    for (auto id = static_cast<ValueId>(body.size()) - 1; id >= 0; --id) {
      if (!needed[id] || !body[id].perElement) continue;
      if (firstComputedIn[id] == nullptr) {
        firstComputedIn[id] = &sweep;
      } else if (!kept[id] && policy.keeps(id, kept)) {
        firstComputedIn[id]->saved.push_back(id);
        kept[id] = true;
      }
      (kept[id] ? sweep.restored : sweep.computed).push_back(id);
      for (const ValueId operand : body[id].operands) {
        if (operand != kNoValue && !kept[id]) needed[operand] = true;
      }
    }
    std::ranges::reverse(sweep.computed);
  }
  return sweeps;
}

int sweepCount(const LoopNest& nest) {
  int count = 1;
  for (const Instr& instr : nest.body) {
    if (instr.perElement) count = std::max(count, instr.depth + 1);
  }
  return count;
}

}  // namespace gk
