#include "codegen/cuda/sweeps.h"

#include <algorithm>
#include <map>

namespace gk::cuda {
namespace {

using Kind = Instr::Kind;

class SweepPlanner {
 public:
  SweepPlanner(const Routine& routine, const std::vector<bool>& cached, Holding holding)
      : body_(routine.body), cached_(cached), holding_(holding) {
    for (ValueId id = 0; id < std::ssize(body_); ++id) free_.push_back(costsNothing(id));
  }

  std::vector<Sweep> plan(bool storesLast) {
    sweeps_ = groupSinks(storesLast);
    computedIn_.assign(body_.size(), -1);
    saved_.assign(body_.size(), false);
    for (int number = 0; number < std::ssize(sweeps_); ++number) fill(number);
    return std::move(sweeps_);
  }

 private:
  template <typename Predicate>
  bool allOperands(ValueId id, Predicate holds) const {
    return std::ranges::all_of(
        body_[id].operands, [&](ValueId operand) { return operand == kNoValue || holds(operand); });
  }

  bool isCheap(ValueId id) const {
    return body_[id].kind == Kind::Compute && defOf(body_[id].op).cost <= kCheap;
  }

  bool costsNothing(ValueId id) const {
    const Instr& instr = body_[id];
    if (!instr.perElement) return true;
    if (instr.kind == Kind::Scan || (instr.kind == Kind::Load && !cached_[id])) return false;
    if (instr.kind == Kind::Compute && !isCheap(id)) return false;
    return allOperands(id, [&](ValueId operand) { return free_[operand]; });
  }

  // Shared memory is scarcer than arithmetic, and registers are not.
  bool mayRepeat(ValueId id) const {
    return holding_ == Holding::SharedMemory ? body_[id].kind == Kind::Compute : isCheap(id);
  }

  std::vector<bool> derivableFromSaved() const {
    std::vector<bool> derivable;
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      derivable.push_back(
          saved_[id] || free_[id] ||
          (mayRepeat(id) && allOperands(id, [&](ValueId operand) { return derivable[operand]; })));
    }
    return derivable;
  }

  // Whether a chain of one-operand steps leads back to something that takes less room.
  bool comesFromNarrower(ValueId id) const {
    const int width = byteWidth(body_[id].dtype);
    while (mayRepeat(id)) {
      ValueId source = kNoValue;
      const bool single = allOperands(id, [&](ValueId operand) {
        if (!free_[operand] && source == kNoValue) source = operand;
        return free_[operand] || operand == source;
      });
      if (!single || source == kNoValue) return false;
      if (byteWidth(body_[source].dtype) < width) return true;
      id = source;
    }
    return false;
  }

  std::vector<Sweep> groupSinks(bool storesLast) const {
    std::map<int, Sweep> byDepth;
    std::vector<ValueId> postponed;
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      const Instr& instr = body_[id];
      if (instr.kind == Kind::Reduce) {
        byDepth[instr.depth - 1].sinks.push_back(id);
      } else if (isStore(instr) && instr.perElement) {
        Sweep& own = byDepth[instr.depth];
        (storesLast ? postponed : own.sinks).push_back(id);
      }
    }
    for (ValueId id : postponed) byDepth.rbegin()->second.sinks.push_back(id);
    std::vector<Sweep> sweeps;
    for (auto& [depth, sweep] : byDepth) {
      sweep.depth = depth;
      if (!sweep.sinks.empty()) sweeps.push_back(std::move(sweep));
    }
    return sweeps;
  }

  // A load that a later sweep needs is in flight meanwhile if the first one starts it.
  bool isPrefetched(ValueId id) const {
    const Instr& instr = body_[id];
    return holding_ == Holding::Registers && instr.kind == Kind::Load && !free_[id] &&
           allOperands(id, [](ValueId /*operand*/) { return false; });
  }

  void fill(int number) {
    Sweep& sweep = sweeps_[number];
    const std::vector<bool> derivable = derivableFromSaved();
    std::vector<bool> needed(body_.size());
    for (ValueId sink : sweep.sinks) needed[body_[sink].operands[0]] = true;
    for (auto id = static_cast<ValueId>(body_.size()) - 1; id >= 0; --id) {
      if (!body_[id].perElement || !(needed[id] || (number == 0 && isPrefetched(id)))) continue;
      const bool available = holding_ != Holding::Nowhere && computedIn_[id] >= 0;
      if (available && (saved_[id] || (!derivable[id] && !comesFromNarrower(id)))) {
        if (!saved_[id]) sweeps_[computedIn_[id]].saved.push_back(id);
        saved_[id] = true;
        sweep.restored.push_back(id);
        continue;
      }
      if (computedIn_[id] < 0) computedIn_[id] = number;
      sweep.computed.push_back(id);
      for (ValueId operand : body_[id].operands) {
        if (operand != kNoValue) needed[operand] = true;
      }
    }
    std::ranges::reverse(sweep.computed);
  }

  const std::vector<Instr>& body_;
  const std::vector<bool>& cached_;
  Holding holding_;
  // Values that are never worth holding.
  std::vector<bool> free_;
  std::vector<Sweep> sweeps_;
  std::vector<int> computedIn_;
  std::vector<bool> saved_;
};

bool loadsAfterStoring(const Routine& routine, const std::vector<Sweep>& sweeps) {
  bool stored = false;
  for (const Sweep& sweep : sweeps) {
    for (ValueId id : sweep.computed) {
      const Instr& instr = routine.body[id];
      if (stored && instr.kind == Kind::Load && !routine.operands[instr.buffer].readOnly)
        return true;
    }
    for (ValueId id : sweep.sinks) stored = stored || routine.body[id].kind == Kind::Store;
  }
  return false;
}

}  // namespace

std::vector<Sweep> planSweeps(const Routine& routine, const std::vector<bool>& cached,
                              Holding holding) {
  SweepPlanner planner(routine, cached, holding);
  std::vector<Sweep> sweeps = planner.plan(false);
  return loadsAfterStoring(routine, sweeps) ? planner.plan(true) : sweeps;
}

int heldBytes(const Routine& routine, const std::vector<Sweep>& sweeps, Holding holding) {
  int most = 0, held = 0;
  for (auto sweep = sweeps.begin(); sweep != sweeps.end(); ++sweep) {
    for (ValueId id : sweep->saved) held += byteWidth(routine.body[id].dtype);
    for (ValueId id : sweep->restored) {
      const bool lastUse = std::none_of(sweep + 1, sweeps.end(), [&](const Sweep& later) {
        return std::ranges::count(later.restored, id) != 0;
      });
      if (lastUse && holding == Holding::Registers) held -= byteWidth(routine.body[id].dtype);
    }
    most = std::max(most, held);
  }
  return most;
}

}  // namespace gk::cuda
