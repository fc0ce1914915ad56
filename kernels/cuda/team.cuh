#pragma once

#include "tile.cuh"

namespace gk {

inline constexpr int kWarp = 32;

template <typename T>
GK_DEVICE T shuffle(T x, int source) {
  const T values[1] = {x};
  Pack<T, 1> packed = pack<T>(values);
  GK_EACH (i, (kBytes<T> + 3) / 4) packed.words[i] = hardware::shuffle(packed.words[i], source);
  return packed[0];
}

// The threads that share a row: `lanes` of them, `interleave` threads apart. The threads between
// them belong to neighbouring rows. Both numbers are powers of two, and the second is at most a
// warp. Every thread of the block must take part in every reduction and scan.
//
// The order in which values combine depends on these two numbers alone, and is the same whether
// they are constants or arguments.
class Team {
 public:
  GK_DEVICE Team(int lanes, int interleave) : lanes_(lanes), interleave_(interleave) {}

  // This thread's place in its team, and the team's place in the block.
  GK_DEVICE int lane() const { return thread() / interleave_ % lanes_; }
  GK_DEVICE int slot() const { return thread() / span() * interleave_ + column(); }

  // Leaves the totals with every lane.
  template <typename T, int kRows, typename Combine>
  GK_DEVICE void reduce(T (&values)[kRows], Combine combine) const {
    GK_EACH (step, 5) {
      if (interleave_ << step >= warpSpan()) break;
      const int partner = (thread() % kWarp) ^ (interleave_ << step);
      GK_EACH (r, kRows) values[r] = combine(values[r], shuffle(values[r], partner));
    }
    if (warps() == 1) return;
    GK_EACH (r, kRows) {
      if (thread() % kWarp < interleave_) scratch<T, kRows>(warp(), r) = values[r];
    }
    hardware::syncBlock();
    GK_EACH (r, kRows) {
      values[r] = scratch<T, kRows>(0, r);
      for (int other = 1; other < warps(); ++other) {
        values[r] = combine(values[r], scratch<T, kRows>(other, r));
      }
    }
    hardware::syncBlock();
  }

  // The inclusive scan of `x` over the lanes, continuing from `carry`, which it advances.
  template <typename T, typename Combine>
  GK_DEVICE T scan(T x, T& carry, Combine combine) const {
    const int inWarp = thread() % kWarp;
    GK_EACH (step, 5) {
      const int distance = interleave_ << step;
      if (distance >= warpSpan()) break;
      const T earlier = shuffle(x, (inWarp + kWarp - distance) % kWarp);
      if (inWarp % warpSpan() >= distance) x = combine(earlier, x);
    }
    T before = carry;
    const int lastInWarp = inWarp | (warpSpan() - interleave_);
    if (warps() == 1) {
      carry = combine(carry, warpSpan() == interleave_ ? x : shuffle(x, lastInWarp));
    } else {
      if (inWarp == lastInWarp) scratch<T, 1>(warp(), 0) = x;
      hardware::syncBlock();
      for (int other = 0; other < warps(); ++other) {
        if (other == warp()) before = carry;
        carry = combine(carry, scratch<T, 1>(other, 0));
      }
      hardware::syncBlock();
    }
    return combine(before, x);
  }

 private:
  static GK_DEVICE U32 thread() { return hardware::thread(); }
  GK_DEVICE int column() const { return thread() % interleave_; }
  // The threads that a team and its neighbours cover, in all and within one warp.
  GK_DEVICE int span() const { return lanes_ * interleave_; }
  GK_DEVICE int warpSpan() const { return span() < kWarp ? span() : kWarp; }
  GK_DEVICE int warps() const { return span() / warpSpan(); }
  GK_DEVICE int warp() const { return thread() % span() / kWarp; }

  // Where one of the team's warps leaves its value for row r. Shared memory starts with these.
  template <typename T, int kRows>
  GK_DEVICE T& scratch(int teamWarp, int r) const {
    const int blockWarp = thread() / span() * warps() + teamWarp;
    T* cells = reinterpret_cast<T*>(hardware::sharedMemory());
    return cells[(blockWarp * kRows + r) * interleave_ + column()];
  }

  int lanes_;
  int interleave_;
};

}  // namespace gk
