#include "codegen/cpu/contraction/product.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace gk::cpu {
namespace {

using Form = Blocking::Form;

// Rows a whole number of pages apart would compete for one set of the first cache.
int64_t pitchFor(int64_t elements, int width) {
  const int64_t lines = divideUp(elements * width, kCacheLine);
  return (lines % 8 == 0 ? lines + 1 : lines) * kCacheLine / width;
}

// One call of Product::multiply.
class Multiplication {
 public:
  Multiplication(const Product& product, Workbench& bench, const Window& box, Interval terms,
                 std::span<std::byte* const> tiles, const Triple& strides)
      : product_(product),
        plan_(product.blocking),
        kernels_(*product.kernels),
        bench_(bench),
        width_(product.shape.width),
        panelVectors_(plan_.panel / kernels_.lanes),
        batch_(box[0].begin),
        rows_(box[1 + plan_.rowSide()]),
        lanes_(box[1 + plan_.laneSide]),
        terms_(terms),
        chains_(plan_.chainsOf(terms)),
        tiles_(tiles),
        sumRowStep_(strides[1 + plan_.rowSide()] * width_),
        sumLaneStep_(strides[1 + plan_.laneSide] * width_) {}

  void run() {
    for (Block block = blockAt(lanes_.begin, chains_.begin, 0); block.lanes.size() > 0;) {
      const Block next = after(block);
      plan_.form == Form::Dot ? runDots(block) : runTiles(block, next);
      block = next;
    }
  }

 private:
  // What stays in the second cache while the rows go by.
  struct Block {
    Interval lanes, chains, terms;
    int contraction;
  };

  // A factor as a micro-kernel reads it: in place, or packed.
  struct View {
    const char* at(int64_t position, int64_t term) const {
      return origin + outer->offsetOf(position) + terms->offsetOf(term);
    }
    const char* origin;
    const Walk *outer, *terms;
  };

  Block blockAt(int64_t lane, int64_t chain, int contraction) const {
    const Interval chains{chain, std::min(chain + plan_.blockChains, chains_.end)};
    return {{lane, std::min(lane + plan_.blockLanes, lanes_.end)},
            chains,
            plan_.termsOf(chains).within(terms_),
            contraction};
  }

  Block after(const Block& block) const {
    if (block.contraction + 1 < std::ssize(tiles_))
      return {block.lanes, block.chains, block.terms, block.contraction + 1};
    if (block.chains.end < chains_.end) return blockAt(block.lanes.begin, block.chains.end, 0);
    return blockAt(block.lanes.end, chains_.begin, 0);
  }

  const BoundFactor& factorOf(const Block& block, Side side) const {
    return product_.factors[product_.contractions[block.contraction][side]];
  }

  View inPlace(const BoundFactor& factor) const {
    return {factor.originIn(bench_.buffers, batch_), &factor.outer, &factor.terms};
  }

  Interval stored(Interval terms) const {
    const int each = kernels_.termsPerElement;
    return {terms.begin * each, std::min(terms.end * each, product_.storedTerms)};
  }

  Rows firstRowsOf(const BoundFactor& factor, Interval outer, Interval terms) const {
    return factor.encoding.firstRowsOf(factor, bench_.buffers, batch_, outer, stored(terms));
  }

  void decode(char* to, int64_t rowStep, const BoundFactor& factor, Interval outer,
              Interval terms) const {
    while (outer.size() > 0) {
      const Rows rows = firstRowsOf(factor, outer, terms);
      kernels_.readerOf(factor.encoding.format).decode(rows, to, rowStep);
      outer.begin += rows.count;
      to += rows.count * rowStep;
    }
  }

  void decodeTransposed(char* to, int64_t termStep, const BoundFactor& factor, Interval outer,
                        Interval terms) const {
    constexpr int64_t kRows = 16, kTerms = 4 * kTermsOfAStep, kRowBytes = kTerms * sizeof(float);
    alignas(kCacheLine) char square[kRows * kRowBytes];
    for (int64_t row = outer.begin; row < outer.end; row += kRows) {
      const Interval rows = outer.within({row, row + kRows});
      for (int64_t term = terms.begin; term < terms.end; term += kTerms) {
        const Interval piece = terms.within({term, term + kTerms});
        decode(square, kRowBytes, factor, rows, piece);
        char* corner = to + (term - terms.begin) * termStep + (row - outer.begin) * width_;
        product_.routines->copy({corner, termStep, width_}, {square, width_, kRowBytes}, width_,
                                piece.size(), rows.size());
      }
    }
  }

  char* sumAt(const Block& block, int64_t row, int64_t lane) const {
    return reinterpret_cast<char*>(tiles_[block.contraction]) + (row - rows_.begin) * sumRowStep_ +
           (lane - lanes_.begin) * sumLaneStep_;
  }

  // Whether a copy for each pair of runs would be mostly overhead.
  static bool hasShortRuns(const BoundFactor& factor) {
    constexpr int64_t kShort = 32;
    const auto isShort = [](const Walk& walk) { return !walk.isOneRun() && walk.run() < kShort; };
    const bool isScattered = !factor.outer.isOneRun() && !factor.terms.isOneRun();
    return isShort(factor.terms) || (isScattered && factor.outer.step() == factor.width) ||
           (isShort(factor.outer) && factor.terms.step() != factor.width);
  }

  void gather(char* to, const BoundFactor& factor, Side side, Interval outer, Interval terms) {
    const Workbench::Contents wanted{.factor = &factor, .terms = terms};
    if (std::exchange(bench_.listed, wanted) != wanted)
      factor.terms.listOffsets(terms, bench_.termOffsets);
    factor.outer.listOffsets(outer, bench_.outerOffsets);
    const auto [outerStride, termStride] = product_.packedStrides(side);
    Gathering tile{to,
                   termStride * width_,
                   inPlace(factor).origin,
                   bench_.termOffsets,
                   bench_.outerOffsets,
                   terms.size(),
                   outer.size(),
                   width_};
    if (termStride == 1) {
      tile.toStep = outerStride * width_;
      std::swap(tile.rowOffsets, tile.columnOffsets);
      std::swap(tile.rows, tile.columns);
    }
    product_.routines->gatherTile(tile);
  }

  // Copies or computes a piece of a factor, with the strides that its side has when packed.
  void fill(std::byte* to, const BoundFactor& factor, Side side, Interval outer, Interval terms) {
    const auto [outerStride, termStride] = product_.packedStrides(side);
    if (factor.producer) {
      const Window window{{{batch_, batch_ + 1}, outer, terms}};
      bench_.buffers[bench_.spareTile] = originOf(to, window, {0, outerStride, termStride}, width_);
      return bench_.run(*factor.producer, window);
    }
    if (factor.isNarrow()) {
      auto* first = reinterpret_cast<char*>(to);
      return termStride == 1 ? decode(first, outerStride * width_, factor, outer, terms)
                             : decodeTransposed(first, termStride * width_, factor, outer, terms);
    }
    if (hasShortRuns(factor))
      return gather(reinterpret_cast<char*>(to), factor, side, outer, terms);
    const View source = inPlace(factor);
    for (Interval rest = outer; rest.size() > 0;) {
      const Interval run = factor.outer.firstRunOf(rest);
      for (Interval restOfTerms = terms; restOfTerms.size() > 0;) {
        const Interval termRun = factor.terms.firstRunOf(restOfTerms);
        const int64_t offset =
            (run.begin - outer.begin) * outerStride + (termRun.begin - terms.begin) * termStride;
        const Strided target{reinterpret_cast<char*>(to) + offset * width_, outerStride * width_,
                             termStride * width_};
        const Strided from{const_cast<char*>(source.at(run.begin, termRun.begin)),
                           factor.outer.step(), factor.terms.step()};
        if (termStride == 1) {
          product_.routines->copy(target, from, width_, run.size(), termRun.size());
        } else {
          product_.routines->copy({target.data, target.columnStep, target.rowStep},
                                  {from.data, from.columnStep, from.rowStep}, width_,
                                  termRun.size(), run.size());
        }
        restOfTerms.begin = termRun.end;
      }
      rest.begin = run.end;
    }
  }

  // Returns whether they have yet to be filled.
  bool claimPackedLanes(const BoundFactor& factor, Interval lanes, Interval terms) {
    const Workbench::Contents wanted{&factor, batch_, lanes, terms};
    return std::exchange(bench_.packed, wanted) != wanted;
  }

  // Returns the step from one panel to the next.
  int64_t packPanels(const BoundFactor& factor, Interval lanes, Interval terms) {
    // A source that lies along the lanes is read a few of its rows at a time, from end to end.
    constexpr int64_t kTermsAtOnce = 32;
    const int64_t panel = plan_.panel, termBytes = panel * width_;
    const int64_t panelStep = terms.size() * termBytes;
    if (!claimPackedLanes(factor, lanes, terms)) return panelStep;
    // Leftovers in the unused lanes could be denormal, and so slow.
    if (lanes.size() % kernels_.lanes != 0)
      std::memset(bench_.packedLanes + lanes.size() / panel * panelStep, 0, panelStep);
    const bool byRows = !factor.producer && !factor.isNarrow() && !hasShortRuns(factor) &&
                        factor.outer.step() == width_;
    const int64_t step = byRows ? kTermsAtOnce : terms.size();
    for (int64_t term = terms.begin; term < terms.end; term += step) {
      std::byte* to = bench_.packedLanes + (term - terms.begin) * termBytes;
      for (int64_t lane = lanes.begin; lane < lanes.end; lane += panel, to += panelStep) {
        fill(to, factor, plan_.laneSide, {lane, std::min(lane + panel, lanes.end)},
             {term, std::min(term + step, terms.end)});
      }
    }
    return panelStep;
  }

  // `walks` gets what the view points to.
  View supply(const Block& block, Side side, Interval outer, std::array<Walk, 2>& walks) {
    const BoundFactor& factor = factorOf(block, side);
    const bool isLanes = side == plan_.laneSide;
    if (!(isLanes ? plan_.packsLanes : plan_.packsRows)) return inPlace(factor);
    std::byte* to = isLanes ? bench_.packedLanes : bench_.packedRows;
    if (!isLanes || claimPackedLanes(factor, outer, block.terms))
      fill(to, factor, side, outer, block.terms);
    const auto [outerStride, termStride] = product_.packedStrides(side);
    walks = {Walk(INT64_MAX, outerStride * width_), Walk(INT64_MAX, termStride * width_)};
    const Window window{{{}, outer, block.terms}};
    return {static_cast<char*>(originOf(to, window, {0, outerStride, termStride}, width_)),
            &walks[0], &walks[1]};
  }

  // Spreads the fetching of a piece of a factor over this many panels' worth of multiplying.
  Prefetcher fetcherOf(const BoundFactor& factor, Interval outer, Interval terms,
                       int64_t panels) const {
    constexpr int64_t kPair = 2 * kCacheLine;
    const bool alongTerms = factor.terms.step() == factor.width;
    if (outer.size() <= 0 || (!alongTerms && factor.outer.step() != factor.width)) return {};
    // Patches of an image come round again and again, and so stay in the cache.
    if (!factor.terms.isOneRun() && !factor.isNarrow()) return {};
    terms = stored(terms);
    const auto first = reinterpret_cast<intptr_t>(inPlace(factor).at(outer.begin, terms.begin));
    int64_t runs = (alongTerms ? outer : terms).size();
    int64_t bytes = (alongTerms ? terms : outer).size() * factor.width;
    const Format format = factor.encoding.format;
    if (format == Format::ScaledNibbles || format == Format::AffineNibbles) bytes /= 2;
    int64_t step = (alongTerms ? factor.outer : factor.terms).step();
    if (const int64_t panel = factor.outer.run(); panel < outer.size() && step == panel * width_) {
      runs = outer.size() / panel, bytes = terms.size() * step;
      step = factor.outer.offsetOf(panel);
    }
    if (step == bytes) bytes *= std::exchange(runs, 1);
    const bool isAligned = (first | step) % kCacheLine == 0;
    const int64_t pairs = divideUp(bytes + (isAligned ? 0 : kCacheLine), kPair);
    return {first, pairs, pairs, step - pairs * kPair, divideUp(runs * pairs, panels)};
  }

  void runTiles(const Block& block, const Block& next) {
    const BoundFactor& laneFactor = factorOf(block, plan_.laneSide);
    const int64_t panel = plan_.panel;
    const int64_t placed = plan_.packsLanes ? 0 : block.lanes.size() / panel * panel;
    const Interval packed{block.lanes.begin + placed, block.lanes.end};
    const int64_t panelStep = packed.size() > 0 ? packPanels(laneFactor, packed, block.terms) : 0;
    const int64_t panelsPerTile = divideUp(block.lanes.size(), panel) * block.chains.size();
    if (plan_.form != Form::Stream) {
      tile_.ahead[1] = fetcherOf(factorOf(next, plan_.laneSide), next.lanes, next.terms,
                                 panelsPerTile * divideUp(rows_.size(), plan_.tileRows));
    }

    for (Interval rows = groupAt(rows_.begin); rows.size() > 0;) {
      const Interval following = groupAt(rows.end);
      std::array<Walk, 2> walks{Walk(0, 0), Walk(0, 0)};
      const View view = supply(block, plan_.rowSide(), rows, walks);
      if (plan_.form != Form::Stream) {
        const Block& later = following.size() > 0 || next.lanes.size() == 0 ? block : next;
        tile_.ahead[0] = fetcherOf(factorOf(later, plan_.rowSide()),
                                   &later == &block ? following : groupAt(rows_.begin), later.terms,
                                   panelsPerTile * divideUp(rows.size(), plan_.tileRows));
      }
      for (int64_t row = rows.begin; row < rows.end;) {
        const int64_t height = heightOf(rows.end - row);
        std::array<int64_t, kMostTileRows> offsets;
        view.outer->listOffsets({row, row + height}, offsets.data());
        for (int64_t chain = block.chains.begin; chain < block.chains.end; ++chain) {
          const Interval terms = plan_.termsOf({chain, chain + 1}).within(terms_);
          const char* first = view.origin + view.terms->offsetOf(terms.begin);
          for (int64_t r = 0; r < height; ++r) tile_.rows[r] = first + offsets[r];
          tile_.rowTermStep = view.terms->step();
          tile_.terms = terms.size();
          tile_.sumRowStep = sumRowStep_;
          tile_.accumulates = chain != chains_.begin;
          if (placed > 0)
            multiplyInPlace(block, laneFactor, row, height, terms.begin, placed / panel);
          if (packed.size() > 0) multiplyPacked(block, packed, row, height, terms.begin, panelStep);
        }
        row += height;
      }
      rows = following;
    }
  }

  // Two low tiles are quicker than a full one and a very low one.
  int64_t heightOf(int64_t rows) const {
    const int64_t most = plan_.tileRows;
    return rows >= 2 * most ? most : rows > most ? divideUp(rows, 2) : rows;
  }

  // The rows that are packed, or fetched, together.
  Interval groupAt(int64_t row) const {
    const int64_t rest = rows_.end - row;
    return {row, row + (plan_.packsRows ? std::min(rest, kPackedRows) : heightOf(rest))};
  }

  void multiplyInPlace(const Block& block, const BoundFactor& factor, int64_t row, int64_t height,
                       int64_t term, int64_t panels) {
    const int64_t first = block.lanes.begin;
    tile_.lanes = inPlace(factor).at(first, term);
    tile_.laneTermStep = factor.terms.step();
    tile_.panelStep = factor.outer.offsetOf(plan_.panel);
    tile_.panels = panels;
    tile_.sums = sumAt(block, row, first);
    tile_.streamAhead = tile_.terms * tile_.laneTermStep;
    const bool streams = plan_.form == Form::Stream && row == rows_.begin;
    (streams ? kernels_.stream[height - 1]
             : kernels_.broadcast[height - 1][panelVectors_ - 1])(tile_);
  }

  void multiplyPacked(const Block& block, Interval lanes, int64_t row, int64_t height, int64_t term,
                      int64_t panelStep) {
    const int64_t vectors = divideUp(lanes.size(), kernels_.lanes);
    const int64_t panels = vectors / panelVectors_, rest = vectors % panelVectors_;
    tile_.laneTermStep = plan_.panel * width_;
    tile_.lanes = reinterpret_cast<char*>(bench_.packedLanes) +
                  (term - block.terms.begin) * tile_.laneTermStep;
    tile_.panelStep = panelStep;
    tile_.panels = panels;
    tile_.sums = sumAt(block, row, lanes.begin);
    if (panels > 0) kernels_.broadcast[height - 1][panelVectors_ - 1](tile_);
    if (rest == 0) return;
    tile_.lanes += panels * panelStep;
    tile_.sums += panels * tile_.laneTermStep;
    tile_.panels = 1;
    kernels_.broadcast[height - 1][rest - 1](tile_);
  }

  // A block of dot products has one chain.
  void runDots(const Block& block) {
    std::array<Walk, 2> laneWalks{Walk(0, 0), Walk(0, 0)}, rowWalks = laneWalks;
    const View lanes = supply(block, plan_.laneSide, block.lanes, laneWalks);
    DotTile tile{.sumColumnStep = sumLaneStep_, .accumulates = block.chains.begin != chains_.begin};
    const Division passes{block.lanes.size(), 1, divideUp(block.lanes.size(), kMostDotColumns)};
    const BoundFactor& factor = factorOf(block, plan_.rowSide());
    const Reader& reader =
        kernels_.readerOf(plan_.packsRows ? Format::Plain : factor.encoding.format);
    for (Interval rest = rows_; rest.size() > 0; rest.begin += tile.rows.count) {
      if (plan_.packsRows) {
        const Interval rows = groupAt(rest.begin);
        const View view = supply(block, plan_.rowSide(), rows, rowWalks);
        tile.rows = {view.at(rows.begin, block.terms.begin), view.outer->step(), rows.size(),
                     block.terms.size()};
      } else {
        // Later passes find a group of rows in the cache.
        const int64_t end = passes.count > 1 ? rest.begin + kPackedRows : rest.end;
        tile.rows = firstRowsOf(factor, rest.within({rest.begin, end}), block.terms);
      }
      for (int64_t pass = 0; pass < passes.count; ++pass) {
        const int64_t first = block.lanes.begin + passes[pass].begin, columns = passes[pass].size();
        for (int64_t i = 0; i < columns; ++i)
          tile.columns[i] = lanes.at(first + i, block.terms.begin);
        tile.sums = sumAt(block, rest.begin, first);
        reader.dot[columns - 1](tile);
      }
    }
  }

  const Product& product_;
  const Blocking& plan_;
  const MicroKernels& kernels_;
  Workbench& bench_;
  int width_;
  int64_t panelVectors_, batch_;
  Interval rows_, lanes_, terms_, chains_;
  std::span<std::byte* const> tiles_;
  int64_t sumRowStep_, sumLaneStep_;
  BroadcastTile tile_{};
};

}  // namespace

std::array<int64_t, 2> Product::packedExtents(Side side) const {
  const int64_t terms = blocking.blockChains * blocking.chain;
  if (side == blocking.rowSide()) return {kPackedRows, terms};
  return {blocking.form == Form::Dot ? shape.sides[side].extent : blocking.panel, terms};
}

std::array<int64_t, 2> Product::packedStrides(Side side) const {
  const auto [outer, terms] = packedExtents(side);
  const ProductShape::Factors& source = shape.sides[side];
  const bool alongTerms =
      blocking.form == Form::Dot ||
      (side == blocking.rowSide() && (source.isNarrow || !source.outer.isContiguous(source.width)));
  return alongTerms ? std::array{pitchFor(terms, shape.width), int64_t{1}}
                    : std::array{int64_t{1}, outer};
}

int64_t Product::packedBytes(Side side) const {
  const auto [outer, terms] = packedExtents(side);
  if (side == blocking.rowSide() && !blocking.packsRows) return 0;
  const bool packsBlock =
      side == blocking.laneSide && blocking.packsLanes && blocking.form != Form::Dot;
  return (packsBlock ? blocking.blockLanes : outer) * pitchFor(terms, shape.width) * shape.width;
}

Triple Product::tileStrides(int64_t left, int64_t right) const {
  const Side contiguous = blocking.form == Form::Dot ? blocking.rowSide() : blocking.laneSide;
  if (contiguous == kRight)
    return {left * pitchFor(right, shape.width), pitchFor(right, shape.width), 1};
  return {right * pitchFor(left, shape.width), 1, pitchFor(left, shape.width)};
}

void Product::multiply(Workbench& bench, const Window& box, Interval terms,
                       std::span<std::byte* const> tiles, const Triple& strides) const {
  Multiplication(*this, bench, box, terms, tiles, strides).run();
}

void* originOf(std::byte* first, const Window& window, const Triple& strides, int width) {
  auto address = reinterpret_cast<intptr_t>(first);
  for (int group = 0; group < 3; ++group) address -= window[group].begin * strides[group] * width;
  return reinterpret_cast<void*>(address);
}

}  // namespace gk::cpu
