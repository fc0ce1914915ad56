#pragma once

#include "kernels/cpu/products.h"
#include "kernels/cpu/simd.h"

// The micro-kernels of a StencilTile. Each load of a weight serves several rows.
namespace gk::cpu {
namespace {

inline constexpr int kStencilRows = kVectorBytes == 64 ? 8 : 6;

// Some compilers fuse a multiply-add in one shape of tile and not in another, and the shape depends
// on the number of threads.
template <typename S>
void addWeighted(typename S::Vector& sum, const char* pixels, typename S::Vector weights) {
#if defined(__FMA__)
  if constexpr (S::kLanes == 1) {
    sum[0] = __builtin_fmaf(S::element(pixels), weights[0], sum[0]);
  } else {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(weights), "m"(S::at(pixels)));
  }
#else
  sum += S::at(pixels) * weights;
#endif
}

template <int kLanes, int kRows, int kVectors, bool kRepeatsWeights>
void weigh(const StencilTile& tile, int64_t row, int64_t column) {
  using S = Simd<float, kLanes * sizeof(float)>;
  using Vector = typename S::Vector;
  const int64_t offset = column * int64_t{sizeof(float)};
  Vector sums[kRows][kVectors];
  GK_EACH (r, kRows) {
    GK_EACH (v, kVectors) sums[r][v] = Vector{};
  }
  for (const vec::Cursor *tap = tile.taps, *end = tap + 2 * tile.count; tap != end; tap += 2) {
    const vec::Cursor pixels = tap[0], weights = tap[1];
    const auto* weight =
        reinterpret_cast<const char*>(weights.at + (kRows == 1 ? row * weights.rowStep : 0));
    Vector factors[kVectors];
    GK_EACH (v, kVectors) {
      factors[v] = kRepeatsWeights ? S::element(weight) - Vector{}
                                   : S::at(weight + offset + v * sizeof(Vector));
    }
    const intptr_t first = pixels.at + row * pixels.rowStep + offset;
    GK_EACH (r, kRows) {
      const auto* from = reinterpret_cast<const char*>(first + r * pixels.rowStep);
      GK_EACH (v, kVectors) addWeighted<S>(sums[r][v], from + v * sizeof(Vector), factors[v]);
    }
  }
  GK_EACH (r, kRows) {
    auto* to = reinterpret_cast<char*>(tile.sums.at + (row + r) * tile.sums.rowStep + offset);
    GK_EACH (v, kVectors) S::at(to + v * sizeof(Vector)) = sums[r][v];
  }
}

// The last vector of a row overlaps the one before it, so that nothing is read past the end.
template <int kLanes, int kRows, bool kRepeatsWeights>
void weighRows(const StencilTile& tile, int64_t row) {
  // Low tiles are wide, to have enough sums under way.
  constexpr int kVectors = kLanes < Simd<float>::kLanes ? 1 : kRows > 3 ? 2 : 4;
  if constexpr (kLanes > 1) {
    if (tile.columns < kLanes)
      return weighRows<(kLanes > 4 ? kLanes / 2 : 1), kRows, kRepeatsWeights>(tile, row);
  }
  const int64_t last = tile.columns - kLanes;
  int64_t column = 0;
  for (; column + kVectors * kLanes <= tile.columns; column += kVectors * kLanes)
    weigh<kLanes, kRows, kVectors, kRepeatsWeights>(tile, row, column);
  for (; column < tile.columns; column += kLanes)
    weigh<kLanes, kRows, 1, kRepeatsWeights>(tile, row, column < last ? column : last);
}

template <int kRows>
void weighRows(const StencilTile& tile, int64_t row, int64_t height) {
  if constexpr (kRows > 1) {
    if (height < kRows) return weighRows<kRows - 1>(tile, row, height);
  }
  tile.repeatsWeights ? weighRows<Simd<float>::kLanes, kRows, true>(tile, row)
                      : weighRows<Simd<float>::kLanes, kRows, false>(tile, row);
}

inline void stencil(const StencilTile& tile) {
  bool sharesWeights = true;
  for (int64_t tap = 0; tap < tile.count; ++tap)
    sharesWeights &= tile.taps[2 * tap + 1].rowStep == 0;
  const int64_t groups = sharesWeights ? (tile.rows + kStencilRows - 1) / kStencilRows : tile.rows;
  const int64_t height = tile.rows / groups, taller = tile.rows % groups;
  for (int64_t group = 0, row = 0; group < groups; row += height + (group++ < taller))
    weighRows<kStencilRows>(tile, row, height + (group < taller));
}

}  // namespace
}  // namespace gk::cpu
