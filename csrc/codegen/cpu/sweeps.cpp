#include "codegen/cpu/sweeps.h"

#include <algorithm>

#include "codegen/cpu/sweep_writer.h"
#include "codegen/cpu/values.h"
#include "loops/sweeps.h"

namespace gk::cpu {
namespace {

using vec::Value;
using Kind = Instr::Kind;
using Over = Sweep::Over;
using Place = Stream::Place;
using Lookahead = Stream::Lookahead;

// Sweeps serve vectors of any width, and only rank costs.
constexpr Prices kPrices = pricesFor(16);
// Keeping a value for a later sweep costs a store and a load.
constexpr int kKeepCost = 2 * kAccessCost;

// Float sums and running products are carried in f64.
DType accumulatorTypeOf(const Instr& instr) {
  const bool widened =
      instr.op == Op::Sum || instr.op == Op::ScanSum || instr.op == Op::ScanProduct;
  if (isFloat(instr.dtype) && widened) return DType::F64;
  return instr.dtype == DType::Bool ? DType::I32 : computeType(instr.dtype);
}

// Bools are carried as 0 and 1, but an empty maximum is the lowest i32.
Value fromAccumulator(Value total, DType dtype) {
  return dtype == DType::Bool ? total > 0 : cast(total, dtype);
}

// No wider type can carry a sum of f64s, so its rounding errors are summed beside it.
bool isCompensated(const Instr& instr, DType terms) {
  const bool sums =
      instr.kind == Kind::StoreSum || (instr.kind == Kind::Reduce && instr.op == Op::Sum);
  return sums && terms == DType::F64;
}

// The schedule has the last word on what runs for each element.
std::vector<Instr> bodyUnder(const Pattern& pattern, std::vector<Instr> body) {
  for (size_t id = 0; id < body.size(); ++id) body[id].perElement = pattern.perElement[id];
  return body;
}

class Lowering {
 public:
  Lowering(const Kernel& kernel, const LoopNest& nest, const Pattern& pattern)
      : kernel_(kernel),
        nest_(nest),
        body_(bodyUnder(pattern, nest.body)),
        pattern_(pattern),
        homes_(body_.size()) {
    for (ValueId id = 0; id < std::ssize(body_); ++id) assignAccumulator(id);
    sweeps_.rowSlots = sweeps_.partialSlots;
    const auto keeps = [&](ValueId id, const std::vector<bool>& kept) {
      return pattern.keepsValues && recomputeCost(id, kept) > kKeepCost;
    };
    plans_ = planSweeps(body_, {.keeps = keeps});
    for (const SweepPlan& plan : plans_) {
      for (const ValueId id : plan.saved) {
        homes_[id].kept = sweeps_.keptSlots++;
        homes_[id].keptSince = plan.depth;
      }
    }
  }

  // Sweeps over elements are written first: they decide which values those over rows leave them.
  Sweeps run() {
    std::vector<Sweep> overElements(nest_.maxDepth() + 1);
    for (const SweepPlan& plan : plans_) overElements[plan.depth] = writeSweep(plan);
    for (int depth = 0; depth < std::ssize(overElements); ++depth) {
      append(writeRowSweep(depth));
      append(std::move(overElements[depth]));
    }
    append(writeSums());
    return std::move(sweeps_);
  }

 private:
  // Where a value waits between sweeps.
  struct Home {
    Accumulator accumulator{};
    int row = -1;
    int kept = -1;
    // The depth of the sweep that fills `kept`.
    int keptSince = -1;
  };

  bool perElement(ValueId id) const { return body_[id].perElement; }
  bool isLoaded(ValueId id) const {
    const Instr& instr = body_[id];
    return instr.kind == Kind::Load || (instr.op == Op::Cast && isLoaded(instr.operands[0]));
  }
  int lastDepth() const { return plans_.empty() ? -1 : plans_.back().depth; }

  void assignAccumulator(ValueId id) {
    const Instr& instr = body_[id];
    Accumulator& accumulator = homes_[id].accumulator;
    if (instr.kind == Kind::Reduce || instr.kind == Kind::Scan) {
      accumulator = {sweeps_.partialSlots, combinerOf(instr.op), typeOf(accumulatorTypeOf(instr)),
                     isCompensated(instr, instr.dtype)};
      sweeps_.partialSlots += accumulator.compensated ? 2 : 1;
    } else if (instr.kind == Kind::StoreSum) {
      accumulator = {static_cast<int>(sweeps_.sums.size()), vec::Code::Add,
                     typeOf(sumTypeOf(instr)),
                     isCompensated(instr, body_[instr.operands[0]].dtype)};
      accumulator.appendTo(sweeps_.sums);
    }
  }

  DType sumTypeOf(const Instr& store) const {
    return isFloat(body_[store.operands[0]].dtype) ? DType::F64 : DType::I64;
  }

  void append(Sweep sweep) {
    if (!sweep.program.empty()) sweeps_.list.push_back(std::move(sweep));
  }

  // The cost of computing a value again, counted only until keeping it is cheaper.
  int recomputeCost(ValueId id, const std::vector<bool>& kept, int spent = 0) const {
    const Instr& instr = body_[id];
    if (!perElement(id) || spent > kKeepCost) return spent;
    if (kept[id]) return spent + kAccessCost;
    const auto& strides =
        pattern_.orientation == Orientation::Inner ? pattern_.reducedStrides : pattern_.keptStrides;
    const bool isCopied = instr.kind == Kind::Load && strides[instr.index] == Stride::Other;
    spent += isCopied ? kTranscendental : costOf(instr, kPrices);
    for (const ValueId operand : instr.operands) {
      if (operand != kNoValue) spent = recomputeCost(operand, kept, spent);
    }
    return spent;
  }

  // One sweep's view of the nest: each value is written on demand, from the nearest stored ones.
  class Scope {
   public:
    Scope(Lowering& lowering, Over over, int depth)
        : writer(over, lowering.kernel_, lowering.nest_, lowering.pattern_),
          lowering_(lowering),
          depth_(depth),
          values_(lowering.body_.size()) {}

    Value operator[](ValueId id) {
      if (id == kNoValue) return {};
      if (!values_[id]) values_[id] = fetch(id);
      return values_[id];
    }

    void store(const Instr& instr) {
      if (instr.kind == Kind::Scatter)
        return writer.scatter(instr, (*this)[instr.operands[0]], (*this)[instr.offset()]);
      prefetchNear(instr);
      writer.store(instr, (*this)[instr.operands[0]]);
    }

    SweepWriter writer;

   private:
    // The processor's own prefetcher starts afresh at every page.
    void prefetchNear(const Instr& instr) {
      const bool inBulk = writer.over() == Over::Elements
                              ? !lowering_.hasCachedSweeps()
                              : lowering_.pattern_.orientation == Orientation::Pointwise;
      if (!inBulk) return;
      writer.prefetch(instr, lowering_.pattern_.transposes ? Lookahead::NextTile : Lookahead::Near);
    }

    Value fetch(ValueId id) {
      const Instr& instr = lowering_.body_[id];
      Home& home = lowering_.homes_[id];
      if (instr.kind == Kind::Constant) return constant(writer.builder(), instr.value, instr.dtype);
      if (home.kept >= 0 && home.keptSince < depth_)
        return writer.loadScratch(Place::Kept, home.kept, instr.dtype);
      const bool inSweep = writer.over() == Over::Elements;
      const bool isTotal = instr.kind == Kind::Reduce && accumulatorTypeOf(instr) == instr.dtype &&
                           !home.accumulator.compensated;
      if (inSweep && !lowering_.perElement(id) && !isTotal && home.row < 0)
        home.row = lowering_.sweeps_.rowSlots++;
      if (home.row >= 0 && (inSweep || instr.depth < depth_))
        return writer.loadScratch(Place::Row, home.row, instr.dtype);
      const Value value = evaluate(id);
      if (home.kept >= 0) writer.storeScratch(Place::Kept, home.kept, instr.dtype, value);
      return value;
    }

    // A stencil skips its partial sums, so none of them may be awaited by a later sweep.
    Value asStencil(ValueId id) {
      const std::vector<Tap> taps = findTaps(lowering_.nest_, id);
      const auto isKept = [&](const Tap& tap) { return lowering_.homes_[tap.sumSoFar].kept >= 0; };
      return std::ranges::any_of(taps, isKept) ? Value() : writer.stencil(taps);
    }

    Value evaluate(ValueId id) {
      const Instr& instr = lowering_.body_[id];
      const Accumulator& accumulator = lowering_.homes_[id].accumulator;
      if (instr.kind == Kind::Reduce) {
        return fromAccumulator(writer.total(Place::Row, accumulator, accumulatorTypeOf(instr)),
                               instr.dtype);
      }
      if (const Value sums = asStencil(id)) return sums;
      // Loads come last, or a long chain would hold all of its own in registers at once.
      for (const ValueId operand : instr.operands) {
        if (operand != kNoValue && !lowering_.isLoaded(operand)) (*this)[operand];
      }
      const std::array operands{(*this)[instr.operands[0]], (*this)[instr.operands[1]],
                                (*this)[instr.operands[2]]};
      switch (instr.kind) {
        case Kind::Index:
          return convert(writer.index(instr.index), vec::Type::I64);
        case Kind::BelowZero:
          return writer.index(instr.index) < 0;
        case Kind::Load:
          prefetchNear(instr);
          return writer.load(instr, operands[0], operands[1]);
        case Kind::Scan:
          return fromAccumulator(writer.scan(accumulator, operands[0]), instr.dtype);
        default:
          return compute(instr, std::span(operands).first(defOf(instr.op).arity));
      }
    }

    Lowering& lowering_;
    int depth_;
    std::vector<Value> values_;
  };

  // Every operand is computed before the first store, which may overwrite what they load.
  void writeStores(Scope& scope, bool ofElements) {
    std::vector<const Instr*> stores;
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      if (!body_[id].isStore() || perElement(id) != ofElements) continue;
      stores.push_back(&body_[id]);
      for (const ValueId operand : body_[id].operands) scope[operand];
    }
    for (const Instr* store : stores) scope.store(*store);
  }

  // The costliest sweep in [first, last], which has the most time to wait for memory.
  int busiestSweep(int first, int last) const {
    std::vector<int> costs(nest_.maxDepth() + 1);
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      if (perElement(id)) costs[body_[id].depth] += costOf(body_[id], kPrices);
    }
    int busiest = first;
    for (int sweep = first; sweep <= last; ++sweep) {
      if (costs[sweep] >= costs[busiest]) busiest = sweep;
    }
    return busiest;
  }

  // The sweeps over a cached block leave memory idle, so they fetch for the ones that use it.
  void prefetchBetweenSweeps(SweepWriter& writer, int sweep) const {
    const bool loads = sweep == busiestSweep(1, lastDepth());
    const bool stores = sweep == busiestSweep(0, lastDepth() - 1);
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      const Instr& instr = body_[id];
      if (!perElement(id) || instr.index < 0 || pattern_.keptStrides[instr.index] == Stride::Zero)
        continue;
      if (instr.kind == Kind::Load && loads) writer.prefetch(instr, Lookahead::NextBlock);
      if (instr.kind == Kind::Store && stores) writer.prefetch(instr, Lookahead::ThisBlock);
    }
  }

  bool hasCachedSweeps() const { return lastDepth() > 0 && pattern_.keepsValues; }

  Sweep writeSweep(const SweepPlan& plan) {
    Scope scope(*this, Over::Elements, plan.depth);
    if (hasCachedSweeps()) prefetchBetweenSweeps(scope.writer, plan.depth);
    for (const ValueId id : plan.sinks) {
      const Instr& sink = body_[id];
      if (sink.isStore()) continue;
      scope.writer.reduce(sink.kind == Kind::Reduce ? Place::Partial : Place::Sum,
                          homes_[id].accumulator, scope[sink.operands[0]]);
    }
    if (plan.depth == lastDepth()) writeStores(scope, true);
    return scope.writer.finish();
  }

  Sweep writeRowSweep(int depth) {
    Scope scope(*this, Over::Rows, depth);

    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      if (homes_[id].row < 0 || body_[id].depth != depth) continue;
      scope.writer.storeScratch(Place::Row, homes_[id].row, body_[id].dtype, scope[id]);
    }
    if (depth == nest_.maxDepth()) writeStores(scope, false);
    return scope.writer.finish();
  }

  Sweep writeSums() {
    SweepWriter writer(Over::Sums, kernel_, nest_, pattern_);
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      const Instr& instr = body_[id];
      if (instr.kind != Kind::StoreSum) continue;
      const Value sum = writer.total(Place::Sum, homes_[id].accumulator, sumTypeOf(instr));
      writer.store(instr, cast(sum, kernel_.buffers[instr.buffer].dtype));
    }
    return writer.finish();
  }

  const Kernel& kernel_;
  const LoopNest& nest_;
  std::vector<Instr> body_;
  const Pattern& pattern_;
  std::vector<Home> homes_;
  std::vector<SweepPlan> plans_;
  Sweeps sweeps_;
};

}  // namespace

Sweeps lowerToSweeps(const Kernel& kernel, const LoopNest& nest, const Pattern& pattern) {
  return Lowering(kernel, nest, pattern).run();
}

}  // namespace gk::cpu
