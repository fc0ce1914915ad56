#pragma once

#include <functional>
#include <span>
#include <vector>

#include "loops/kernel.h"

// A *sweep* is one loop over the elements of a row. What depends on a reduction waits for a later
// sweep, which either computes the values that it shares with earlier ones again or has them kept.
namespace gk {

struct SweepPlan {
  // How many reductions have finished, one after another, when it starts.
  int depth = 0;
  // The reductions and stores that it feeds.
  std::vector<ValueId> sinks;
  // The per-element values that it takes from earlier sweeps, computes, and leaves for later ones.
  std::vector<ValueId> restored, computed, saved;
};

// The choices that a back end makes.
struct SweepPolicy {
  // Stores wait for the last sweep, as they must if a later one loads what they overwrite.
  bool storesLast = true;
  // Whether to keep a value that a second sweep needs, given by ValueId those kept so far.
  std::function<bool(ValueId, const std::vector<bool>& kept)> keeps;
  // Values that the first sweep computes even if only later ones need them.
  std::vector<ValueId> early = {};
};

// In running order.
std::vector<SweepPlan> planSweeps(std::span<const Instr> body, const SweepPolicy& policy);

// How many sweeps compute or access something for each element; at least 1.
int sweepCount(const LoopNest& nest);
// Whether it walks a row again after reducing it.
inline bool revisitsRows(const LoopNest& nest) { return sweepCount(nest) > 1; }

}  // namespace gk
