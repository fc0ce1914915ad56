#include "codegen/cpu/sweeps.h"

#include <algorithm>

#include "codegen/cpu/sweep_writer.h"
#include "codegen/cpu/values.h"

namespace gk::cpu {
namespace {

using vec::Value;
using Kind = Instr::Kind;
using Over = Sweep::Over;
using Place = Stream::Place;
using Lookahead = Stream::Lookahead;

// In vector instructions. Keeping a value for a later sweep costs a store and a load.
constexpr int kAccessCost = 2;
constexpr int kKeepCost = 2 * kAccessCost;

// As in eager, float sums and running products are carried in f64.
DType accumulatorTypeOf(const Instr& instr) {
  const bool widened =
      instr.op == Op::Sum || instr.op == Op::ScanSum || instr.op == Op::ScanProduct;
  if (isFloat(instr.dtype) && widened) return DType::F64;
  return instr.dtype == DType::Bool ? DType::I32 : computeType(instr.dtype);
}

vec::Code combinerOf(Op op) {
  switch (defOf(op).combiner.value_or(Op::Add)) {
    case Op::Mul:
      return vec::Code::Mul;
    case Op::Maximum:
      return vec::Code::Maximum;
    case Op::Minimum:
      return vec::Code::Minimum;
    default:
      return vec::Code::Add;
  }
}

// Bools are carried as 0 and 1, but an empty maximum is the lowest i32.
Value fromAccumulator(Value total, DType dtype) {
  return dtype == DType::Bool ? total > 0 : cast(total, dtype);
}

class Lowering {
 public:
  Lowering(const Kernel& kernel, const LoopNest& nest, const Pattern& pattern)
      : kernel_(kernel), nest_(nest), body_(nest.body), pattern_(pattern), homes_(body_.size()) {
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      const Instr& instr = body_[id];
      if (instr.kind == Kind::Reduce || instr.kind == Kind::Scan)
        homes_[id].accumulator = sweeps_.partialSlots++;
      if (instr.kind == Kind::Reduce) lastSweep_ = std::max(lastSweep_, instr.depth - 1);
      if (isElementStore(id)) lastSweep_ = std::max(lastSweep_, instr.depth);
      maxDepth_ = std::max(maxDepth_, instr.depth);
    }
    sweeps_.rowSlots = sweeps_.partialSlots;
  }

  // The sweeps come first here, because they decide which values the row sweeps must leave them.
  Sweeps run() {
    planKeptValues();
    std::vector<Sweep> sweeps;
    for (int sweep = 0; sweep <= lastSweep_; ++sweep) sweeps.push_back(writeSweep(sweep));
    for (int depth = 0; depth <= maxDepth_; ++depth) {
      append(writeRowSweep(depth));
      if (depth <= lastSweep_) append(std::move(sweeps[depth]));
    }
    append(writeSums());
    return std::move(sweeps_);
  }

 private:
  // Where a value waits between sweeps.
  struct Home {
    int accumulator = -1;
    int row = -1;
    int kept = -1;
    // The first sweep that computes it.
    int sweep = -1;
  };

  bool perElement(ValueId id) const {
    return pattern_.perElement[id] && body_[id].kind != Kind::Reduce;
  }

  bool isElementStore(ValueId id) const {
    return body_[id].kind == Kind::StoreSum || (body_[id].kind == Kind::Store && perElement(id));
  }

  // Stores wait for the last sweep, because their memory may be an operand's.
  bool isRootOf(int sweep, ValueId id) const {
    return body_[id].kind == Kind::Reduce ? body_[id].depth == sweep + 1
                                          : sweep == lastSweep_ && isElementStore(id);
  }

  Accumulator accumulatorOf(ValueId id) const {
    return {homes_[id].accumulator, combinerOf(body_[id].op), typeOf(accumulatorTypeOf(body_[id]))};
  }

  DType sumTypeOf(const Instr& store) const {
    return isFloat(body_[store.operands[0]].dtype) ? DType::F64 : DType::I64;
  }

  void append(Sweep sweep) {
    if (!sweep.program.empty()) sweeps_.list.push_back(std::move(sweep));
  }

  // The cost of computing a value again, counted only until keeping it is cheaper.
  int recomputeCost(ValueId id, int spent = 0) const {
    const Instr& instr = body_[id];
    if (!perElement(id) || instr.kind == Kind::Constant || spent > kKeepCost) return spent;
    if (homes_[id].kept >= 0) return spent + kAccessCost;
    if (instr.kind == Kind::Scan) return spent + kLibrary;
    if (instr.kind == Kind::Load) {
      const auto& strides = pattern_.orientation == Orientation::Inner ? pattern_.reducedStrides
                                                                       : pattern_.keptStrides;
      spent += strides[instr.index] == Stride::Other ? kTranscendental : kAccessCost;
    } else {
      spent += instr.kind == Kind::Compute ? std::max(defOf(instr.op).cost, kCheap) : kCheap;
    }
    for (const ValueId operand : instr.operands) {
      if (operand != kNoValue) spent = recomputeCost(operand, spent);
    }
    return spent;
  }

  // Keeps the costly values nearest to what each sweep needs from the sweeps before it.
  void planKeptValues() {
    for (int sweep = 0; pattern_.keepsValues && sweep <= lastSweep_; ++sweep) {
      std::vector<bool> needed(body_.size());
      for (auto id = static_cast<ValueId>(body_.size()) - 1; id >= 0; --id) {
        if (!isRootOf(sweep, id)) {
          Home& home = homes_[id];
          if (!needed[id] || !perElement(id) || home.kept >= 0) continue;
          if (home.sweep < 0) home.sweep = sweep;
          if (home.sweep < sweep && recomputeCost(id) > kKeepCost) {
            home.kept = sweeps_.keptSlots++;
            continue;
          }
        }
        for (const ValueId operand : body_[id].operands) {
          if (operand != kNoValue) needed[operand] = true;
        }
      }
    }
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
      if (home.kept >= 0 && home.sweep < depth_)
        return writer.loadScratch(Place::Kept, home.kept, instr.dtype);
      const bool inSweep = writer.over() == Over::Elements;
      const bool isTotal = instr.kind == Kind::Reduce && accumulatorTypeOf(instr) == instr.dtype;
      if (inSweep && !lowering_.perElement(id) && !isTotal && home.row < 0)
        home.row = lowering_.sweeps_.rowSlots++;
      if (home.row >= 0 && (inSweep || instr.depth < depth_))
        return writer.loadScratch(Place::Row, home.row, instr.dtype);
      const Value value = evaluate(id);
      if (home.kept >= 0) writer.storeScratch(Place::Kept, home.kept, instr.dtype, value);
      return value;
    }

    Value evaluate(ValueId id) {
      const Instr& instr = lowering_.body_[id];
      if (instr.kind == Kind::Reduce) {
        const int slot = lowering_.homes_[id].accumulator;
        return fromAccumulator(writer.loadScratch(Place::Row, slot, accumulatorTypeOf(instr)),
                               instr.dtype);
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
          return fromAccumulator(writer.scan(lowering_.accumulatorOf(id), operands[0]),
                                 instr.dtype);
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
      if (body_[id].kind != Kind::Store || perElement(id) != ofElements) continue;
      stores.push_back(&body_[id]);
      scope[body_[id].operands[0]];
    }
    for (const Instr* store : stores) scope.store(*store);
  }

  // The costliest sweep in [first, last], which has the most time to wait for memory.
  int busiestSweep(int first, int last) const {
    std::vector<int> costs(maxDepth_ + 1);
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      if (perElement(id))
        costs[body_[id].depth] +=
            body_[id].kind == Kind::Compute ? defOf(body_[id].op).cost : kAccessCost;
    }
    int busiest = first;
    for (int sweep = first; sweep <= last; ++sweep) {
      if (costs[sweep] >= costs[busiest]) busiest = sweep;
    }
    return busiest;
  }

  // The sweeps over a cached block leave memory idle, so they fetch for the ones that use it.
  void prefetchBetweenSweeps(SweepWriter& writer, int sweep) const {
    const bool loads = sweep == busiestSweep(1, lastSweep_);
    const bool stores = sweep == busiestSweep(0, lastSweep_ - 1);
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      const Instr& instr = body_[id];
      if (!perElement(id) || instr.index < 0 || pattern_.keptStrides[instr.index] == Stride::Zero)
        continue;
      if (instr.kind == Kind::Load && loads) writer.prefetch(instr, Lookahead::NextBlock);
      if (instr.kind == Kind::Store && stores) writer.prefetch(instr, Lookahead::ThisBlock);
    }
  }

  bool hasCachedSweeps() const { return lastSweep_ > 0 && pattern_.keepsValues; }

  Sweep writeSweep(int sweep) {
    Scope scope(*this, Over::Elements, sweep);
    if (hasCachedSweeps()) prefetchBetweenSweeps(scope.writer, sweep);
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      const Instr& instr = body_[id];
      if (!isRootOf(sweep, id) || instr.kind == Kind::Store) continue;
      const Value value = scope[instr.operands[0]];
      if (instr.kind == Kind::Reduce) {
        scope.writer.reduce(Place::Partial, accumulatorOf(id), value);
      } else {
        sweeps_.sums.push_back(
            {static_cast<int>(sweeps_.sums.size()), vec::Code::Add, typeOf(sumTypeOf(instr))});
        scope.writer.reduce(Place::Sum, sweeps_.sums.back(), value);
      }
    }
    if (sweep == lastSweep_) writeStores(scope, true);
    return scope.writer.finish();
  }

  Sweep writeRowSweep(int depth) {
    Scope scope(*this, Over::Rows, depth);

    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      if (homes_[id].row < 0 || body_[id].depth != depth) continue;
      scope.writer.storeScratch(Place::Row, homes_[id].row, body_[id].dtype, scope[id]);
    }
    if (depth == maxDepth_) writeStores(scope, false);
    return scope.writer.finish();
  }

  Sweep writeSums() {
    SweepWriter writer(Over::Sums, kernel_, nest_, pattern_);
    int slot = 0;
    for (const Instr& instr : body_) {
      if (instr.kind != Kind::StoreSum) continue;
      const Value sum = writer.loadScratch(Place::Sum, slot++, sumTypeOf(instr));
      writer.store(instr, cast(sum, kernel_.buffers[instr.buffer].dtype));
    }
    return writer.finish();
  }

  const Kernel& kernel_;
  const LoopNest& nest_;
  const std::vector<Instr>& body_;
  const Pattern& pattern_;
  std::vector<Home> homes_;
  int lastSweep_ = -1;
  int maxDepth_ = 0;
  Sweeps sweeps_;
};

}  // namespace

Sweeps lowerToSweeps(const Kernel& kernel, const LoopNest& nest, const Pattern& pattern) {
  return Lowering(kernel, nest, pattern).run();
}

}  // namespace gk::cpu
