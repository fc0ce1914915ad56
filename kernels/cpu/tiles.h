#pragma once

#include <utility>

#include "kernels/cpu/products.h"
#include "kernels/cpu/simd.h"

// The micro-kernels that broadcast, for any arithmetic `S` of the form of Simd.
namespace gk::cpu {
namespace {

inline void fetchPair(Prefetcher& ahead) {
  GK_EACH (line, 2) {
    prefetch(ahead.at + line * kLine);
  }
  ahead.at += 2 * kLine;
  if (--ahead.pairsLeft != 0) return;
  ahead.pairsLeft = ahead.runPairs;
  ahead.at += ahead.gap;
}

template <typename S, int kRows, int kVectors, bool kStreams>
[[gnu::always_inline]] inline void addTerm(typename S::Vector (&sums)[kRows][kVectors],
                                           const char* const (&rows)[kRows], int64_t offset,
                                           const char* lanes, int64_t streamAhead) {
  typename S::Vector term[kVectors];
  GK_EACH (v, kVectors) term[v] = S::at(lanes + v * kVectorBytes);
  GK_EACH (line, kStreams ? (kVectors * kVectorBytes + kLine - 1) / kLine : 0) {
    prefetch(reinterpret_cast<intptr_t>(lanes) + streamAhead + line * kLine);
  }
  GK_EACH (r, kRows) {
    const typename S::Vector factor = S::element(rows[r] + offset) - typename S::Vector{};
    GK_EACH (v, kVectors) sums[r][v] = S::addProduct(sums[r][v], term[v], factor);
  }
}

// With dense factors, the steps are part of the loads. That counts where two threads share a core.
template <typename S, int kRows, int kVectors, bool kStreams, bool kIsDense = false>
void broadcast(BroadcastTile& tile) {
  constexpr int kUnroll = kIsDense ? 8 : 4, kWidth = sizeof(typename S::Element);
  const int64_t rowTermStep = kIsDense ? kWidth : tile.rowTermStep;
  const int64_t laneTermStep = kIsDense ? kVectors * kVectorBytes : tile.laneTermStep;
  if constexpr (!kIsDense && !kStreams && kVectors == kTileVectors && kRows > kTileRows / 2) {
    if (rowTermStep == kWidth && laneTermStep == kVectors * kVectorBytes)
      return broadcast<S, kRows, kVectors, false, true>(tile);
  }
  const int64_t streamAhead = tile.streamAhead;
  const char* rows[kRows];
  typename S::Element starts[kRows];
  GK_EACH (r, kRows) starts[r] = S::startFor(rows[r] = tile.rows[r], tile.terms);
  for (int64_t panel = 0; panel < tile.panels; ++panel) {
    typename S::Vector sums[kRows][kVectors];
    GK_EACH (r, kRows) {
      GK_EACH (v, kVectors) sums[r][v] = starts[r] - typename S::Vector{};
    }
    const char* lanes = tile.lanes + panel * tile.panelStep;
    int64_t offset = 0, terms = tile.terms;
    int64_t pairs = kStreams ? 0 : tile.ahead[0].pairs + tile.ahead[1].pairs;
    for (; terms >= kUnroll; terms -= kUnroll) {
      GK_EACH (i, kUnroll / 4) {
        if (pairs > 0) fetchPair(tile.ahead[--pairs < tile.ahead[1].pairs]);
      }
      GK_EACH (i, kUnroll) {
        addTerm<S, kRows, kVectors, kStreams>(sums, rows, offset, lanes, streamAhead);
        offset += rowTermStep, lanes += laneTermStep;
        // Or the compiler would keep a multiple of each step, for which there are no registers.
        if (!kIsDense || i == kUnroll - 1) asm("" : "+r"(offset), "+r"(lanes));
      }
    }
    for (; terms > 0; --terms, offset += rowTermStep, lanes += laneTermStep)
      addTerm<S, kRows, kVectors, kStreams>(sums, rows, offset, lanes, streamAhead);

    char* const first = tile.sums + panel * kVectors * kVectorBytes;
    const int64_t rowStep = tile.sumRowStep;
    if (tile.accumulates) {
      GK_EACH (r, kRows) {
        GK_EACH (v, kVectors) sums[r][v] += S::at(first + r * rowStep + v * kVectorBytes);
      }
    }
    GK_EACH (r, kRows) {
      GK_EACH (v, kVectors) S::at(first + r * rowStep + v * kVectorBytes) = sums[r][v];
    }
  }
}

template <typename S, int kRows, int kVectors>
constexpr void enter(MicroKernels& table) {
  if constexpr (kRows <= kTileRows || kVectors < kTileVectors)
    table.broadcast[kRows - 1][kVectors - 1] = broadcast<S, kRows, kVectors, false>;
  if constexpr (kRows <= kTileRows && kVectors == kTileVectors && S::kTermsPerElement == 1)
    table.stream[kRows - 1] = broadcast<S, kRows, kVectors, true>;
}

template <typename S, int... kTile>
constexpr MicroKernels tilesOf(std::integer_sequence<int, kTile...> /*tiles*/) {
  MicroKernels table{S::kLanes, kTileRows, kTileVectors, S::kTermsPerElement};
  (enter<S, kTile / kTileVectors + 1, kTile % kTileVectors + 1>(table), ...);
  return table;
}

// A table without readers.
template <typename S>
constexpr MicroKernels tilesOf() {
  return tilesOf<S>(std::make_integer_sequence<int, kMostTileRows * kTileVectors>());
}

}  // namespace
}  // namespace gk::cpu
