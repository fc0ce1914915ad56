#include "fusion/cost.h"

#include <algorithm>
#include <limits>
#include <map>

#include "loops/cost.h"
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

class Estimate {
 public:
  Estimate(const LoopNest& nest, const Graph& graph)
      : nest_(nest), graph_(graph), geometry_(nest.geometry.map([](const Size& size) {
          return static_cast<double>(size.hint());
        })) {
    std::vector<bool> varies;
    for (const Instr& instr : nest.body) {
      varies.push_back((instr.index >= 0 && reach(instr) > 1) ||
                       std::ranges::any_of(instr.operands,
                                           [&](ValueId x) { return x != kNoValue && varies[x]; }));
      operations_ +=
          costOf(instr) * widthFactor(instr) * runs(instr) * (varies.back() ? 1 : kInvariantShare);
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
    if (const int sweeps = sweepCount(nest_); sweeps > 1) {
      const double rows = std::max(geometry_.rows(), 1.0);
      workers = std::min(workers, rows / lanes);
      if (loaded / rows * lanes > machine.rowCacheBytes) loaded *= sweeps;
    }
    const double bytes =
        loaded + stored_ + kStridedBytesPenalty * std::min(alongRows_, acrossRows_);
    const auto [shorter, longer] = std::minmax(
        {bytes / machine.bytesPerNanosecond, operations_ / machine.operationsPerNanosecond});
    const double work = longer + kExposedShare * shorter;
    return std::max(work / std::max(workers, 1.0), std::min(work, machine.grainNanoseconds));
  }

 private:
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
    const double bytes =
        width * (isLoad && instr.operands[0] != kNoValue ? runs(instr) : reach(instr));
    if (isLoad) {
      const double whole =
          width * static_cast<double>(graph_.nodes()[instr.buffer]->type.numel().hint());
      loaded_[instr.buffer] = std::min(loaded_[instr.buffer] + bytes, whole);
    } else {
      stored_ += bytes;
    }
    if (instr.perElement) {
      const auto kept = std::span(geometry_.indices[instr.index].strides).first(geometry_.keptRank);
      (std::ranges::count(kept, 1.0) > 0 ? acrossRows_ : alongRows_) += bytes;
    }
  }

  const LoopNest& nest_;
  const Graph& graph_;
  BasicGeometry<double> geometry_;
  std::map<int, double> loaded_;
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
                                 .lanes = 32};
  return device.kind == Device::Kind::Cuda ? kCuda : kCpu;
}

double estimateTime(const std::vector<LoopNest>& nests, const Graph& graph,
                    const Machine& machine) {
  double time = machine.launchNanoseconds;
  for (const LoopNest& nest : nests) time += Estimate(nest, graph).time(machine);
  return time;
}

}  // namespace gk
