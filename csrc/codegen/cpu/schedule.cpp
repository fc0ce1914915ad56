#include "codegen/cpu/schedule.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "codegen/cpu/loop.h"
#include "loops/contraction.h"
#include "loops/sweeps.h"
#include "support/text.h"

// The constants were tuned on Zen 4 and Zen 5, with 1 MiB of L2 a core.
namespace gk::cpu {
namespace {

using Kind = Instr::Kind;

constexpr int64_t kTilePoints = 4096;
// A tile with fewer points spends much of its time being set up.
constexpr int64_t kSmallTile = 512;
// Tiles that transpose are square, so that one walk can prefetch operands that lie either way.
constexpr int64_t kTransposeSide = 64;
// The side of the smallest square that is transposed in registers.
constexpr int64_t kSmallestSquare = 4;
constexpr int64_t kOuterColumns = 1024;
// The points of a block that L2 holds from one sweep to the next.
constexpr int64_t kCachedPoints = 1 << 16;
constexpr int64_t kPartPoints = 1 << 15;
constexpr int64_t kMaxParts = 64;
// A partial result should stand for this many values, or merging costs more than it saves.
constexpr int64_t kValuesPerPartial = 256;
constexpr int64_t kRowsPerGroup = 64;
constexpr int64_t kMaxGroups = 32;
constexpr int64_t kFewBlocksPerThread = 8;
// Operands that fill most of the shared cache push the results out before anything reads them,
// unless there are so many threads that their own caches hold it all.
constexpr double kStreamedBytes = 20 << 20;
constexpr double kStreamedBytesPerThread = 2 << 20;
// Tiles are cut at whole groups of the widest vectors.
constexpr int64_t kColumnMultiple = 64;
// Past this many instructions a lane, even a small tile hides the cost of setting it up.
constexpr int kCostlyPoint = 16;
// Hoisting stores and reloads a value, which pays only if this many rows share it.
constexpr int64_t kFewestSharingRows = 8;
// Rows are split where whole groups would keep the threads this much longer than an even share.
constexpr double kMostImbalance = 1.25;

// A core, for estimates in cycles.
constexpr int kInstructionsPerCycle = 2;
constexpr int kBytesPerCycle = 32;
constexpr int kCyclesToStartRow = 4;
constexpr int kCyclesToFoldLanes = 8;
constexpr int kCyclesToStartTile = 120;
// A total in memory is stored and loaded again before the next row can be added.
constexpr int kCyclesBetweenTotals = 10;
// Copying one element to or from a dense tile. Past kNearStride, each costs a cache line.
constexpr int64_t kNearStride = 4;
constexpr double kNearCopyCycles = 0.5;
constexpr double kFarCopyCycles = 1.5;
constexpr double kStoreCopyFactor = 1.5;
// The lanes leave the last axis only for one that costs less than this share of it.
constexpr double kClearlyCheaper = 0.9;
// Keeps sums of estimates far from overflow.
constexpr double kMostCycles = 1e15;

bool touchesMemory(const Instr& instr) {
  return instr.kind == Kind::Load || instr.kind == Kind::Store;
}

// The size of `extent`'s pieces, cut evenly to about `limit` and to whole vectors.
int64_t evenPiece(int64_t extent, int64_t limit) {
  if (extent <= limit) return std::max<int64_t>(extent, 1);
  return roundUp(divideUp(extent, divideUp(extent, limit)), kColumnMultiple);
}

class ScheduleChooser {
 public:
  ScheduleChooser(const Kernel& kernel, const LoopNest& nest, Geometry geometry, int lanes,
                  int threads)
      : kernel_(kernel), nest_(nest), lanes_(lanes), threads_(threads) {
    geometry_ = std::move(geometry);
    for (const Instr& instr : nest.body) {
      vectorCost_ += costOf(instr, pricesFor(lanes));
      if (instr.kind == Kind::Scatter) scatter_ = &instr;
    }
  }

  Schedule run() {
    const bool pointwise = geometry_.keptRank == geometry_.rank() && !nest_.has(Kind::Reduce) &&
                           !nest_.has(Kind::Scan) && !nest_.has(Kind::StoreSum);
    pad();
    estimateWork();
    if (pointwise) {
      tilePointwise();
    } else {
      for (const Instr& instr : nest_.body) pattern_.perElement.push_back(instr.perElement);
      tileReduction();
    }
    divideWork();
    describeIndices();
    // One core alone writes to a cache faster than past it, and short rows fill no whole lines.
    const bool isInner = pattern_.orientation == Orientation::Inner;
    const bool hasLongRows = extent(isInner ? lastReduced() : lastKept()) >= kColumnMultiple;
    const bool isShared = schedule_.blocks > 1 || schedule_.split;
    pattern_.streams = isShared && hasLongRows && bytes_ >= kStreamedBytes &&
                       bytes_ / threads_ >= kStreamedBytesPerThread;
    return std::move(schedule_);
  }

 private:
  int lastKept() const { return geometry_.keptRank - 1; }
  int lastReduced() const { return geometry_.rank() - 1; }
  int64_t extent(int axis) const { return geometry_.extents[axis]; }
  int64_t stride(const Instr& instr, int axis) const {
    return geometry_.indices[instr.index].strides[axis];
  }

  void pad() {
    const auto insertAxis = [&](int axis) {
      geometry_.extents.insert(geometry_.extents.begin() + axis, 1);
      for (Index& index : geometry_.indices) index.strides.insert(index.strides.begin() + axis, 0);
    };
    for (; geometry_.keptRank < 2; ++geometry_.keptRank) insertAxis(0);
    while (geometry_.rank() - geometry_.keptRank < 2) insertAxis(geometry_.keptRank);
    schedule_.tile.assign(geometry_.rank(), 1);
  }

  // Moves an axis to a later position.
  void moveAxis(int from, int to) {
    const auto move = [&](std::vector<int64_t>& numbers) {
      std::rotate(numbers.begin() + from, numbers.begin() + from + 1, numbers.begin() + to + 1);
    };
    move(geometry_.extents);
    for (Index& index : geometry_.indices) move(index.strides);
  }

  void estimateWork() {
    for (const Instr& instr : nest_.body) {
      if (instr.buffer < 0 || instr.kind == Kind::StoreSum) continue;
      double bytes = byteWidth(kernel_.buffers[instr.buffer].dtype);
      for (int axis = 0; axis < geometry_.rank(); ++axis) {
        if (stride(instr, axis) != 0) bytes *= static_cast<double>(extent(axis));
      }
      bytes_ += bytes;
    }
    const double points = static_cast<double>(geometry_.rows()) *
                          static_cast<double>(std::max<int64_t>(geometry_.rowLength(), 1));
    const double cycles =
        points * vectorCost_ / (kInstructionsPerCycle * lanes_) + bytes_ / kBytesPerCycle;
    schedule_.cycles = static_cast<int64_t>(std::min(kMostCycles, cycles)) + 1;
  }

  bool isTransferred(const Instr& instr, int columnAxis) const {
    return touchesMemory(instr) && stride(instr, columnAxis) != 0 &&
           stride(instr, columnAxis) != 1 && extent(columnAxis) > 1;
  }

  // Whether a tile over these axes copies an operand by transposing it in registers.
  bool transposes(const Instr& instr, Plane plane) const {
    return isTransferred(instr, plane.columnAxis) && stride(instr, plane.rowAxis) == 1 &&
           std::min(extent(plane.rowAxis), extent(plane.columnAxis)) >= kSmallestSquare;
  }

  bool transposes(Plane plane) const {
    return std::ranges::any_of(nest_.body,
                               [&](const Instr& instr) { return transposes(instr, plane); });
  }

  bool hasAdjacentRows(const Instr& instr, int columnAxis) const {
    for (int axis = 0; axis < geometry_.rank(); ++axis) {
      if (transposes(instr, {axis, columnAxis})) return true;
    }
    return false;
  }

  // Cycles a point with the lanes along `axis`, if each row ends in `folds` horizontal reductions.
  double laneCost(int axis, int folds, double leastRowCycles = 0) const {
    const int64_t columns = std::max<int64_t>(extent(axis), 1);
    const auto vectors = static_cast<double>(divideUp(columns, lanes_));
    const double rowCycles = vectors * vectorCost_ / kInstructionsPerCycle + kCyclesToStartRow +
                             kCyclesToFoldLanes * folds;
    double cost = std::max(rowCycles, leastRowCycles) / static_cast<double>(columns);
    std::vector<AxisMask> axes;
    for (const Instr& instr : nest_.body) {
      if (instr.offset() != kNoValue) {
        if (axes.empty()) axes = axesOfValues(nest_, geometry_);
        const bool isWholeRow = (axes[instr.offset()] >> axis & 1) == 0 &&
                                (stride(instr, axis) == 0 || stride(instr, axis) == 1);
        cost += isWholeRow ? 0 : kFarCopyCycles;
        continue;
      }
      if (!isTransferred(instr, axis)) continue;
      const bool isNear =
          std::abs(stride(instr, axis)) <= kNearStride || hasAdjacentRows(instr, axis);
      cost += (isNear ? kNearCopyCycles : kFarCopyCycles) *
              (instr.kind == Kind::Store ? kStoreCopyFactor : 1);
    }
    return cost;
  }

  int64_t tilePoints() const {
    return vectorCost_ > kCostlyPoint * lanes_ ? kSmallTile : kTilePoints;
  }

  void tilePlane(Plane plane, int64_t maxColumns) {
    pattern_.transposes = transposes(plane);
    if (pattern_.transposes)
      maxColumns = std::max(kTransposeSide, kTilePoints / extent(plane.rowAxis));
    const int64_t columns = schedule_.tile[plane.columnAxis] =
        evenPiece(extent(plane.columnAxis), maxColumns);
    const int64_t points = columns < extent(plane.columnAxis) ? tilePoints() : kTilePoints;
    schedule_.tile[plane.rowAxis] =
        std::max<int64_t>(1, std::min(points / columns, extent(plane.rowAxis)));
  }

  int pointwiseRowAxis() const {
    const int columnAxis = lastKept();
    for (int axis = columnAxis - 1; axis >= 0; --axis) {
      if (transposes({axis, columnAxis})) return axis;
    }
    int longest = columnAxis - 1;
    for (int axis = columnAxis - 1; axis >= 0; --axis) {
      if (extent(axis) * extent(columnAxis) >= kSmallTile) return axis;
      if (extent(axis) > extent(longest)) longest = axis;
    }
    return longest;
  }

  void tilePointwise() {
    int columnAxis = lastKept();
    for (int axis = lastKept() - 1; axis >= 0; --axis) {
      if (extent(axis) > 1 && laneCost(axis, 0) < kClearlyCheaper * laneCost(columnAxis, 0))
        columnAxis = axis;
    }
    moveAxis(columnAxis, lastKept());
    moveAxis(pointwiseRowAxis(), lastKept() - 1);
    if (hoistsAcross(lastKept() - 1)) {
      moveAxis(lastKept() - 1, lastReduced());
      --geometry_.keptRank;
      pad();
      return tileOuter();
    }
    pattern_.perElement.assign(nest_.body.size(), false);
    tilePlane(schedule_.keptPlane(), tilePoints());
  }

  // Marks what varies along `rowAxis` as per element, and says whether the rest is worth computing
  // only once, as a channels-last batch norm's rsqrt is.
  bool hoistsAcross(int rowAxis) {
    std::vector<bool> varies;
    bool pays = false;
    for (const Instr& instr : nest_.body) {
      bool value = instr.isStore() || (instr.index >= 0 && stride(instr, rowAxis) != 0);
      for (const ValueId operand : instr.operands)
        value = value || (operand != kNoValue && varies[operand]);
      varies.push_back(value);
      pays = pays || (!value && (costOf(instr, pricesFor(lanes_)) >= kDivision ||
                                 isTransferred(instr, lastKept())));
    }
    if (!pays || extent(rowAxis) < kFewestSharingRows) return false;
    pattern_.perElement = std::move(varies);
    return true;
  }

  // Whether the operands lie closer together along `axis` than along `other`.
  bool isDenser(int axis, int other) const {
    const auto spread = [&](int along) {
      int64_t widest = 0;
      for (const Instr& instr : nest_.body) {
        if (touchesMemory(instr)) widest = std::max(widest, std::abs(stride(instr, along)));
      }
      return widest;
    };
    return spread(axis) < spread(other);
  }

  // The fewest rows along `axis` that a block may have. Threads that scatter into one cache line
  // would take it from each other all the time.
  int64_t fewestSharedOut(int axis) const {
    if (!scatter_) return 1;
    const int64_t bytes = std::abs(stride(*scatter_, axis)) * byteWidth(scatter_->dtype);
    return std::clamp<int64_t>(kCacheLine / std::max<int64_t>(bytes, 1), 1,
                               std::max<int64_t>(extent(axis), 1));
  }

  double tileCost(int rowAxis, int columnAxis) const {
    const double points =
        static_cast<double>(extent(rowAxis)) * static_cast<double>(extent(columnAxis));
    return kCyclesToStartTile * (nest_.maxDepth() + 1) / std::clamp<double>(points, 1, kTilePoints);
  }

  double innerCost(int rowAxis) const {
    return laneCost(lastReduced(), nest_.maxDepth()) +
           std::min(tileCost(rowAxis, lastReduced()), tileCost(lastReduced() - 1, lastReduced()));
  }

  double outerCost(int columnAxis) const {
    return laneCost(columnAxis, 0, scatter_ ? 0 : kCyclesBetweenTotals) +
           tileCost(lastReduced(), columnAxis);
  }

  // A tile spans the last reduced axis and one kept axis, which is the last unless that is short.
  void tileReduction() {
    const auto cost = [&](int axis) { return std::min(innerCost(axis), outerCost(axis)); };
    int best = lastKept();
    for (int axis = lastKept() - 1; axis >= 0 && extent(lastKept()) < kColumnMultiple; --axis) {
      if (extent(axis) > extent(best) && cost(axis) < kClearlyCheaper * cost(best)) best = axis;
    }
    moveAxis(best, lastKept());
    innerCost(lastKept()) <= outerCost(lastKept()) ? tileInner() : tileOuter();
  }

  void tileInner() {
    pattern_.orientation = Orientation::Inner;
    Plane plane{lastKept(), lastReduced()};
    const int second = lastReduced() - 1;
    const bool fewRows = extent(lastKept()) * extent(lastReduced()) < kSmallTile &&
                         extent(second) > extent(lastKept());
    if (extent(second) > 1 && (fewRows || isDenser(second, lastKept()))) plane.rowAxis = second;
    schedule_.elementPlane = plane;
    const int64_t rows = plane.rowAxis == second ? 1 : fewestSharedOut(plane.rowAxis);
    tilePlane(plane, std::max(tilePoints() / rows, kColumnMultiple));
    schedule_.tile[plane.rowAxis] = std::max(schedule_.tile[plane.rowAxis], rows);
    // An ordered nest must finish one run of the last axis before it starts the next.
    if (plane.rowAxis == second && nest_.isOrdered() &&
        schedule_.tile[lastReduced()] < extent(lastReduced()))
      schedule_.tile[second] = 1;
  }

  void tileOuter() {
    pattern_.orientation = Orientation::Outer;
    schedule_.elementPlane = {lastReduced(), lastKept()};
    int64_t columns = kOuterColumns;
    const int64_t cachedColumns = kCachedPoints / std::max<int64_t>(geometry_.rowLength(), 1) /
                                  kColumnMultiple * kColumnMultiple;
    if (revisitsRows(nest_) && cachedColumns > 0) columns = std::min(columns, cachedColumns);
    tilePlane(schedule_.elementPlane, columns);
  }

  int64_t tileCount(int firstAxis, int endAxis) const {
    int64_t count = 1;
    for (int axis = firstAxis; axis < endAxis; ++axis)
      count *= divideUp(extent(axis), schedule_.tile[axis]);
    return count;
  }

  // Where blocks are few, a last one that is short or has no partner leaves threads idle.
  void evenOutRows(int64_t threads) {
    const bool pointwise = pattern_.orientation == Orientation::Pointwise;
    const int axis = (pointwise ? schedule_.keptPlane() : schedule_.elementPlane).rowAxis;
    const int64_t blocks = tileCount(0, geometry_.keptRank);
    if (axis >= geometry_.keptRank || blocks > kFewBlocksPerThread * threads ||
        nest_.has(Kind::StoreSum))
      return;
    // Interleaved rows share their cache lines, so threads take parts of all of them instead.
    if (pattern_.transposes && schedule_.parts > 1) return;
    schedule_.tile[axis] = std::max(evenTileAlong(axis, blocks, threads), fewestSharedOut(axis));
  }

  // Narrower blocks change no bit of an outer reduction, unless it also sums across its lanes.
  void evenOutColumns(int64_t threads) {
    const int axis = lastKept();
    const int64_t fewest = roundUp(fewestSharedOut(axis), lanes_);
    const int64_t tasks = tileCount(0, geometry_.keptRank) * schedule_.parts;
    if (pattern_.orientation != Orientation::Outer || nest_.has(Kind::StoreSum) ||
        (scatter_ && extent(axis) % fewest != 0) || tasks % threads == 0 ||
        tasks > kFewBlocksPerThread * threads)
      return;
    int64_t& columns = schedule_.tile[axis];
    columns = std::min(columns, roundUp(evenTileAlong(axis, tasks, threads), fewest));
  }

  // With tiles of this extent, the tasks that there are now become a multiple of the threads.
  int64_t evenTileAlong(int axis, int64_t tasks, int64_t threads) const {
    const int64_t tiles = tileCount(axis, axis + 1);
    return divideUp(extent(axis), roundUp(tiles, threads / std::gcd(threads, tasks / tiles)));
  }

  void divideWork() {
    Schedule& s = schedule_;
    const int64_t length = geometry_.rowLength();
    s.strips = tileCount(geometry_.keptRank, geometry_.rank());
    if (!nest_.isOrdered()) {
      const int64_t parts = std::min(
          {s.blockRows() * length / kPartPoints, length / kValuesPerPartial, s.strips, kMaxParts});
      s.parts = std::max<int64_t>(parts, 1);
    }
    const int64_t threads = std::clamp<int64_t>(divideUp(s.cycles, kCyclesPerThread), 1, threads_);
    evenOutRows(threads);
    evenOutColumns(threads);
    s.groups = s.blocks = tileCount(0, geometry_.keptRank);
    if (nest_.has(Kind::StoreSum))
      s.groups = std::min(
          s.blocks, std::clamp<int64_t>(divideUp(geometry_.rows(), kRowsPerGroup), 1, kMaxGroups));
    const bool uneven = static_cast<double>(roundUp(s.groups, threads)) >
                        kMostImbalance * static_cast<double>(s.groups);
    s.split = s.parts > 1 && uneven;
    pattern_.keepsValues = !s.split && s.blockRows() * length <= 2 * kCachedPoints;
  }

  Stride classify(const Index& index, int axis) const {
    if (index.strides[axis] == 1 || extent(axis) <= 1) return Stride::Unit;
    return index.strides[axis] == 0 ? Stride::Zero : Stride::Other;
  }

  void describeIndices() {
    for (const Index& index : geometry_.indices) {
      pattern_.keptStrides.push_back(classify(index, lastKept()));
      pattern_.reducedStrides.push_back(classify(index, lastReduced()));
    }
    pattern_.narrowIndices = hasNarrowIndices(nest_, geometry_);
  }

  const Kernel& kernel_;
  const LoopNest& nest_;
  int lanes_;
  int threads_;
  const Instr* scatter_ = nullptr;
  int vectorCost_ = 0;
  double bytes_ = 0;
  Schedule schedule_;
  Geometry& geometry_ = schedule_.geometry;
  Pattern& pattern_ = schedule_.pattern;
};

}  // namespace

std::string Pattern::key() const {
  std::string key{static_cast<char>(orientation), static_cast<char>(narrowIndices),
                  static_cast<char>(keepsValues), static_cast<char>(streams),
                  static_cast<char>(transposes)};
  key.append(perElement.begin(), perElement.end());
  for (size_t i = 0; i < keptStrides.size(); ++i) {
    key += static_cast<char>(static_cast<int>(keptStrides[i]) * 3 +
                             static_cast<int>(reducedStrides[i]));
  }
  return key;
}

std::string Schedule::describe() const {
  const bool pointwise = pattern.orientation == Orientation::Pointwise;
  const Plane plane = pointwise ? keptPlane() : elementPlane;
  std::string text = pointwise
                         ? str("pointwise, ", geometry.rows(), " points")
                         : str(pattern.orientation == Orientation::Inner ? "inner, " : "outer, ",
                               geometry.rows(), " rows of ", geometry.rowLength());
  text += str(", tiles of ", tile[plane.rowAxis], "x", tile[plane.columnAxis]);
  return split ? str(text, ", split in ", parts) : text;
}

bool hasNarrowIndices(const LoopNest& nest, const Geometry& geometry) {
  return std::ranges::all_of(nest.body, [&](const Instr& instr) {
    if (instr.kind != Kind::Index && instr.kind != Kind::BelowZero) return true;
    const Index& index = geometry.indices[instr.index];
    auto reach = static_cast<double>(std::abs(index.offset));
    for (int axis = 0; axis < geometry.rank(); ++axis)
      reach += static_cast<double>(std::abs(index.strides[axis])) *
               static_cast<double>(geometry.extents[axis]);
    return reach < INT32_MAX;
  });
}

Schedule chooseSchedule(const Kernel& kernel, const LoopNest& nest, Geometry geometry, int lanes,
                        int threads) {
  return ScheduleChooser(kernel, nest, std::move(geometry), lanes, threads).run();
}

}  // namespace gk::cpu
