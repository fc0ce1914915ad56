#pragma once

#include "tile.cuh"

// Sums, differences and products of halves. A pack takes one instruction for two of them, with the
// bits that eager gets by computing in float32 and rounding.
namespace gk {

#define GK_ON_HALVES(name, T) \
  GK_DEVICE T name(T a, T b) { return cast<T>(name(cast<F32>(a), cast<F32>(b))); }

GK_ON_HALVES(add, F16)
GK_ON_HALVES(sub, F16)
GK_ON_HALVES(mul, F16)
GK_ON_HALVES(add, BF16)
GK_ON_HALVES(sub, BF16)
GK_ON_HALVES(mul, BF16)

#undef GK_ON_HALVES

inline constexpr U32 kPairOfSigns = 0x80008000U;
template <typename T>
inline constexpr U32 kPairOfOnes = kSame<T, F16> ? 0x3c003c00U : 0x3f803f80U;

template <typename T>
GK_DEVICE U32 fmaOfPairs(U32 a, U32 b, U32 c) {
  return kSame<T, F16> ? hardware::fmaF16(a, b, c) : hardware::fmaBF16(a, b, c);
}

template <typename T, int kCount>
GK_DEVICE Pack<T, kCount> add(Pack<T, kCount> a, Pack<T, kCount> b) {
  GK_EACH (i, kCount / 2) a.words[i] = fmaOfPairs<T>(b.words[i], kPairOfOnes<T>, a.words[i]);
  return a;
}

template <typename T, int kCount>
GK_DEVICE Pack<T, kCount> sub(Pack<T, kCount> a, Pack<T, kCount> b) {
  constexpr U32 kMinusOnes = kPairOfOnes<T> | kPairOfSigns;
  GK_EACH (i, kCount / 2) a.words[i] = fmaOfPairs<T>(b.words[i], kMinusOnes, a.words[i]);
  return a;
}

// Adding -0 changes nothing, not even the sign of a zero.
template <typename T, int kCount>
GK_DEVICE Pack<T, kCount> mul(Pack<T, kCount> a, Pack<T, kCount> b) {
  GK_EACH (i, kCount / 2) a.words[i] = fmaOfPairs<T>(a.words[i], b.words[i], kPairOfSigns);
  return a;
}

}  // namespace gk
