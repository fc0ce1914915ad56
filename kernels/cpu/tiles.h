#pragma once

#include <utility>

#include "kernels/cpu/products.h"
#include "kernels/cpu/simd.h"

// The micro-kernels that broadcast, for any arithmetic `S` of the form of Simd.
namespace gk::cpu {
namespace {

inline void fetchPair(Prefetcher& ahead) {
  repeat<2>([&](int line) { prefetch(ahead.at + line * kLine); });
  ahead.at += 2 * kLine;
  if (--ahead.pairsLeft != 0) return;
  ahead.pairsLeft = ahead.runPairs;
  ahead.at += ahead.gap;
}

template <typename S, int kRows, int kVectors, bool kStreams>
[[gnu::flatten]] void broadcast(BroadcastTile& tile) {
  constexpr int kUnroll = 4;
  const int64_t rowTermStep = tile.rowTermStep, laneTermStep = tile.laneTermStep;
  const char* rows[kRows];
  typename S::Element starts[kRows];
  repeat<kRows>([&](int r) { starts[r] = S::startFor(rows[r] = tile.rows[r], tile.terms); });
  for (int64_t panel = 0; panel < tile.panels; ++panel) {
    typename S::Vector sums[kRows][kVectors];
    repeat<kRows>([&](int r) {
      repeat<kVectors>([&](int v) { sums[r][v] = starts[r] - typename S::Vector{}; });
    });
    const char* lanes = tile.lanes + panel * tile.panelStep;
    int64_t offset = 0;
    const auto addTerm = [&] {
      typename S::Vector term[kVectors];
      repeat<kVectors>([&](int v) { term[v] = S::at(lanes + v * kVectorBytes); });
      repeat<kStreams ? (kVectors * kVectorBytes + kLine - 1) / kLine : 0>([&](int line) {
        prefetch(reinterpret_cast<intptr_t>(lanes) + tile.streamAhead + line * kLine);
      });
      repeat<kRows>([&](int r) {
        const typename S::Vector factor = S::element(rows[r] + offset) - typename S::Vector{};
        repeat<kVectors>([&](int v) { sums[r][v] = S::addProduct(sums[r][v], term[v], factor); });
      });
      offset += rowTermStep;
      lanes += laneTermStep;
      // Or the compiler would keep a multiple of each step, for which there are no registers.
      asm("" : "+r"(offset), "+r"(lanes));
    };
    int64_t pairs = kStreams ? 0 : tile.ahead[0].pairs + tile.ahead[1].pairs;
    int64_t terms = tile.terms;
    for (; terms >= kUnroll; terms -= kUnroll) {
      if (pairs-- > 0) fetchPair(tile.ahead[pairs < tile.ahead[1].pairs]);
      repeat<kUnroll>([&](int) { addTerm(); });
    }
    for (; terms > 0; --terms) addTerm();

    char* const first = tile.sums + panel * kVectors * kVectorBytes;
    const int64_t rowStep = tile.sumRowStep;
    const auto forEachSum = [&](auto action) {
      repeat<kRows>([&](int r) {
        repeat<kVectors>([&](int v) { action(first + r * rowStep + v * kVectorBytes, r, v); });
      });
    };
    if (tile.accumulates) forEachSum([&](char* at, int r, int v) { sums[r][v] += S::at(at); });
    forEachSum([&](char* at, int r, int v) { S::at(at) = sums[r][v]; });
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
