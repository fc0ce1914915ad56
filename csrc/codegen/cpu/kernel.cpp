#include "codegen/cpu/kernel.h"

#include <algorithm>
#include <cstring>

#include "codegen/cpu/walker.h"
#include "loops/contraction.h"
#include "support/text.h"

namespace gk::cpu {
namespace {

using Place = Stream::Place;

void note(Fault& fault, Fault raised) {
  if (raised != Fault::None) fault = raised;
}

bool hasIndependentBlocks(const BoundNest& nest) {
  return !nest.schedule.split && nest.code->sweeps.sums.empty();
}

int64_t cyclesPerBlock(const BoundNest& nest) {
  return divideUp(nest.schedule.cycles, nest.schedule.blocks);
}

// Runs a nest whose threads must meet: to merge parts after each sweep, or sums at the end.
class PhasedRun {
 public:
  PhasedRun(const BoundNest& nest, std::span<void* const> buffers, const ThreadPool& pool)
      : nest_(nest),
        schedule_(nest.schedule),
        buffers_(buffers),
        pool_(pool),
        blockBytes_(schedule_.split ? nest.rowBytes() + schedule_.parts * nest.partialBytes() : 0),
        shared_(Scratch::Use::Shared,
                schedule_.blocks * blockBytes_ + schedule_.groups * nest.sumBytes()) {}

  Fault run() {
    if (schedule_.split) {
      runSplit();
    } else {
      forEach(schedule_.groups, schedule_.cycles, [&](Walker& walker, int64_t group) {
        clearSums(group);
        forEachBlock(walker, group, [&](int64_t) { walker.runBlock(); });
      });
    }
    if (nest_.sumSweep.sweep != nullptr) {
      forEach(schedule_.strips, schedule_.groups * nest_.sumBytes() / 16,
              [&](Walker& walker, int64_t strip) {
                walker.relocate(Place::Sum, sumsOf(0));
                walker.finishSums(strip);
              });
    }
    return fault_;
  }

 private:
  // Shared memory holds each block's row values and partials, then each group's sums.
  std::byte* rowsOf(int64_t block) const { return shared_.data() + block * blockBytes_; }
  std::byte* partialsOf(int64_t block, int64_t part) const {
    return rowsOf(block) + nest_.rowBytes() + part * nest_.partialBytes();
  }
  std::byte* sumsOf(int64_t group) const {
    return rowsOf(schedule_.blocks) + group * nest_.sumBytes();
  }
  void clearSums(int64_t group) const {
    std::fill_n(sumsOf(group), nest_.sumBytes(), std::byte{0});
  }

  // Calls task(walker, i) for every i below `count`, on as many threads as `cycles` are worth.
  template <typename Task>
  void forEach(int64_t count, int64_t cycles, const Task& task) {
    if (count == 0) return;
    const int64_t each = cycles / count + 1;
    const auto work = [&](int64_t begin, int64_t end) {
      const Scratch scratch(Scratch::Use::Private, nest_.scratch.bytes);
      Walker walker(nest_, buffers_, scratch.data());
      for (int64_t i = divideUp(begin, each); i * each < end; ++i) task(walker, i);
      return walker.fault();
    };
    note(fault_, count == 1 ? work(0, each) : shareOut(pool_, count * each, work));
  }

  template <typename Task>
  void forEachBlock(Walker& walker, int64_t group, const Task& task) const {
    walker.relocate(Place::Sum, sumsOf(group));
    const int64_t end = schedule_.blocks * (group + 1) / schedule_.groups;
    for (int64_t block = schedule_.blocks * group / schedule_.groups; block < end; ++block) {
      walker.moveToBlock(block);
      if (schedule_.split) walker.relocate(Place::Row, rowsOf(block));
      task(block);
    }
  }

  void runSplit() {
    for (int64_t group = 0; group < schedule_.groups; ++group) clearSums(group);
    for (const BoundSweep& sweep : nest_.sweeps) {
      if (sweep.sweep->over == Sweep::Over::Elements) runParts(sweep);
      forEach(schedule_.groups, 0, [&](Walker& walker, int64_t group) {
        forEachBlock(walker, group, [&](int64_t block) { finishSweep(walker, sweep, block); });
      });
    }
  }

  void runParts(const BoundSweep& sweep) {
    forEach(schedule_.groups * schedule_.parts, schedule_.cycles,
            [&](Walker& walker, int64_t task) {
              const int64_t part = task % schedule_.parts;
              forEachBlock(walker, task / schedule_.parts, [&](int64_t block) {
                walker.relocate(Place::Partial, partialsOf(block, part));
                walker.runPart(sweep, part);
              });
            });
  }

  void finishSweep(Walker& walker, const BoundSweep& sweep, int64_t block) const {
    if (sweep.sweep->over == Sweep::Over::Rows) return walker.runTile(sweep);
    walker.resetTotals(sweep);
    for (int64_t part = 0; part < schedule_.parts; ++part) {
      walker.relocate(Place::Partial, partialsOf(block, part));
      walker.mergePart(sweep);
    }
  }

  const BoundNest& nest_;
  const Schedule& schedule_;
  std::span<void* const> buffers_;
  const ThreadPool& pool_;
  int64_t blockBytes_;
  Scratch shared_;
  Fault fault_ = Fault::None;
};

}  // namespace

KernelLaunch::KernelLaunch(std::vector<BoundNest> nests, std::vector<BoundContraction> contractions,
                           Target target, ThreadPool pool)
    : nests_(std::move(nests)),
      contractions_(std::move(contractions)),
      target_(target),
      pool_(pool) {
  for (const BoundNest& nest : nests_) {
    if (hasIndependentBlocks(nest)) sharedCycles_ += cyclesPerBlock(nest) * nest.schedule.blocks;
  }
  double cycles = 0;
  int shares = 0;
  for (const BoundContraction& contraction : contractions_) {
    workspaceBytes_ += contraction.workspaceBytes();
    cycles += contraction.blocking().cycles * contraction.threads();
    shares += contraction.threads();
    contractionThreads_ = std::max(contractionThreads_, contraction.threads());
  }
  // Contractions too small to split may still keep a thread each busy.
  const double worthwhile =
      std::min<double>(std::min(shares, pool.size()), 1 + cycles / kCyclesPerThread);
  contractionThreads_ = std::max(contractionThreads_, static_cast<int>(worthwhile));
  if (contractions_.empty()) return;
  const int64_t forOthers =
      std::min<int64_t>(pool.size(), divideUp(sharedCycles_, kCyclesPerThread));
  contractionThreads_ = std::max(contractionThreads_, static_cast<int>(forOthers));
}

Fault KernelLaunch::run(std::span<void* const> buffers, std::byte* workspace) const {
  // Where threads meet for contractions anyway, they share the other nests at that meeting.
  Fault fault =
      shareOut(pool_, contractionThreads_ > 1 ? 0 : sharedCycles_,
               [&](int64_t begin, int64_t end) { return runTogether(begin, end, buffers); });
  if (!contractions_.empty()) note(fault, runContractions(buffers, workspace));
  for (const BoundNest& nest : nests_) {
    if (!hasIndependentBlocks(nest)) note(fault, PhasedRun(nest, buffers, pool_).run());
  }
  return fault;
}

// The contractions' shares are dealt to the threads in turn.
Fault KernelLaunch::runContractions(std::span<void* const> buffers, std::byte* workspace) const {
  int threads = contractionThreads_;
  const auto runOnAll = [&](int64_t otherCycles, auto work) {
    return shareOut(pool_, threads * kCyclesPerThread, [&](int64_t begin, int64_t end) {
      Fault fault = Fault::None;
      for (int64_t thread = divideUp(begin, kCyclesPerThread); thread * kCyclesPerThread < end;
           ++thread) {
        auto share = static_cast<int>(thread);
        const Interval others = Division{otherCycles, 1, threads}[thread];
        note(fault, runTogether(others.begin, others.end, buffers));
        std::byte* own = workspace;
        for (const BoundContraction& contraction : contractions_) {
          note(fault, work(contraction, share, own));
          share = (share + threads - contraction.threads() % threads) % threads;
          own += contraction.workspaceBytes();
        }
      }
      return fault;
    });
  };
  std::vector<BoundContraction::Taken> taken(contractions_.size() * threads);
  Fault fault = runOnAll(threads > 1 ? sharedCycles_ : 0, [&](const BoundContraction& contraction,
                                                              int share, std::byte* own) {
    if (share >= contraction.threads()) return Fault::None;
    const auto first = (&contraction - contractions_.data()) * threads;
    return contraction.multiply(share, std::span(taken).subspan(first), buffers, own);
  });
  if (workspaceBytes_ == 0) return fault;
  if (std::ranges::none_of(contractions_, &BoundContraction::concludesOnMany)) threads = 1;
  note(fault, runOnAll(0, [&](const BoundContraction& contraction, int share, std::byte* own) {
         return contraction.conclude(share, threads, buffers, own);
       }));
  return fault;
}

// Number the cycles of all the nests' blocks, one block after another. This runs the blocks whose
// first cycle is in a range.
Fault KernelLaunch::runTogether(int64_t begin, int64_t end, std::span<void* const> buffers) const {
  Fault fault = Fault::None;
  int64_t start = 0;
  for (const BoundNest& nest : nests_) {
    if (!hasIndependentBlocks(nest)) continue;
    const int64_t each = cyclesPerBlock(nest);
    const int64_t stop = start + each * nest.schedule.blocks;
    if (begin < stop && start < end) {
      const Scratch scratch(Scratch::Use::Private, nest.scratch.bytes);
      Walker walker(nest, buffers, scratch.data());
      for (int64_t block = begin > start ? divideUp(begin - start, each) : 0;
           start + block * each < std::min(end, stop); ++block) {
        walker.moveToBlock(block);
        walker.runBlock();
      }
      note(fault, walker.fault());
    }
    start = stop;
  }
  return fault;
}

std::string KernelLaunch::schedule() const {
  const std::string engine = str(nameOf(target_.isa), target_.jit ? " JIT" : " VM");
  const size_t count = nests_.size() + contractions_.size();
  if (count == 0) return str("empty (", engine, ")");
  const std::string others = count > 1 ? str(", first of ", count, " nests") : "";
  return str(contractions_.empty() ? nests_[0].schedule.describe() : contractions_[0].describe(),
             others, " (", engine, ")");
}

std::string KernelLaunch::source() const {
  std::vector<std::string> sources;
  for (const BoundContraction& contraction : contractions_)
    sources.push_back(str("// ", contraction.describe(), '\n', contraction.source()));
  for (const BoundNest& nest : nests_)
    sources.push_back(str("// ", nest.schedule.describe(), '\n', nest.code->source()));
  return join(sources, "\n");
}

KernelCompiler::KernelCompiler(std::shared_ptr<const Kernel> kernel, Target target, ThreadPool pool)
    : kernel_(std::move(kernel)), target_(target), pool_(pool) {
  for (const LoopNest& nest : kernel_->nests) {
    const bool contracts = nest.has(Instr::Kind::Contract);
    signatures_.push_back(contracts ? "" : signatureOf(*kernel_, nest));
    dissections_.push_back(contracts ? std::make_shared<Dissection>(*kernel_, nest) : nullptr);
  }
}

KernelLaunch KernelCompiler::init(std::vector<Geometry> geometries) const {
  const Routines& routines = routinesFor(target_.isa);
  const int threads = pool_.size();
  std::vector<BoundNest> nests;
  std::vector<BoundContraction> contractions;
  nests.reserve(geometries.size());
  const auto bind = [&](const LoopNest& nest, const std::string& signature, Geometry geometry) {
    Schedule schedule =
        chooseSchedule(*kernel_, nest, std::move(geometry), routines.lanes, threads);
    auto code = codeFor(*kernel_, nest, signature, schedule.pattern, target_);
    nests.emplace_back(std::move(schedule), std::move(code), target_.isa);
  };
  for (size_t i = 0; i < geometries.size(); ++i) {
    const LoopNest& nest = kernel_->nests[i];
    Geometry& geometry = geometries[i];
    if (geometry.rows() == 0) continue;
    if (!dissections_[i]) {
      bind(nest, signatures_[i], std::move(geometry));
    } else if (isHollow(geometry)) {
      const LoopNest plain = withoutContractions(nest, geometry);
      bind(plain, signatureOf(*kernel_, plain), std::move(geometry));
    } else {
      contractions.emplace_back(dissections_[i], nest, geometry, target_, productsFor(target_.isa),
                                threads);
    }
  }
  return {std::move(nests), std::move(contractions), target_, pool_};
}

}  // namespace gk::cpu
