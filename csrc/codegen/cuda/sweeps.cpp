#include "codegen/cuda/sweeps.h"

#include <algorithm>

#include "loops/cost.h"

namespace gk::cuda {
namespace {

using Kind = Instr::Kind;

// Decides which values a thread holds from one sweep to the next.
class Holder {
 public:
  Holder(const Routine& routine, const std::vector<bool>& cached, Holding holding)
      : body_(routine.body), cached_(cached), holding_(holding) {
    for (ValueId id = 0; id < std::ssize(body_); ++id) free_.push_back(costsNothing(id));
  }

  bool holds(ValueId id, const std::vector<bool>& held) const {
    return holding_ != Holding::Nowhere && !isDerivable(id, held) && !comesFromNarrower(id);
  }

  // A load that a later sweep needs is in flight meanwhile if the first one starts it.
  std::vector<ValueId> earlyLoads() const {
    std::vector<ValueId> loads;
    for (ValueId id = 0; holding_ == Holding::Registers && id < std::ssize(body_); ++id) {
      const bool isPlain = allOperands(id, [](ValueId /*operand*/) { return false; });
      if (body_[id].kind == Kind::Load && !free_[id] && isPlain) loads.push_back(id);
    }
    return loads;
  }

 private:
  template <typename Predicate>
  bool allOperands(ValueId id, Predicate isTrue) const {
    return std::ranges::all_of(body_[id].operands, [&](ValueId operand) {
      return operand == kNoValue || isTrue(operand);
    });
  }

  bool isCheap(ValueId id) const {
    return body_[id].kind == Kind::Compute && costOf(body_[id]) <= kCheap;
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

  bool isDerivable(ValueId wanted, const std::vector<bool>& held) const {
    std::vector<bool> derivable;
    for (ValueId id = 0; id <= wanted; ++id) {
      derivable.push_back(
          held[id] || free_[id] ||
          (mayRepeat(id) && allOperands(id, [&](ValueId operand) { return derivable[operand]; })));
    }
    return derivable.back();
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

  const std::vector<Instr>& body_;
  const std::vector<bool>& cached_;
  Holding holding_;
  // Values that are never worth holding.
  std::vector<bool> free_;
};

bool loadsAfterStoring(const Routine& routine, const std::vector<SweepPlan>& sweeps) {
  bool stored = false;
  for (const SweepPlan& sweep : sweeps) {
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

std::vector<SweepPlan> planSweeps(const Routine& routine, const std::vector<bool>& cached,
                                  Holding holding) {
  const Holder holder(routine, cached, holding);
  SweepPolicy policy{.storesLast = false,
                     .keeps = std::bind_front(&Holder::holds, &holder),
                     .early = holder.earlyLoads()};
  for (const Instr& instr : routine.body) {
    if (instr.kind == Kind::Scatter) policy.early.push_back(instr.offset());
  }
  std::vector<SweepPlan> sweeps = gk::planSweeps(routine.body, policy);
  if (!loadsAfterStoring(routine, sweeps)) return sweeps;
  policy.storesLast = true;
  return gk::planSweeps(routine.body, policy);
}

int heldBytes(const Routine& routine, const std::vector<SweepPlan>& sweeps, Holding holding) {
  int most = 0, held = 0;
  for (auto sweep = sweeps.begin(); sweep != sweeps.end(); ++sweep) {
    for (ValueId id : sweep->saved) held += byteWidth(routine.body[id].dtype);
    for (ValueId id : sweep->restored) {
      const bool lastUse = std::none_of(sweep + 1, sweeps.end(), [&](const SweepPlan& later) {
        return std::ranges::count(later.restored, id) != 0;
      });
      if (lastUse && holding == Holding::Registers) held -= byteWidth(routine.body[id].dtype);
    }
    most = std::max(most, held);
  }
  return most;
}

}  // namespace gk::cuda
