#pragma once

#include <utility>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/scalar.h"

// Strided and transposing copies, for operands that a vector cannot reach directly.
namespace gk::cpu {
namespace {

// The side of the squares that are transposed in registers. Only AVX-512 interleaves more than 16
// bytes in one instruction.
template <typename T>
inline constexpr int kSide = kLanes == 16 && sizeof(T) > 1 ? (sizeof(T) == 8 ? 8 : 16)
                                                           : 16 / sizeof(T);

template <int First, typename Vector, int... Lane>
inline Vector interleave(Vector a, Vector b, std::integer_sequence<int, Lane...> /*lanes*/) {
  constexpr int kCount = sizeof...(Lane);
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kCount)...);
#else
  return __builtin_shuffle(a, b, Vector{(First + Lane / 2 + Lane % 2 * kCount)...});
#endif
}

// A perfect shuffle of the rows, repeated log2(side) times, is a transpose.
template <typename T>
inline void transposeSquare(char* to, int64_t toStep, const char* from, int64_t fromStep) {
  constexpr int kCount = kSide<T>;
  typedef T Vector __attribute__((vector_size(kCount * sizeof(T))));
  Vector rows[kCount];
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) __builtin_memcpy(&rows[i], from + i * fromStep, sizeof(Vector));
#pragma GCC unroll 4
  for (int round = 0; round < __builtin_ctz(kCount); ++round) {
    Vector mixed[kCount];
    constexpr std::make_integer_sequence<int, kCount> kEveryLane;
#pragma GCC unroll 8
    for (int i = 0; i < kCount / 2; ++i) {
      mixed[2 * i] = interleave<0>(rows[i], rows[i + kCount / 2], kEveryLane);
      mixed[2 * i + 1] = interleave<kCount / 2>(rows[i], rows[i + kCount / 2], kEveryLane);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) rows[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) __builtin_memcpy(to + i * toStep, &rows[i], sizeof(Vector));
}

inline char* addressOf(const Strided& array, int64_t row, int64_t column) {
  return array.data + row * array.rowStep + column * array.columnStep;
}

inline Strided transposed(const Strided& array) {
  return {array.data, array.columnStep, array.rowStep};
}

// `to` is contiguous along its rows and `from` along its columns. Both extents are a side at least;
// the last square in each direction overlaps its neighbour.
template <typename T>
inline void transpose(const Strided& to, const Strided& from, int64_t rows, int64_t columns) {
  constexpr int kCount = kSide<T>;
  for (int64_t c = 0; c < columns; c += kCount) {
    const int64_t column = binary<Code::Smaller>(c, columns - kCount);
    for (int64_t r = 0; r < rows; r += kCount) {
      const int64_t row = binary<Code::Smaller>(r, rows - kCount);
      transposeSquare<T>(addressOf(to, row, column), to.rowStep, addressOf(from, row, column),
                         from.columnStep);
    }
  }
}

// With a stride known here, the compiler turns the loop into vector shuffles.
template <typename T, int Stride>
inline void pick(T* __restrict to, const T* __restrict from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i * Stride];
}

template <typename T>
inline void copyRow(T* to, int64_t toStep, const T* from, int64_t fromStep, int64_t count) {
  switch (toStep == 1 ? fromStep : INT64_MAX) {
    case -1:
      return pick<T, -1>(to, from, count);
    case 0:
      return pick<T, 0>(to, from, count);
    case 1:
      return pick<T, 1>(to, from, count);
    case 2:
      return pick<T, 2>(to, from, count);
    case 3:
      return pick<T, 3>(to, from, count);
    case 4:
      return pick<T, 4>(to, from, count);
    default:
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) to[i * toStep] = from[i * fromStep];
  }
}

template <typename T>
inline void copyTile(const Strided& to, const Strided& from, int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = sizeof(T);
  if (rows >= kSide<T> && columns >= kSide<T>) {
    if (to.columnStep == kWidth && from.rowStep == kWidth)
      return transpose<T>(to, from, rows, columns);
    if (to.rowStep == kWidth && from.columnStep == kWidth)
      return transpose<T>(transposed(to), transposed(from), columns, rows);
  }
  for (int64_t row = 0; row < rows; ++row) {
    copyRow(reinterpret_cast<T*>(addressOf(to, row, 0)), to.columnStep / kWidth,
            reinterpret_cast<const T*>(addressOf(from, row, 0)), from.columnStep / kWidth, columns);
  }
}

inline void copy(const Strided& to, const Strided& from, int width, int64_t rows, int64_t columns) {
  switch (width) {
    case 1:
      return copyTile<uint8_t>(to, from, rows, columns);
    case 2:
      return copyTile<uint16_t>(to, from, rows, columns);
    case 4:
      return copyTile<uint32_t>(to, from, rows, columns);
    default:
      return copyTile<uint64_t>(to, from, rows, columns);
  }
}

}  // namespace
}  // namespace gk::cpu
