#include "fusion/cost.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>

#include "loops/contraction.h"
#include "loops/cost.h"
#include "loops/softmax_sum.h"
#include "loops/sweeps.h"

namespace gk {
namespace {

using Kind = Instr::Kind;

// Memory and arithmetic overlap, but not perfectly.
constexpr double kExposedShare = 0.25;
// What is the same for every element is computed once per loop or thread.
constexpr double kInvariantShare = 0.125;
// A reduction cannot transpose in tiles, so bytes that lie the other way cost this much more.
constexpr double kStridedBytesPenalty = 4;
// Sums across rows keep an accumulator per column.
constexpr double kMostColumnSums = 16384;
// Fewer neighbours fill no vector.
constexpr double kShortestRun = 8;
// Each needs a tile of its own in cache.
constexpr int kMostContractions = 4;
// A computed factor is computed again for each box of results, which uses it about this often.
constexpr double kUsesOfAPackedValue = 256;
// A contraction over rows reads its other factor again for each block of rows. That suits
// attention's heads, and not the weights of a wide layer.
constexpr double kRowsOfABlock = 32, kMostTermsAfterRows = 256;
// Of the keys, where attention skips those that are hidden. A cache is seldom near full.
constexpr double kVisibleShare = 0.25;

class Estimate {
 public:
  Estimate(const LoopNest& nest, const Graph& graph)
      : nest_(nest), graph_(graph), geometry_(nest.geometry.map([](const Size& size) {
          return static_cast<double>(size.hint());
        })) {
    std::vector<bool> isOwn(nest.body.size(), true);
    if (nest.has(Kind::Contract)) isOwn = addContractions();
    std::vector<bool> varies;
    for (const Instr& instr : nest.body) {
      if (!isOwn[varies.size()]) {
        varies.push_back(true);
        continue;
      }
      varies.push_back((instr.index >= 0 && reach(instr) > 1) ||
                       std::ranges::any_of(instr.operands,
                                           [&](ValueId x) { return x != kNoValue && varies[x]; }));
      operations_ += (movesWholeRows(instr) ? kCheap : costOf(instr)) * widthFactor(instr) *
                     runs(instr) * (varies.back() ? 1 : kInvariantShare);
      if (instr.buffer >= 0) addAccess(instr);
    }
  }

  double time(const Machine& machine) const {
    const bool rowsAreAdjacent = acrossRows_ > alongRows_;
    const double lanes = rowsAreAdjacent ? machine.lanes : 1;
    if (nest_.has(Kind::StoreSum) && (rowsAreAdjacent || geometry_.rowLength() > kMostColumnSums)) {
      return std::numeric_limits<double>::infinity();
    }
    double loaded = 0;
    for (const auto& [buffer, bytes] : loaded_) loaded += bytes;
    double workers = machine.workers;
    // Threads share only the axes that no index moves along, a cache line or more each.
    const auto storesRow = [](const Instr& instr) { return instr.isStore() && !instr.perElement; };
    if (nest_.has(Kind::Scatter) &&
        (!machine.hasAtomics || std::ranges::any_of(nest_.body, storesRow)))
      workers = std::min(workers, geometry_.rows() / machine.lanes);
    const int sweeps = sweepCount(nest_) - (machine.sumsOnline && hasSoftmaxSum(nest_) ? 1 : 0);
    if (sweeps > 1) {
      const double rows = std::max(geometry_.rows(), 1.0);
      workers = std::min(workers, rows / lanes);
      if (loaded / rows * lanes > machine.rowCacheBytes) loaded *= sweeps;
    }
    const double bytes =
        loaded + stored_ + kStridedBytesPenalty * std::min(alongRows_, acrossRows_);
    const auto [shorter, longer] = std::minmax(
        {bytes / machine.bytesPerNanosecond, operations_ / machine.operationsPerNanosecond});
    const double work = longer + kExposedShare * shorter;
    // One thread reduces each row of a contraction's results.
    if (multiplyAdds_ > 0) workers = std::min(workers, geometry_.rows());
    return std::max(work / std::max(workers, 1.0), std::min(work, machine.grainNanoseconds)) +
           contractionTime(machine);
  }

 private:
  double volumeOf(AxisMask axes) const {
    double points = 1;
    for (int axis = 0; axis < geometry_.axisCount(); ++axis)
      points *= (axes >> axis & 1) != 0 ? geometry_.extent(axis) : 1;
    return points;
  }

  // Counts all but the epilogue, and says by instruction what belongs to that.
  std::vector<bool> addContractions() {
    const std::vector<Instr>& body = nest_.body;
    const std::vector<AxisMask> axes = axesOfValues(nest_, geometry_);
    const std::vector<bool> isFinish = findFinish(nest_);
    const double points = geometry_.volume(0, geometry_.axisCount());
    std::set<ValueId> factors;
    std::vector<ValueId> stores, finalStores;
    for (ValueId id = 0; id < std::ssize(body); ++id) {
      const auto [a, b, c] = body[id].operands;
      if (isContraction(body[id])) {
        multiplyAdds_ += points * widthFactor(body[id]);
        factors.insert(b);
      }
      if (body[id].kind == Kind::Contract) factors.insert(a);
      if (body[id].kind == Kind::ContractRow) {
        stores.push_back(a);
        const double batches = volumeOf(axes[a] & axes[b]) / std::max(geometry_.rowLength(), 1.0);
        rowBlocks_ = std::max(batches, geometry_.rows() / kRowsOfABlock);
      }
      if (body[id].kind == Kind::Store) (isFinish[id] ? finalStores : stores).push_back(id);
    }
    const auto add = [&](const std::vector<ValueId>& roots, double repeats) {
      const std::vector<bool> isNeeded = findNeeded(nest_, roots);
      const bool isPlain = std::ranges::count(isNeeded, true) == 1;
      for (size_t id = 0; id < body.size(); ++id) {
        if (!isNeeded[id]) continue;
        const double runs = volumeOf(axes[id]) * (isPlain ? 1 : repeats);
        if (body[id].buffer >= 0) contractionBytes_ += runs * byteWidth(body[id].dtype);
        if (!isPlain) multiplyAdds_ += runs * costOf(body[id]) * widthFactor(body[id]);
      }
    };
    for (const ValueId factor : factors) {
      const double uses = points / std::max(volumeOf(axes[factor]), 1.0);
      // Decoding costs no more than the packing of a wide copy would.
      const bool isDecoded = findNarrowFormula(nest_, factor).has_value();
      add({factor}, isDecoded ? 1 : std::max(1.0, uses / kUsesOfAPackedValue));
    }
    add(finalStores, 1);
    return findNeeded(nest_, stores);
  }

  double contractionTime(const Machine& machine) const {
    const double terms = geometry_.volume(geometry_.rank(), geometry_.axisCount());
    if ((nest_.has(Kind::ContractRow) && terms > kMostTermsAfterRows) ||
        std::ranges::count(nest_.body, Kind::Contract, &Instr::kind) > kMostContractions)
      return std::numeric_limits<double>::infinity();
    double work = multiplyAdds_ / machine.operationsPerNanosecond +
                  contractionBytes_ / machine.bytesPerNanosecond;
    if (nest_.has(Kind::ContractRow) && findRowBounds(nest_)) work *= kVisibleShare;
    return std::max(work / std::clamp(rowBlocks_, 1.0, machine.workers),
                    std::min(work, machine.grainNanoseconds));
  }

  // Whether a gather or scatter takes runs of neighbours, for each of which it needs one offset.
  bool movesWholeRows(const Instr& instr) const {
    if (instr.offset() == kNoValue) return false;
    const std::vector<double>& strides = geometry_.indices[instr.index].strides;
    const auto axis = std::ranges::find(strides, 1.0) - strides.begin();
    return axis < geometry_.rank() && geometry_.extents[axis] >= kShortestRun &&
           (axesOfValues(nest_, geometry_)[instr.offset()] >> axis & 1) == 0;
  }

  // A vector holds half as many 64-bit values.
  static double widthFactor(const Instr& instr) { return byteWidth(instr.dtype) == 8 ? 2 : 1; }

  double runs(const Instr& instr) const {
    const bool perElement = instr.perElement || instr.kind == Kind::Reduce;
    return geometry_.rows() * (perElement ? geometry_.rowLength() : 1);
  }

  // How many values its index takes.
  double reach(const Instr& instr) const {
    double points = 1;
    for (int axis = 0; axis < geometry_.rank(); ++axis) {
      if (geometry_.indices[instr.index].strides[axis] != 0) points *= geometry_.extents[axis];
    }
    return points;
  }

  void addAccess(const Instr& instr) {
    const bool isLoad = instr.kind == Kind::Load;
    const double width = byteWidth(instr.dtype);
    const double bytes = width * (instr.offset() != kNoValue ? runs(instr) : reach(instr));
    if (isLoad) {
      const double whole =
          width * static_cast<double>(graph_.nodes()[instr.buffer]->type.numel().hint());
      loaded_[instr.buffer] = std::min(loaded_[instr.buffer] + bytes, whole);
    } else {
      stored_ += bytes;
    }
    if (instr.perElement && instr.kind != Kind::Scatter) {
      const auto kept = std::span(geometry_.indices[instr.index].strides).first(geometry_.keptRank);
      (std::ranges::count(kept, 1.0) > 0 ? acrossRows_ : alongRows_) += bytes;
    }
  }

  const LoopNest& nest_;
  const Graph& graph_;
  BasicGeometry<double> geometry_;
  std::map<int, double> loaded_;
  // Of the contractions, their factors and their finish.
  double multiplyAdds_ = 0, contractionBytes_ = 0;
  // The tasks that a contraction over rows can be shared out as.
  double rowBlocks_ = std::numeric_limits<double>::infinity();
  double stored_ = 0, operations_ = 0;
  // Bytes accessed per element, by the direction in which they are adjacent in memory.
  double alongRows_ = 0, acrossRows_ = 0;
};

}  // namespace

const Machine& machineOf(Device device) {
  // A few AVX-512 cores with a megabyte of L2 each.
  static constexpr Machine kCpu{.launchNanoseconds = 1000,
                                .workers = 4,
                                .bytesPerNanosecond = 20,
                                .operationsPerNanosecond = 64,
                                .grainNanoseconds = 10000,
                                .rowCacheBytes = 1 << 20,
                                .lanes = 16};
  // An H100, whose 3 TB/s about half of its multiprocessors can draw.
  static constexpr Machine kCuda{.launchNanoseconds = 2500,
                                 .workers = 64,
                                 .bytesPerNanosecond = 47,
                                 .operationsPerNanosecond = 400,
                                 .grainNanoseconds = 500,
                                 .rowCacheBytes = 1 << 18,
                                 .lanes = 32,
                                 .hasAtomics = true,
                                 .sumsOnline = true};
  return device.kind == Device::Kind::Cuda ? kCuda : kCpu;
}

double estimateTime(const std::vector<LoopNest>& nests, const Graph& graph,
                    const Machine& machine) {
  double time = machine.launchNanoseconds;
  for (const LoopNest& nest : nests) time += Estimate(nest, graph).time(machine);
  return time;
}

}  // namespace gk
