#include "codegen/cuda/tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <numeric>

// The constants are derived from an H100's data: about 3 TB/s at about 700 ns of latency, which
// takes 16 KB in flight on every multiprocessor, and twice that to cover the time between loads.
namespace gk::cuda {
namespace {

constexpr int kBytesInFlight = 64;  // per thread
constexpr int kMaxBatch = 8;
constexpr int kHeldBytes = 192;  // per thread
constexpr int kSectorBytes = 32;
constexpr int kLineBytes = 128;
constexpr int kResidentThreads = 1024;  // per multiprocessor, at 64 registers each
constexpr int kRegisterFile = 65536;
constexpr int kWorkingRegisters = 48;  // beside those that carry a row, as ptxas reports them
constexpr int kWideBlock = 256;
// Unrolling beyond this many instructions costs compile time and gains nothing.
constexpr int kUnrolledCost = 2048;
// Longer runs of additions in one thread would be less accurate than eager's.
constexpr int64_t kLongestRun = 4096;
constexpr double kLaunchNs = 3000;
constexpr double kBlockBytesPerNs = 40;
constexpr double kScanBytesPerNs = 8;  // a block that waits at barriers all along
constexpr double kProcessorBytesPerNs = 20;

// The power of two nearest to `value` from below or above, within 1 and `limit`.
int floorPower(int64_t value, int limit) {
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(value, 1, limit)));
}
int ceilPower(int64_t value, int limit) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(value, 1, limit)));
}

int64_t scaled(int64_t value, int power) {
  return std::max<int64_t>(power >= 0 ? value << power : value >> -power, 1);
}

int widthDividing(int64_t extent, int width) { return static_cast<int>(std::gcd(extent, width)); }

int batchFor(int tileBytes, const Tuning& tuning) {
  return ceilPower(scaled(ceilPower(divideUp(kBytesInFlight, tileBytes), 4), tuning.batch),
                   kMaxBatch);
}

int64_t residentThreads(const DeviceInfo& device) {
  return int64_t{device.multiprocessors} * kResidentThreads;
}

// Moves `axis` behind all the others.
void moveLast(Geometry& geometry, int axis) {
  const auto rotate = [&](std::vector<int64_t>& numbers) {
    std::rotate(numbers.begin() + axis, numbers.begin() + axis + 1, numbers.end());
  };
  rotate(geometry.extents);
  for (Index& index : geometry.indices) rotate(index.strides);
}

// Whether vectors along the last axis start at aligned values of `index`.
bool isAligned(const Index& index, int width) {
  return index.offset % width == 0 &&
         std::all_of(index.strides.begin(), index.strides.end() - 1,
                     [&](int64_t stride) { return stride % width == 0; });
}

// Chooses chunks of up to `width` elements along the last axis.
void chooseChunks(Choice& choice, const Traffic& traffic, const Geometry& geometry, int width,
                  bool mayPeel) {
  constexpr int kShortestPeeledRow = 8;  // in chunks
  const int axis = geometry.rank() - 1;
  const int leader = axis < 0 ? -1 : traffic.leader(axis);
  if (leader < 0) return;
  const int64_t extent = geometry.extents[axis];
  const bool regular = extent % width == 0 && isAligned(geometry.indices[leader], width);
  choice.tiling.peeled = !regular && mayPeel && extent >= kShortestPeeledRow * width;
  choice.tiling.width = choice.tiling.peeled ? width : widthDividing(extent, width);
  if (choice.tiling.peeled) choice.phase = leader;
}

// Gives every thread one batch.
void cutIntoBatches(Choice& choice, const Geometry& geometry) {
  choice.chunksPerPart = int64_t{choice.tiling.lanes} * choice.tiling.batch;
  choice.parts = divideUp(geometry.rowLength() / choice.tiling.width, choice.chunksPerPart);
}

// Of the sectors that one access of a warp touches, the share that it leaves partly to another.
double shareOfSplitSectors(int64_t chunks, int span, int chunkBytes) {
  // Then the teams of a warp cover neighbouring rows with no gap.
  if (chunks <= span) return 0;
  const int runBytes = span * chunkBytes;
  if (runBytes < kSectorBytes) return 1;
  return chunks * chunkBytes % kSectorBytes == 0 ? 0 : kSectorBytes / 2.0 / runBytes;
}

// Finds the team that covers a row in one batch of about `wanted` chunks with the least waste.
bool fitOneBatch(Tiling& tiling, int64_t chunks, int wanted, int most, int chunkBytes) {
  // Against the share of threads that idle. Such a sector passes through L2 twice.
  constexpr double kSplitSectorCost = 0.6;
  double least = INFINITY;
  for (int lanes = 1; lanes * tiling.interleave <= kMaxThreads; lanes *= 2) {
    int64_t batch = std::max<int64_t>(divideUp(chunks, lanes), 1);
    if (batch == kMaxBatch - 1) ++batch;
    if (batch > most) continue;
    const double slots = static_cast<double>(batch * lanes * tiling.width);
    const double edges =
        tiling.peeled ? static_cast<double>(roundUp(2 * tiling.width - 2, lanes)) : 0;
    const double waste = 1 - static_cast<double>(chunks * tiling.width) / (slots + edges);
    const int span = lanes * tiling.interleave;
    const double cost = waste + 0.15 * std::abs(std::log2(static_cast<double>(batch) / wanted)) +
                        (span > kWarp ? 0.1 : 0) + (span > kWideBlock ? 0.1 : 0) +
                        kSplitSectorCost * shareOfSplitSectors(chunks, span, chunkBytes);
    if (cost >= least) continue;
    least = cost;
    tiling.lanes = lanes;
    tiling.batch = static_cast<int>(batch);
  }
  return least < INFINITY;
}

// Streams that run along the last axis and along `axis` are both read in vectors.
Choice tileTransposed(const Traffic& traffic, Geometry& geometry, int axis,
                      const TilingContext& context) {
  constexpr int kTileBytes = 384;
  moveLast(geometry, axis);
  geometry.keptRank = geometry.rank() - 1;
  const int64_t across = geometry.extents[geometry.keptRank - 1];
  Choice choice;
  Tiling& tiling = choice.tiling;
  tiling.threads = ceilPower(scaled(context.threads, context.tuning.threads), kWideBlock);
  tiling.height = widthDividing(across, traffic.width);
  tiling.width = widthDividing(geometry.rowLength(), traffic.width);
  const auto tile = [&] { return tiling.height * tiling.width; };
  while (tile() > 1 &&
         (tile() * traffic.totalBytes > kTileBytes || tile() * traffic.cost > kUnrolledCost ||
          tile() * residentThreads(context.device) > 8 * context.elements)) {
    (tiling.height > tiling.width ? tiling.height : tiling.width) /= 2;
  }
  const int64_t chunks = geometry.rowLength() / tiling.width;
  tiling.interleave = ceilPower(across / tiling.height, tiling.height > 1 ? 8 : 16);
  tiling.lanes = floorPower(chunks, tiling.threads / tiling.interleave);
  tiling.batch = ceilPower(divideUp(chunks, tiling.lanes),
                           batchFor(tile() * traffic.loadBytes, context.tuning));
  cutIntoBatches(choice, geometry);
  return choice;
}

class RowTiler {
 public:
  RowTiler(const Routine& routine, const Traffic& traffic, const Geometry& geometry,
           const TilingContext& context)
      : routine_(routine),
        traffic_(traffic),
        geometry_(geometry),
        context_(context),
        sweeps_(planSweeps(routine, traffic.cached, Holding::Registers)),
        sumsColumns_(routine.has(Instr::Kind::StoreSum)),
        scans_(routine.has(Instr::Kind::Scan)) {}

  Choice choose() {
    const int kept = geometry_.keptRank - 1, reduced = geometry_.rank() - 1;
    const bool outer =
        kept >= 0 && (kept == reduced || traffic_.along(kept) > traffic_.along(reduced));
    if (outer) {
      tileOuter();
    } else {
      tileInner();
    }
    tiling_.threads = std::max(tiling_.threads, tiling_.lanes * tiling_.interleave);
    if (choice_.parts == 1) choice_.chunksPerPart = chunks();
    if (sumsColumns_ && choice_.parts == 1) shareRows();
    return choice_;
  }

 private:
  int64_t chunks() const { return geometry_.rowLength() / tiling_.width; }
  int64_t teams() const { return geometry_.rows() / tiling_.height; }
  int tile() const { return tiling_.height * tiling_.width; }
  int64_t blocks() const { return divideUp(teams(), tiling_.teamsPerBlock()); }
  int processors() const { return context_.device.multiprocessors; }

  // What a thread carries for each of its elements while a row is in registers.
  int carriedBytes() const {
    int bytes = std::max(heldBytes(routine_, sweeps_, Holding::Registers), traffic_.loadBytes);
    for (const Instr& instr : routine_.body) {
      if (instr.kind == Instr::Kind::StoreSum) bytes += byteWidth(instr.dtype);
    }
    return bytes;
  }

  int largestBatch() const {
    const int fitting = kHeldBytes / (tile() * carriedBytes());
    return std::clamp(std::min(fitting, 2 * kUnrolledCost / (tile() * traffic_.cost + 1)), 1,
                      kMaxBatch);
  }

  int preferredBatch() const {
    return std::min(batchFor(tile() * traffic_.loadBytes, context_.tuning), largestBatch());
  }

  void loop(int threads) {
    tiling_.threads = ceilPower(scaled(threads, context_.tuning.threads), kMaxThreads);
    tiling_.batch = preferredBatch();
    tiling_.lanes = floorPower(chunks() / tiling_.batch, tiling_.threads / tiling_.interleave);
    tiling_.looped = true;
    tiling_.holding = Holding::Nowhere;
  }

  // Cuts looped rows into parts if the whole GPU would gain more than the extra launches cost.
  bool trySplit() {
    if (context_.splitLaunches == 0) return false;
    const int64_t resident =
        scaled(residentThreads(context_.device) / tiling_.threads, context_.tuning.parts);
    const auto bytes = static_cast<double>(geometry_.rows() * geometry_.rowLength() *
                                           traffic_.loadBytes * std::ssize(sweeps_));
    const double wholeNs =
        bytes / static_cast<double>(blocks()) / (scans_ ? kScanBytesPerNs : kBlockBytesPerNs);
    const double splitNs =
        bytes / (processors() * kProcessorBytesPerNs) + context_.splitLaunches * kLaunchNs;
    int64_t parts = splitNs < wholeNs ? resident / blocks() : 1;
    if (!sumsColumns_) {
      parts = std::max(parts, divideUp(geometry_.rowLength(), kLongestRun * tiling_.lanes));
    } else if (geometry_.rows() > resident) {
      return false;
    }
    if (parts < 2) return false;
    choice_.chunksPerPart =
        roundUp(divideUp(chunks(), parts), int64_t{tiling_.lanes} * tiling_.batch);
    choice_.parts = divideUp(chunks(), choice_.chunksPerPart);
    return choice_.parts > 1;
  }

  bool tryRegisters(int wanted) {
    Tiling fitted = tiling_;
    const int chunkBytes = tile() * kAccessBytes / traffic_.width;
    if (!fitOneBatch(fitted, chunks(), wanted, largestBatch(), chunkBytes)) return false;
    fitted.threads = ceilPower(scaled(context_.threads, context_.tuning.threads), kWideBlock);
    tiling_ = fitted;
    return true;
  }

  void trySharedMemory() {
    constexpr int kReservedBytes = 1024;  // for the team's reductions, and rounding
    if (sweeps_.size() < 2 || tiling_.teamsPerBlock() > 1) return;
    const auto sweeps = planSweeps(routine_, traffic_.cached, Holding::SharedMemory);
    const int64_t bytes = roundUp(chunks(), kAccessBytes) * tiling_.width *
                          heldBytes(routine_, sweeps, Holding::SharedMemory);
    if (bytes + kReservedBytes > context_.device.sharedBytes) return;
    tiling_.holding = Holding::SharedMemory;
    choice_.residentTeams =
        processors() * std::min<int64_t>(context_.device.sharedBytes / (bytes + kReservedBytes),
                                         kResidentThreads / tiling_.threads);
    // Few such blocks fit a multiprocessor, and each loads in only one of its sweeps.
    if (!sumsColumns_) tiling_.batch = std::min(2 * tiling_.batch, largestBatch());
  }

  // Rows whose contiguous runs are shorter than a cache line share their lines with the next rows.
  int rowsSharingLines() const {
    const int kept = geometry_.keptRank - 1, last = geometry_.rank() - 1;
    const int leader = kept >= 0 && last > kept + 1 ? traffic_.leader(last) : -1;
    if (leader < 0 || geometry_.indices[leader].strides[kept] != geometry_.extents[last]) return 1;
    const int64_t runBytes = geometry_.extents[last] * kAccessBytes / traffic_.width;
    return floorPower(kLineBytes / std::max<int64_t>(runBytes, 1), 8);
  }

  // Threads follow each other along a row.
  void tileInner() {
    const bool flat = geometry_.rank() == geometry_.keptRank + 1;
    if (!scans_ && geometry_.rank() > geometry_.keptRank) {
      chooseChunks(choice_, traffic_, geometry_, traffic_.width, flat && !sumsColumns_);
    }
    tiling_.interleave = rowsSharingLines();
    // With few rows, latency is all: spread each over as many threads as it can use.
    const bool few = geometry_.rows() * chunks() < residentThreads(context_.device);
    if (tryRegisters(few ? 1 : preferredBatch())) return;
    loop(kWideBlock);
    if (trySplit()) return;
    if (sweeps_.size() > 1 || blocks() < 4 * processors()) loop(kMaxThreads);
    trySharedMemory();
  }

  // Threads follow each other across rows.
  void tileOuter() {
    const int kept = geometry_.keptRank - 1;
    if (!scans_ && !sumsColumns_ && (traffic_.leader(kept) >= 0 || geometry_.rowLength() <= 1)) {
      tiling_.height = widthDividing(geometry_.extents[kept], traffic_.width);
    }
    const auto tileWith = [&](int interleave) {
      tiling_.interleave = ceilPower(teams(), interleave);
      loop(kWideBlock);
      return blocks() >= 2 * processors();
    };
    // Narrower blocks fill the GPU without another launch, as long as they read whole lines.
    if (!tileWith(kWarp) &&
        !tileWith(std::min(kLineBytes / kAccessBytes * traffic_.width / tiling_.height, kWarp))) {
      tileWith(kWarp);
      if (trySplit()) return;
      while (!tileWith(8) && blocks() < processors() && tiling_.height > 1) tiling_.height /= 2;
      if (blocks() < processors()) loop(kMaxThreads);
    } else if (trySplit()) {
      return;
    }
    const int64_t batch = std::max<int64_t>(divideUp(chunks(), tiling_.lanes), 1);
    if (batch > largestBatch()) return;
    tiling_.batch = static_cast<int>(batch);
    tiling_.looped = false;
    tiling_.holding = Holding::Registers;
  }

  // Each team of a StoreSum leaves a row of sums behind, so it should see many rows first.
  void shareRows() {
    constexpr int kRowsPerTeam = 4;
    // These blocks run from start to end, so a second wave of them would leave the GPU half idle.
    const int registers = kWorkingRegisters + tiling_.batch * tile() * carriedBytes() / 4;
    const int perProcessor = std::max(kRegisterFile / (registers * tiling_.threads), 1);
    const int64_t resident = scaled(int64_t{processors()} * perProcessor, context_.tuning.parts);
    choice_.blocks =
        std::clamp<int64_t>(divideUp(blocks(), kRowsPerTeam),
                            std::min<int64_t>({blocks(), processors(), resident}), resident);
  }

  const Routine& routine_;
  const Traffic& traffic_;
  const Geometry& geometry_;
  const TilingContext& context_;
  std::vector<SweepPlan> sweeps_;
  bool sumsColumns_, scans_;
  Choice choice_;
  Tiling& tiling_ = choice_.tiling;
};

}  // namespace

Choice tileFlat(Geometry& geometry) {
  geometry.keptRank = 0;
  Choice choice{{.threads = kWideBlock, .lanes = kWideBlock, .batch = 4}};
  cutIntoBatches(choice, geometry);
  return choice;
}

Choice tilePointwise(const Traffic& traffic, Geometry& geometry, const TilingContext& context) {
  const int last = geometry.rank() - 1;
  // The axes along which a scatter's values may meet come last, whatever their strides.
  for (int axis = 0; traffic.scatters && axis < last; ++axis) {
    if (traffic.along(axis) > traffic.along(last)) moveLast(geometry, axis);
  }
  for (int axis = last - 1; axis >= 0; --axis) {
    if (traffic.crossing(axis, last) > 0) return tileTransposed(traffic, geometry, axis, context);
  }
  // A small kernel finishes sooner with less work in more threads.
  const int64_t perThread = context.elements / residentThreads(context.device);
  const bool tiny = 4 * context.elements < residentThreads(context.device);
  const int width = tiny ? 1 : floorPower(kUnrolledCost / (traffic.cost + 1), traffic.width);
  Choice choice;
  Tiling& tiling = choice.tiling;
  chooseChunks(choice, traffic, geometry, width, true);
  geometry.keptRank = tiling.peeled ? last : 0;
  tiling.lanes = tiling.threads =
      ceilPower(scaled(context.threads, context.tuning.threads), kMaxThreads);
  if (perThread >= 4 * tiling.width) {
    tiling.batch = floorPower(kUnrolledCost / (tiling.width * traffic.cost + 1),
                              batchFor(tiling.width * traffic.loadBytes, context.tuning));
  }
  const int64_t chunks = geometry.rowLength() / tiling.width;
  if (geometry.keptRank > 0 && chunks < 4 * tiling.threads * tiling.batch) {
    tiling.lanes = ceilPower(divideUp(chunks, tiling.batch), kWarp);
  }
  cutIntoBatches(choice, geometry);
  return choice;
}

Choice tileRows(const Routine& routine, const Traffic& traffic, const Geometry& geometry,
                const TilingContext& context) {
  return RowTiler(routine, traffic, geometry, context).choose();
}

}  // namespace gk::cuda
