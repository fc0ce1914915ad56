#pragma once

#include "kernels/cpu/routines.h"

// Copies of tiles whose rows and columns come in short runs, as the patches of an image do.
namespace gk::cpu {
namespace {

// Eight columns are copied at a time, from the eight elements that start with the first of them and
// the eight that end with the last. So nothing is read that lies outside them.
template <typename T>
class Eight {
 public:
  static constexpr int kCount = 8;

  Eight(const Gathering& tile, int64_t column)
      : tile_(tile), offsets_(tile.columnOffsets + column), to_(tile.to + column * sizeof(T)) {}

  void copy() const {
    constexpr int64_t kWidth = sizeof(T), kSpan = (kCount - 1) * kWidth;
    const int64_t low = offsets_[0], high = offsets_[kCount - 1] - kSpan;
    Vector isLow;
    bool isTwoRuns = high >= low, isEveryOther = true;
    for (int i = 0; i < kCount; ++i) {
      isLow[i] = offsets_[i] == low + i * kWidth ? -1 : 0;
      isTwoRuns &= isLow[i] != 0 || offsets_[i] == high + i * kWidth;
      isEveryOther &= offsets_[i] == low + 2 * i * kWidth;
    }
    if (isTwoRuns && high == low)
      return forEachRow([&](const char* row, Vector& to) { to = at(row + low); });
    if (isTwoRuns) {
      return forEachRow([&](const char* row, Vector& to) {
        to = (at(row + low) & isLow) | (at(row + high) & ~isLow);
      });
    }
    if (isEveryOther) {
      return forEachRow([&](const char* row, Vector& to) {
        to = __builtin_shufflevector(at(row + low), at(row + high), 0, 2, 4, 6, 9, 11, 13, 15);
      });
    }
    copyEach<kCount>();
  }

  template <int kColumns>
  void copyEach() const {
    int64_t offsets[kColumns];
    __builtin_memcpy(offsets, offsets_, sizeof(offsets));
    forEachRow([&](const char* row, Vector& to) {
#pragma GCC unroll 8
      for (int i = 0; i < kColumns; ++i)
        __builtin_memcpy(reinterpret_cast<T*>(&to) + i, row + offsets[i], sizeof(T));
    });
  }

 private:
  typedef T Vector __attribute__((vector_size(kCount * sizeof(T)), aligned(sizeof(T))));

  static const Vector& at(const char* address) { return *reinterpret_cast<const Vector*>(address); }

  template <typename Copy>
  void forEachRow(Copy copy) const {
    const Gathering tile = tile_;
    char* to = to_;
    for (int64_t row = 0; row < tile.rows; ++row, to += tile.toStep)
      copy(tile.from + tile.rowOffsets[row], *reinterpret_cast<Vector*>(to));
  }

  const Gathering& tile_;
  const int64_t* offsets_;
  char* to_;
};

template <typename T>
inline void gatherTileOf(const Gathering& tile) {
  int64_t column = 0;
  for (; column + Eight<T>::kCount <= tile.columns; column += Eight<T>::kCount)
    Eight<T>(tile, column).copy();
  for (; column < tile.columns; ++column) Eight<T>(tile, column).template copyEach<1>();
}

inline void gatherTile(const Gathering& tile) {
  tile.width == 4 ? gatherTileOf<int32_t>(tile) : gatherTileOf<int64_t>(tile);
}

}  // namespace
}  // namespace gk::cpu
