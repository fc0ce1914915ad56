#pragma once

#include <utility>
#if defined(__AVX2__)
#include <immintrin.h>
#endif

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
template <typename T, int kCount>
inline void transposeSquare(char* to, int64_t toStep, const char* from, int64_t fromStep) {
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

#if defined(__AVX2__)
// AVX2 shuffles within the halves of a vector, so the loads put the halves in their places.
template <>
inline void transposeSquare<uint32_t, 8>(char* to, int64_t toStep, const char* from,
                                         int64_t fromStep) {
#pragma GCC unroll 2
  for (int half = 0; half < 2; ++half, from += 16, to += 4 * toStep) {
    const auto at = [&](int row) { return reinterpret_cast<const float*>(from + row * fromStep); };
    const auto load = [&](int row) { return _mm256_loadu2_m128(at(row + 4), at(row)); };
    const auto store = [&](int row, __m256 x) {
      _mm256_storeu_ps(reinterpret_cast<float*>(to + row * toStep), x);
    };
    const __m256 a = load(0), b = load(1), c = load(2), d = load(3);
    const __m256 lowAB = _mm256_unpacklo_ps(a, b), highAB = _mm256_unpackhi_ps(a, b);
    const __m256 lowCD = _mm256_unpacklo_ps(c, d), highCD = _mm256_unpackhi_ps(c, d);
    store(0, _mm256_shuffle_ps(lowAB, lowCD, 0x44));
    store(1, _mm256_shuffle_ps(lowAB, lowCD, 0xee));
    store(2, _mm256_shuffle_ps(highAB, highCD, 0x44));
    store(3, _mm256_shuffle_ps(highAB, highCD, 0xee));
  }
}
inline constexpr bool kTransposesEights = true;
#else
inline constexpr bool kTransposesEights = false;
#endif

inline char* addressOf(const Strided& array, int64_t row, int64_t column) {
  return array.data + row * array.rowStep + column * array.columnStep;
}

inline Strided transposed(const Strided& array) {
  return {array.data, array.columnStep, array.rowStep};
}

// `to` is contiguous along its rows and `from` along its columns. Both extents are a side at least;
// the last square in each direction overlaps its neighbour.
template <typename T, int kCount>
inline void transpose(Strided to, Strided from, int64_t rows, int64_t columns) {
  for (int64_t c = 0; c < columns; c += kCount) {
    const int64_t column = binary<Code::Smaller>(c, columns - kCount);
    for (int64_t r = 0; r < rows; r += kCount) {
      const int64_t row = binary<Code::Smaller>(r, rows - kCount);
      transposeSquare<T, kCount>(addressOf(to, row, column), to.rowStep,
                                 addressOf(from, row, column), from.columnStep);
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

template <typename T, int kCount>
inline bool tryTransposing(const Strided& to, const Strided& from, int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = sizeof(T);
  if (rows < kCount || columns < kCount) return false;
  if (to.columnStep == kWidth && from.rowStep == kWidth) {
    transpose<T, kCount>(to, from, rows, columns);
  } else if (to.rowStep == kWidth && from.columnStep == kWidth) {
    transpose<T, kCount>(transposed(to), transposed(from), columns, rows);
  } else {
    return false;
  }
  return true;
}

// Rows of a vector or more. The last vector of each overlaps its neighbour.
inline void copyDenseRows(Strided to, Strided from, int64_t rows, int64_t bytes) {
  typedef char Vector __attribute__((vector_size(4 * kLanes), aligned(1)));
  for (int64_t row = 0; row < rows; ++row, to.data += to.rowStep, from.data += from.rowStep) {
    const auto move = [&](int64_t at) {
      *reinterpret_cast<Vector*>(to.data + at) = *reinterpret_cast<const Vector*>(from.data + at);
    };
    const int64_t last = bytes - int64_t{sizeof(Vector)};
    for (int64_t at = 0; at < last; at += sizeof(Vector)) move(at);
    move(last);
  }
}

template <typename T>
inline void copyTile(const Strided& to, const Strided& from, int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = sizeof(T);
  if (to.columnStep == kWidth && from.columnStep == kWidth && columns * kWidth >= 4 * kLanes)
    return copyDenseRows(to, from, rows, columns * kWidth);
  constexpr bool kHasEights = kTransposesEights && kWidth == 4;
  constexpr int kLarge = kHasEights && kLanes == 8 ? 8 : kSide<T>;
  constexpr int kSmall = kHasEights && kLanes == 16 ? 8 : 16 / kWidth;
  if (tryTransposing<T, kLarge>(to, from, rows, columns)) return;
  if (tryTransposing<T, kSmall>(to, from, rows, columns)) return;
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
