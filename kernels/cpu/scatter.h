#pragma once

#include "kernels/cpu/loops.h"

// Writes to addresses that depend on data.
namespace gk::cpu {
namespace {

// Far enough ahead to cover a miss in the last cache.
inline constexpr int64_t kRowsAhead = 8, kElementsAhead = 32;
inline constexpr int64_t kMostPrefetchedBytes = 512;

template <typename T>
inline T replace(T value, T /*old*/) {
  return value;
}

// As `binary`, but scalar code branches only on a NaN, which it can predict.
template <Code code, typename T>
inline T combineOne(T value, T old) {
  if constexpr (code != Code::Maximum && code != Code::Minimum) return binary<code>(value, old);
  constexpr Code kPlain = code == Code::Maximum ? Code::Larger : Code::Smaller;
  const T extreme = binary<kPlain>(value, old);
  return isNan(value) ? value : extreme;
}

template <typename T, T (*combine)(T value, T old)>
inline void scatterRows(const Scattering& s) {
  const auto rowAt = [&](int64_t row) {
    return reinterpret_cast<T*>(s.to.data + row * s.to.rowStep) + s.offsets[row * s.pitch];
  };
  const int64_t step = s.to.columnStep / int64_t{sizeof(T)}, columns = s.columns;
  const int64_t prefetched =
      step == 1 ? binary<Code::Smaller, int64_t>(columns * sizeof(T), kMostPrefetchedBytes) : 1;
  for (int64_t row = -kRowsAhead; row < s.rows; ++row) {
    for (int64_t at = 0; row + kRowsAhead < s.rows && at < prefetched; at += 64)
      __builtin_prefetch(reinterpret_cast<char*>(rowAt(row + kRowsAhead)) + at, 1);
    if (row < 0) continue;
    T* __restrict to = rowAt(row);
    const T* __restrict values = static_cast<const T*>(s.values) + row * s.pitch;
    if (step == 1) {
      generate(to, columns, [=](int64_t i) { return combine(values[i], to[i]); });
    } else {
      for (int64_t i = 0; i < columns; ++i) to[i * step] = combine(values[i], to[i * step]);
    }
  }
}

template <typename T, T (*combine)(T value, T old)>
void scatter(const Scattering& s) {
  if (s.wholeRows) return scatterRows<T, combine>(s);
  const int64_t step = s.to.columnStep / int64_t{sizeof(T)}, columns = s.columns;
  for (int64_t row = 0; row < s.rows; ++row) {
    T* to = reinterpret_cast<T*>(s.to.data + row * s.to.rowStep);
    const T* __restrict values = static_cast<const T*>(s.values) + row * s.pitch;
    const int64_t* __restrict offsets = s.offsets + row * s.pitch;
    const auto at = [=](int64_t i) { return to + i * step + offsets[i]; };
    int64_t i = 0;
    for (; i + kElementsAhead < columns; ++i) {
      __builtin_prefetch(at(i + kElementsAhead), 1);
      *at(i) = combine(values[i], *at(i));
    }
    for (; i < columns; ++i) *at(i) = combine(values[i], *at(i));
  }
}

}  // namespace
}  // namespace gk::cpu
