// The constants were tuned on Zen 4, under AVX-512 and under AVX2.
#include "codegen/cpu/contraction/blocking.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "codegen/cpu/schedule.h"
#include "support/text.h"

namespace gk::cpu {
namespace {

using Form = Blocking::Form;
using Factors = ProductShape::Factors;

// One long chain of additions would be several times less accurate than a BLAS.
constexpr int64_t kLongestChain = 256;
// More streams than this through memory defeat the processor's prefetcher.
constexpr int64_t kStreamedTerms = 8;
// Adding up many short chains loses accuracy, so more terms than this are streamed in parts.
constexpr int64_t kMostStreamedTerms = 1024, kMostStreamedSums = 1 << 19;
constexpr int64_t kMostStreamedRows = 12;
// While the lanes fill at most this many quarters of a vector, decoding a narrow row anew for each
// pass of dot products is quicker than packing it.
constexpr int64_t kMostDotQuarters = 3;
// Fewer rows or lanes than this are transposed an element at a time.
constexpr int64_t kShortestTransposed = 8;
// A shorter run is not worth a call of the micro-kernel.
constexpr int64_t kShortestRun = 32;

// In eighths of the second cache: the packed lanes, a box's results, and attention's scores.
constexpr int64_t kPanelEighths = 3, kTileEighths = 4, kScoreEighths = 2;
// Each box of attention packs its keys and values, so it has this many queries, in cache or not.
// Fewer see fewer keys between them, where some are hidden.
constexpr int64_t kFewestQueries = 144, kFewestBoundedQueries = 64, kMostScores = 1 << 20;
constexpr int64_t kDeepestPackedRows = 512;
// An operand up to this size is taken to be in a core's own caches.
constexpr int64_t kCachedBytes = 256 << 10;

constexpr int64_t kMostSplitResults = 1 << 12, kWorkOfAPart = 1 << 19, kMostParts = 64;
// Streams split sooner, so that each thread reads whole rows.
constexpr int64_t kLeastTermsOfAPart = 512, kLeastStreamedTermsOfAPart = 128;

// In cycles for each element of a factor or of the results.
constexpr double kCopy = 0.25, kTranspose = 0.5, kGather = 2, kFetch = 0.25, kStridedFetch = 1.5;
// What a softmax takes longer with its rows in the lanes.
constexpr double kAcrossLanes = 1;
// How much longer memory takes to read in pieces of rows.
constexpr double kPiecemeal = 1.2;
// In cycles.
constexpr double kFoldingLanes = 4, kRowOverhead = 12, kCallOverhead = 60, kTaskOverhead = 400,
                 kMeetingOfThreads = 6000;
constexpr double kNever = std::numeric_limits<double>::infinity();

// The thread count that decides the choices which may change a result's last bits.
constexpr int kNominalThreads = 2;

// Terms this close together in memory use the caches well, whichever way they are walked.
constexpr int64_t kNearTerms = 256;

bool liesAlongTerms(const Factors& x) { return x.terms.isContiguous(x.width); }
int64_t eighthsOfCache(int64_t eighths) { return secondCacheBytes() / 8 * eighths; }

bool isNear(const Factors& x) { return std::abs(x.terms.step()) <= kNearTerms; }
bool liesAlongOuter(const Factors& x) { return x.outer.isContiguous(x.width); }

// A few panels are made equally wide, since a narrow last one would be slow.
int64_t panelFor(int64_t lanes, const MicroKernels& kernels) {
  const int64_t vectors = divideUp(lanes, kernels.lanes);
  return kernels.lanes * divideUp(vectors, divideUp(vectors, kernels.tileVectors));
}

class Planner {
 public:
  Planner(const ProductShape& shape, const MicroKernels& kernels, Side laneSide)
      : shape_(shape),
        kernels_(kernels),
        lanes_(shape.sides[laneSide]),
        rows_(shape.sides[otherThan(laneSide)]),
        panel_(panelFor(lanes_.extent, kernels)) {
    plan_.laneSide = laneSide;
    plan_.panel = panel_;
    plan_.tileRows =
        panel_ < kernels.lanes * kernels.tileVectors ? kMostTileRows : kernels.tileRows;
    chooseForm();
    cutTerms();
    chooseParts();
  }

  Blocking divide(int threads) const {
    const double whole =
        boxCycles(rows_.extent, lanes_.extent) * static_cast<double>(shape_.batches * plan_.parts);
    threads = static_cast<int>(std::min<double>(threads, 1 + whole / kCyclesPerThread));
    Blocking best = plan_;
    best.cycles = kNever;
    if (plan_.parts == 1) tryBoxes(best, false, threads);
    if (plan_.parts > 1 || (shape_.rowLength > 1 && !shape_.staysInTask))
      tryBoxes(best, true, threads);

    const int64_t boxLanes = best.division[plan_.laneSide].largest();
    best.blockLanes = roundUp(divideUp(boxLanes, divideUp(boxLanes, mostLanes())), panel_);
    int64_t terms = eighthsOfCache(kPanelEighths) / (best.blockLanes * shape_.width);
    if (plan_.packsRows) terms = std::min(terms, kDeepestPackedRows);
    const int64_t blocks = divideUp(plan_.chains, std::max<int64_t>(terms / plan_.chain, 1));
    best.blockChains = plan_.form == Form::Broadcast ? divideUp(plan_.chains, blocks) : 1;
    best.threads =
        static_cast<int>(std::min<int64_t>(threads, best.boxes(shape_.batches) * best.parts));
    return best;
  }

 private:
  bool isCached(const Factors& x) const {
    return x.extent * shape_.terms * x.width * x.count <= kCachedBytes;
  }
  bool canStayInPlace(const Factors& x) const {
    const int64_t run = x.terms.run();
    return x.cost == 0 &&
           (run >= shape_.terms || (run >= kShortestRun && run % shape_.termUnit == 0));
  }

  int64_t results() const { return shape_.batches * rows_.extent * lanes_.extent; }
  int64_t streamedParts() const { return divideUp(shape_.terms, kMostStreamedTerms); }
  bool canStreamAccurately() const {
    return streamedParts() == 1 || (!shape_.staysInTask && streamedParts() <= kMostParts &&
                                    results() * streamedParts() <= kMostStreamedSums);
  }

  void chooseForm() {
    const bool fillsFewLanes = 2 * rows_.extent <= kernels_.lanes;
    const int64_t mostDotLanes = std::max<int64_t>(
        kMostDotColumns, rows_.isNarrow ? kernels_.lanes * kMostDotQuarters / 4 : 0);
    if (lanes_.extent <= mostDotLanes && (liesAlongTerms(rows_) || fillsFewLanes) &&
        shape_.terms >= 2 * kernels_.lanes) {
      plan_.form = Form::Dot;
      plan_.packsRows = !rows_.isNarrow && (!canStayInPlace(rows_) || !liesAlongTerms(rows_));
      plan_.packsLanes = !canStayInPlace(lanes_) || !liesAlongTerms(lanes_);
      return;
    }
    const bool formsPanels = canStayInPlace(lanes_) && liesAlongOuter(lanes_) &&
                             lanes_.extent >= panel_ &&
                             (lanes_.outer.run() == lanes_.extent ||
                              (lanes_.outer.run() == panel_ && lanes_.outer.hasEvenlySpacedRuns()));
    const bool hasFewRows = rows_.extent <= kMostStreamedRows;
    if (formsPanels && hasFewRows && plan_.tileRows == kernels_.tileRows && !isCached(lanes_) &&
        !isNear(lanes_) && canStreamAccurately())
      plan_.form = Form::Stream;
    plan_.packsLanes = !formsPanels || !(isNear(lanes_) || hasFewRows);
    // Each panel reads the rows again, which costs little only if they stay in the first cache.
    const bool staysNear = isNear(rows_);
    plan_.packsRows =
        !canStayInPlace(rows_) || !(staysNear || (lanes_.extent <= 4 * panel_ && isCached(rows_)));
  }

  void cutTerms() {
    plan_.run = shape_.terms;
    if (!plan_.packsLanes) plan_.run = std::gcd(plan_.run, lanes_.terms.run());
    if (!plan_.packsRows) plan_.run = std::gcd(plan_.run, rows_.terms.run());
    // A dot product has a chain in each lane.
    int64_t longest = kLongestChain * (plan_.form == Form::Dot ? kernels_.lanes : 1);
    if (plan_.form == Form::Dot && plan_.packsRows) longest = kDeepestPackedRows;
    if (plan_.form == Form::Stream)
      longest = rows_.extent > 4 ? 2 * kStreamedTerms : kStreamedTerms;
    const int64_t unit = std::max<int64_t>(shape_.termUnit, plan_.form == Form::Dot ? 16 : 4);
    plan_.chain =
        std::min(plan_.run, roundUp(divideUp(plan_.run, divideUp(plan_.run, longest)), unit));
    plan_.chainsPerRun = divideUp(plan_.run, plan_.chain);
    plan_.chains = shape_.terms / plan_.run * plan_.chainsPerRun;
  }

  void chooseParts() {
    if (plan_.form == Form::Stream) plan_.parts = streamedParts();
    const bool hasRowsToShare = plan_.form == Form::Dot && rows_.extent >= 4 * kMostParts;
    if (results() > kMostSplitResults || shape_.staysInTask || hasRowsToShare) return;
    const int64_t work = (results() + 8 * (rows_.extent + lanes_.extent)) * shape_.terms;
    const int64_t leastTerms =
        plan_.form == Form::Stream ? kLeastStreamedTermsOfAPart : kLeastTermsOfAPart;
    const auto most = static_cast<uint64_t>(
        std::min({work / kWorkOfAPart, shape_.terms / leastTerms, plan_.chains, kMostParts}));
    plan_.parts = std::max(plan_.parts, static_cast<int64_t>(std::bit_floor(most)));
  }

  int64_t mostLanes() const {
    return std::max(panel_,
                    eighthsOfCache(kPanelEighths) / (plan_.chain * shape_.width) / panel_ * panel_);
  }

  // For each element, to bring it to the micro-kernel once.
  double supplyCycles(const Factors& x, bool packs, bool asPanels) const {
    const bool isDense = liesAlongTerms(x) || liesAlongOuter(x);
    double cycles = isCached(x) ? 0 : kFetch;
    if (packs) {
      const bool transposes =
          asPanels ? !liesAlongOuter(x) : plan_.form == Form::Dot && !liesAlongTerms(x);
      const bool isThin = (transposes || !liesAlongTerms(x)) && x.extent < kShortestTransposed;
      cycles += !isDense || isThin ? kGather : transposes ? kTranspose : kCopy;
      cycles += x.cost / (2.0 * kernels_.lanes);
    }
    // Rows are fetched a few at a time, which wastes most of a page if they lie side by side.
    if (!asPanels && !liesAlongTerms(x) && !isCached(x)) cycles += packs ? kCopy : kStridedFetch;
    return cycles * x.count;
  }

  double boxCycles(int64_t rowCount, int64_t laneCount) const {
    const bool isDot = plan_.form == Form::Dot;
    const auto rows = static_cast<double>(rowCount), lanes = static_cast<double>(laneCount);
    // A narrow or a low tile waits for its own sums, so it takes as long as eight would.
    const int64_t vectors = divideUp(laneCount, kernels_.lanes);
    const double height = rows / static_cast<double>(divideUp(rowCount, plan_.tileRows));
    const auto panelCycles = [&](int64_t width) {
      return width == 0 ? 0
                        : std::max(height * static_cast<double>(width), 8.0) / 2 * rows / height;
    };
    const int64_t panelVectors = panel_ / kernels_.lanes, panels = vectors / panelVectors;
    const auto passes = static_cast<double>(divideUp(laneCount, kMostDotColumns));
    const double multiplying = isDot ? rows * (lanes + passes) / (2 * kernels_.lanes)
                                     : static_cast<double>(panels) * panelCycles(panelVectors) +
                                           panelCycles(vectors % panelVectors);
    const double supplying = lanes * supplyCycles(lanes_, plan_.packsLanes, !isDot) +
                             rows * supplyCycles(rows_, plan_.packsRows, false) *
                                 static_cast<double>(divideUp(laneCount, mostLanes()));
    const Factors &along = isDot ? rows_ : lanes_, &across = isDot ? lanes_ : rows_;
    const int transposed = std::min(across.neighbours, shape_.contractions + along.neighbours);
    const bool isThin = std::min(rowCount, laneCount) < kShortestTransposed;
    const bool reducesAcrossLanes = shape_.rowLength > 1 && &along == &shape_.sides[kLeft];
    const double finishing = kCopy + (isThin ? kGather : kTranspose) * transposed +
                             (reducesAcrossLanes && shape_.staysInTask ? kAcrossLanes : 0);
    const int64_t chainsOfAPart = plan_.chains / plan_.parts;
    const double calls = rows / height * static_cast<double>(chainsOfAPart);
    const bool isPiecemeal = plan_.form == Form::Stream && laneCount < lanes_.extent;
    const double terms = static_cast<double>(shape_.terms) / static_cast<double>(plan_.parts);
    return (multiplying * shape_.contractions + supplying * (isPiecemeal ? kPiecemeal : 1)) *
               terms +
           finishing * rows * lanes +
           (isDot ? kFoldingLanes * rows * lanes : kCallOverhead * calls + kRowOverhead * rows) +
           kTaskOverhead;
  }

  // Improves `best` by the divisions that give every thread as many boxes, or nearly.
  void tryBoxes(Blocking& best, bool shares, int threads) const {
    Blocking plan = plan_;
    plan.shares = shares;
    Division& lanes = plan.division[plan.laneSide] = {lanes_.extent, panel_};
    Division& rows = plan.division[plan.rowSide()] = {rows_.extent, plan_.tileRows};
    if (plan.form == Form::Dot) rows.unit = kCacheLine / shape_.width;
    if (int64_t& unit = plan.division[kRight].unit; !shares) {
      const bool keepsPanels = plan.laneSide == kRight && !plan.packsLanes;
      unit = keepsPanels ? std::lcm(unit, shape_.rowLength) : roundUp(unit, shape_.rowLength);
    }
    const int64_t laneUnits = divideUp(lanes.extent, lanes.unit),
                  rowUnits = divideUp(rows.extent, rows.unit);
    int64_t room = eighthsOfCache(shape_.staysInTask ? kScoreEighths : kTileEighths) /
                   (shape_.width * shape_.contractions);
    if (shape_.staysInTask) {
      const int64_t queries = shape_.skipsElements ? kFewestBoundedQueries : kFewestQueries;
      room = std::max(room, std::min(queries * shape_.rowLength, kMostScores));
    }
    const int64_t leastRows = std::min(rows.unit, rows.extent);
    if (leastRows * std::min(lanes.unit, lanes.extent) > room && !shape_.staysInTask) return;

    const int64_t widest =
        std::max<int64_t>(std::min(mostLanes(), room / leastRows) / lanes.unit, 1);
    const int64_t fewest = divideUp(laneUnits, widest);
    const int64_t copies = shape_.batches * plan.parts;
    // With this many, a box has all the rows, and so no lane is packed twice.
    const int64_t narrow =
        divideUp(laneUnits, std::max<int64_t>(room / rows.extent / lanes.unit, 1));
    for (lanes.count = fewest;
         lanes.count <= std::min(laneUnits, std::max(fewest, narrow) + threads); ++lanes.count) {
      if (lanes.count > fewest + threads) lanes.count = std::max(lanes.count, narrow);
      const int64_t least =
          divideUp(rowUnits, std::max<int64_t>(room / lanes.largest() / rows.unit, 1));
      const int64_t columns = copies * lanes.count;
      const int64_t even = roundUp(columns * least, threads);
      for (const int64_t count :
           {least, even / columns, divideUp(even, columns), divideUp(even + threads, columns)}) {
        rows.count = std::min(count, rowUnits);
        const auto rounds = static_cast<double>(divideUp(columns * rows.count, threads));
        plan.cycles = rounds * boxCycles(rows.largest(), lanes.largest());
        if (shares) plan.cycles += sharingCycles(threads);
        if (plan.cycles < best.cycles) best = plan;
      }
    }
  }

  double sharingCycles(int threads) const {
    return (threads > 1 ? kMeetingOfThreads : 0) +
           2 * kFetch * static_cast<double>(results() * shape_.contractions) / threads;
  }

  const ProductShape& shape_;
  const MicroKernels& kernels_;
  const Factors &lanes_, &rows_;
  int64_t panel_;
  Blocking plan_;
};

}  // namespace

std::string Blocking::describe() const {
  constexpr const char* kForms[] = {"broadcast", "stream", "dot"};
  const bool packs[] = {laneSide == kLeft ? packsLanes : packsRows,
                        laneSide == kLeft ? packsRows : packsLanes};
  return str(kForms[static_cast<int>(form)], " with lanes on the ",
             laneSide == kLeft ? "left" : "right", packs[kLeft] ? ", left packed" : "",
             packs[kRight] ? ", right packed" : "", ", boxes of ", division[kLeft].largest(), "x",
             division[kRight].largest(),
             parts > 1 ? str(", split in ", parts)
             : shares  ? ", shared"
                       : "");
}

Blocking chooseBlocking(const ProductShape& shape, const MicroKernels& kernels, int threads) {
  const Planner planners[] = {{shape, kernels, kLeft}, {shape, kernels, kRight}};
  const Blocking nominal[] = {planners[kLeft].divide(kNominalThreads),
                              planners[kRight].divide(kNominalThreads)};
  const Side side = nominal[kLeft].cycles < nominal[kRight].cycles ? kLeft : kRight;
  return threads == kNominalThreads ? nominal[side] : planners[side].divide(threads);
}

}  // namespace gk::cpu
