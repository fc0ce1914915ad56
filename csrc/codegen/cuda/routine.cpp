#include "codegen/cuda/routine.h"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "ir/fold.h"
#include "loops/softmax_sum.h"

namespace gk::cuda {
namespace {

using Kind = Instr::Kind;
using Scope = Routine::Scope;

bool isCollective(const Instr& instr) {
  return instr.kind == Kind::Reduce || instr.kind == Kind::Scan;
}

// What the routines of one nest are derived from.
struct Source {
  Source(const Kernel& kernel, const LoopNest& nest, bool online) : kernel(kernel), nest(nest) {
    for (const Instr& instr : nest.body) {
      int deepest = 0;
      for (ValueId operand : instr.operands) {
        if (operand != kNoValue) deepest = std::max(deepest, levels[operand]);
      }
      const std::optional<SoftmaxSum> sum = online ? asSoftmaxSum(nest, instr) : std::nullopt;
      const bool joinsPeak = sum && levels[sum->peak] == deepest;
      if (joinsPeak) onlineSums[static_cast<ValueId>(levels.size())] = *sum;
      levels.push_back(deepest + (isCollective(instr) && !joinsPeak ? 1 : 0));
      if (instr.kind == Kind::Load && isOverwritten(instr.buffer)) overwritten.insert(instr.buffer);
    }
  }

  bool isOverwritten(int buffer) const {
    return std::ranges::any_of(nest.body, [&](const Instr& store) {
      return isStore(store) &&
             (store.buffer == buffer || canOverwrite(kernel, buffer, store.buffer));
    });
  }

  template <typename Predicate>
  std::vector<ValueId> select(Predicate wanted) const {
    std::vector<ValueId> ids;
    for (ValueId id = 0; id < std::ssize(nest.body); ++id) {
      if (wanted(nest.body[id], levels[id])) ids.push_back(id);
    }
    return ids;
  }

  const Kernel& kernel;
  const LoopNest& nest;
  // How many launches over the parts of a row must finish before each value is known.
  std::vector<int> levels;
  std::map<ValueId, SoftmaxSum> onlineSums;
  // The loaded buffers whose memory a store may share.
  std::set<int> overwritten;
  bool atomic = false;
};

// Copies instructions of the nest, with all that they depend on, into a routine.
class RoutineBuilder {
 public:
  RoutineBuilder(const Source& source, Scope scope)
      : source_(source), copies_(source.nest.body.size(), kNoValue), routine_{.scope = scope} {
    const int kept = source.nest.geometry.keptRank;
    const int reduced = source.nest.geometry.rank() - kept;
    routine_.keptRank = scope == Scope::Pointwise     ? 0
                        : scope == Scope::AcrossTeams ? reduced
                                                      : kept;
    routine_.reducedRank = scope == Scope::Pointwise ? kept + reduced : isAcross() ? 1 : reduced;
    if (scope == Scope::Pointwise || scope == Scope::EachPart) ++routine_.keptRank;
  }

  ValueId copy(ValueId id) {
    if (copies_[id] == kNoValue) copies_[id] = translate(id);
    return copies_[id];
  }

  // Reduces this part of the operand of a Reduce or Scan into its partials.
  void storePartial(ValueId id) {
    store(workspace(Operand::Kind::Partials, id), kPartial, reduceHere(id), false);
    routine_.operands[routine_.body.back().buffer].atomic = source_.atomic;
  }

  // Combines the partials of a Reduce or Scan into its totals.
  void combinePartials(ValueId id, bool keepTotals) {
    const Instr& instr = original(id);
    ValueId partials = partialsOf(id);
    const SoftmaxSum* online = onlineSum(id);
    if (online != nullptr) {
      const ValueId own = partialsOf(online->peak), peak = copy(online->peak);
      const ValueId isPeak = add({Kind::Compute, DType::Bool, Op::Eq, {own, peak, kNoValue}});
      partials = add({Kind::Compute,
                      instr.dtype,
                      Op::Where,
                      {isPeak, partials, moveShift(partials, own, peak)}});
    }
    copies_[id] = add({instr.kind, instr.dtype, instr.op, only(partials)});
    if (online != nullptr)
      copies_[id] = moveShift(copies_[id], copy(online->peak), copy(online->shift));
    const bool scan = instr.kind == Kind::Scan;
    if (keepTotals) {
      store(workspace(Operand::Kind::Totals, id), scan ? kPartial : kRowNumber, copies_[id], scan);
    }
  }

  // Adds up the teams' sums of a StoreSum, and stores the result where the nest wants it.
  void finishStoreSum(ValueId id) {
    const Instr& instr = original(id);
    const Operand partials = workspace(Operand::Kind::Partials, id);
    const ValueId terms = load(partials, kElementNumber, true);
    ValueId sum = add({Kind::Reduce, partials.dtype, Op::Sum, only(terms)});
    const Operand destination = buffer(instr.buffer);
    if (destination.dtype != partials.dtype) {
      sum = add({Kind::Compute, destination.dtype, Op::Cast, only(sum)});
    }
    store(destination, kExtraIndices + instr.index, sum, false);
  }

  Routine finish() { return std::move(routine_); }

 private:
  static std::array<ValueId, 3> only(ValueId operand) { return {operand, kNoValue, kNoValue}; }
  const Instr& original(ValueId id) const { return source_.nest.body[id]; }
  bool isAcross() const {
    return routine_.scope == Scope::AcrossParts || routine_.scope == Scope::AcrossTeams;
  }

  const SoftmaxSum* onlineSum(ValueId id) const {
    const auto found = source_.onlineSums.find(id);
    return found == source_.onlineSums.end() ? nullptr : &found->second;
  }

  // Reduces the operand of a Reduce or Scan over the elements that this routine sees.
  ValueId reduceHere(ValueId id) {
    if (const auto done = reductions_.find(id); done != reductions_.end()) return done->second;
    const Instr& instr = original(id);
    const SoftmaxSum* online = onlineSum(id);
    const auto operands = online != nullptr
                              ? std::array{copy(online->x), reduceHere(online->peak), kNoValue}
                              : only(copy(instr.operands[0]));
    return reductions_[id] = add({Kind::Reduce, instr.dtype, instr.op, operands});
  }

  // Turns a sum of exp(x - from) into that of exp(x - to).
  ValueId moveShift(ValueId sum, ValueId from, ValueId to) {
    const DType dtype = routine_.body[sum].dtype;
    const ValueId gap = add({Kind::Compute, dtype, Op::Sub, {from, to, kNoValue}});
    const ValueId factor = add({Kind::Compute, dtype, Op::Exp, only(gap)});
    return add({Kind::Compute, dtype, Op::Mul, {sum, factor, kNoValue}});
  }

  ValueId partialsOf(ValueId id) {
    return load(workspace(Operand::Kind::Partials, id), kPartial, true);
  }

  Operand buffer(int id) const {
    const Buffer& buffer = source_.kernel.buffers[id];
    return {Operand::Kind::Buffer, id, buffer.dtype, !source_.overwritten.contains(id),
            buffer.hostScalar};
  }

  Operand workspace(Operand::Kind kind, ValueId id) const {
    return {kind, id, computeType(original(original(id).operands[0]).dtype)};
  }

  int numberOf(const Operand& operand, bool written) {
    auto& operands = routine_.operands;
    auto found = std::ranges::find_if(operands, [&](const Operand& other) {
      return other.kind == operand.kind && other.id == operand.id;
    });
    if (found == operands.end()) found = operands.insert(found, operand);
    if (written) found->readOnly = false;
    return static_cast<int>(found - operands.begin());
  }

  ValueId add(Instr instr) {
    instr.depth = 0;
    for (ValueId operand : instr.operands) {
      if (operand == kNoValue) continue;
      instr.depth = std::max(instr.depth, routine_.body[operand].depth);
      instr.perElement = instr.perElement || routine_.body[operand].perElement;
    }
    if (instr.kind == Kind::Reduce && !isOnlineSum(instr)) ++instr.depth;
    if (isCollective(instr)) instr.perElement = instr.kind == Kind::Scan;
    if (instr.kind == Kind::StoreSum) instr.perElement = true;
    if (routine_.scope == Scope::Pointwise) instr.perElement = true;
    routine_.depths = std::max(routine_.depths, instr.depth + 1);
    routine_.body.push_back(instr);
    return static_cast<ValueId>(routine_.body.size()) - 1;
  }

  ValueId load(const Operand& from, int index, bool perElement, ValueId condition = kNoValue) {
    return add({.kind = Kind::Load,
                .dtype = from.dtype,
                .operands = {kNoValue, condition, kNoValue},
                .buffer = numberOf(from, false),
                .index = index,
                .perElement = perElement});
  }

  ValueId store(const Operand& to, int index, ValueId value, bool perElement) {
    return add({.kind = Kind::Store,
                .dtype = to.dtype,
                .operands = only(value),
                .buffer = numberOf(to, true),
                .index = index,
                .perElement = perElement});
  }

  ValueId translate(ValueId id) {
    Instr instr = original(id);
    const bool split = routine_.scope == Scope::EachPart || routine_.scope == Scope::AcrossParts;
    if (split && instr.kind == Kind::Reduce) {
      return load(workspace(Operand::Kind::Totals, id), kRowNumber, false);
    }
    if (instr.kind == Kind::Reduce) {
      const ValueId total = reduceHere(id);
      const SoftmaxSum* online = onlineSum(id);
      return online == nullptr ? total : moveShift(total, copy(online->peak), copy(online->shift));
    }
    if (isArithmeticOnHalves(instr)) return translateToHalves(instr);
    for (ValueId& operand : instr.operands) {
      if (operand != kNoValue) operand = copy(operand);
    }
    if (instr.index >= 0) instr.index += kExtraIndices;
    if (instr.kind == Kind::StoreSum) return translateStoreSum(id, instr, split);
    if (instr.buffer >= 0) instr.buffer = numberOf(buffer(instr.buffer), isStore(instr));
    return split && instr.kind == Kind::Scan ? continueScan(id, add(instr)) : add(instr);
  }

  // Whether it rounds the sum, difference or product of two values of its own type.
  bool isArithmeticOnHalves(const Instr& rounding) const {
    if (rounding.op != Op::Cast || !isHalf(rounding.dtype)) return false;
    const Instr& exact = original(rounding.operands[0]);
    const auto isNarrow = [&](ValueId id) {
      const Instr& wide = original(id);
      if (wide.kind == Kind::Constant)
        return convert(wide.value, rounding.dtype) == convert(wide.value, DType::F32);
      return wide.op == Op::Cast && original(wide.operands[0]).dtype == rounding.dtype;
    };
    return exact.dtype == DType::F32 &&
           (exact.op == Op::Add || exact.op == Op::Sub || exact.op == Op::Mul) &&
           isNarrow(exact.operands[0]) && isNarrow(exact.operands[1]);
  }

  ValueId translateToHalves(const Instr& rounding) {
    Instr instr = original(rounding.operands[0]);
    instr.dtype = rounding.dtype;
    for (ValueId& operand : std::span(instr.operands).first(2)) {
      const Instr& wide = original(operand);
      operand = wide.kind == Kind::Constant
                    ? add({.kind = Kind::Constant, .dtype = instr.dtype, .value = wide.value})
                    : copy(wide.operands[0]);
    }
    return add(instr);
  }

  ValueId translateStoreSum(ValueId id, Instr instr, bool split) {
    const Operand partials = workspace(Operand::Kind::Partials, id);
    if (routine_.body[instr.operands[0]].dtype != partials.dtype) {
      instr.operands[0] = add({Kind::Compute, partials.dtype, Op::Cast, instr.operands});
    }
    // Only a few rows are ever split, so each can count as a team.
    if (split) return store(partials, kElementNumber, instr.operands[0], true);
    instr.dtype = partials.dtype;
    instr.buffer = numberOf(partials, true);
    instr.index = -1;
    return add(instr);
  }

  // Combines a scan of this part with the total of the parts before it.
  ValueId continueScan(ValueId id, ValueId withinPart) {
    const Instr& scan = original(id);
    const ValueId first =
        add({.kind = Kind::BelowZero, .dtype = DType::Bool, .index = kPreviousPart});
    const ValueId later = add({Kind::Compute, DType::Bool, Op::Not, only(first)});
    const ValueId total =
        load(workspace(Operand::Kind::Totals, id), kPreviousPartial, false, later);
    const ValueId identity = add(
        {.kind = Kind::Constant, .dtype = scan.dtype, .value = identityOf(scan.op, scan.dtype)});
    const ValueId before = add({Kind::Compute, scan.dtype, Op::Where, {first, identity, total}});
    return add(
        {Kind::Compute, scan.dtype, *defOf(scan.op).combiner, {before, withinPart, kNoValue}});
  }

  const Source& source_;
  std::vector<ValueId> copies_;
  std::map<ValueId, ValueId> reductions_;
  Routine routine_;
};

Routine wholeRoutine(const Source& source) {
  const LoopNest& nest = source.nest;
  const auto storesRow = [](const Instr& instr) { return isStore(instr) && !instr.perElement; };
  // A scatter's values arrive in any order here, so its rows mean nothing.
  const bool hasRows = nest.geometry.keptRank < nest.geometry.rank() &&
                       (!nest.has(Kind::Scatter) || std::ranges::any_of(nest.body, storesRow));
  const bool pointwise = !hasRows && std::ranges::none_of(nest.body, [](const Instr& instr) {
    return isCollective(instr) || instr.kind == Kind::StoreSum;
  });
  RoutineBuilder builder(source, pointwise ? Scope::Pointwise : Scope::Rows);
  for (ValueId id = 0; id < std::ssize(nest.body); ++id) {
    if (isStore(nest.body[id])) builder.copy(id);
  }
  return builder.finish();
}

// Two launches for each level of reductions, and one more for stores that need the last level.
std::vector<Routine> splitRoutines(const Source& source) {
  const int depth = *std::ranges::max_element(source.levels);
  const auto storesElements = [](const Instr& instr, int /*level*/) {
    return instr.kind == Kind::StoreSum || (instr.kind == Kind::Store && instr.perElement);
  };
  const auto elementStores = source.select(storesElements);
  const auto rowStores = source.select([&](const Instr& instr, int level) {
    return isStore(instr) && !storesElements(instr, level);
  });
  const bool extraLaunch =
      std::ranges::any_of(elementStores, [&](ValueId id) { return source.levels[id] == depth; });

  std::vector<Routine> routines;
  for (int current = 1; current <= depth; ++current) {
    const bool last = current == depth;
    RoutineBuilder each(source, Scope::EachPart), across(source, Scope::AcrossParts);
    for (ValueId id : source.select([&](const Instr&instr, int level) {
           return isCollective(instr) && level == current;
         })) {
      each.storePartial(id);
      across.combinePartials(id, !last || extraLaunch);
    }
    if (last) {
      for (ValueId id : rowStores) across.copy(id);
      for (ValueId id : extraLaunch ? std::vector<ValueId>() : elementStores) each.copy(id);
    }
    routines.push_back(each.finish());
    routines.push_back(across.finish());
  }
  if (depth == 0 || !extraLaunch) return routines;
  RoutineBuilder each(source, Scope::EachPart);
  for (ValueId id : elementStores) each.copy(id);
  routines.push_back(each.finish());
  // The rows' stores are done by then.
  if (loadsOverwrittenRows(routines.back())) routines.clear();
  return routines;
}

}  // namespace

bool Routine::has(Instr::Kind kind) const {
  return std::ranges::find(body, kind, &Instr::kind) != body.end();
}

bool loadsOverwrittenRows(const Routine& routine) {
  return std::ranges::any_of(routine.body, [&](const Instr& instr) {
    return instr.kind == Kind::Load && !instr.perElement &&
           !routine.operands[instr.buffer].readOnly;
  });
}

Routines routinesOf(const Kernel& kernel, const LoopNest& nest, bool atomicAdd) {
  Source source(kernel, nest, true);
  source.atomic = atomicAdd && std::ranges::all_of(nest.body, [](const Instr& instr) {
                    return !isCollective(instr) || (instr.op == Op::Sum && isFloat(instr.dtype));
                  });
  Routines routines{.whole = wholeRoutine(Source(kernel, nest, false)),
                    .split = splitRoutines(source),
                    .atomic = source.atomic};
  if (!source.onlineSums.empty()) routines.online = wholeRoutine(source);
  const auto sums =
      source.select([](const Instr& instr, int /*level*/) { return instr.kind == Kind::StoreSum; });
  if (!sums.empty()) {
    RoutineBuilder builder(source, Scope::AcrossTeams);
    for (ValueId id : sums) builder.finishStoreSum(id);
    routines.acrossTeams = builder.finish();
  }
  return routines;
}

}  // namespace gk::cuda
