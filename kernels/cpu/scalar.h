#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "vector/program.h"

// The vector instructions on one lane, written so that the compiler vectorises loops over them.
//
// Everything here and in the sibling headers is local to its translation unit and calls no inline
// library function: the linker must never take one instruction set's copy for another's.
namespace gk::cpu {
namespace {

using vec::Code;

#if defined(__AVX512F__)
inline constexpr int kLanes = 16;
#else
inline constexpr int kLanes = 8;
#endif

template <typename T>
using Bits = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
inline T floatUnary(Code code, T a) {
  constexpr bool kSingle = sizeof(T) == 4;
  switch (code) {
    case Code::Sqrt:
      return kSingle ? __builtin_sqrtf(a) : static_cast<T>(__builtin_sqrt(a));
    case Code::Round:
      return kSingle ? __builtin_rintf(a) : static_cast<T>(__builtin_rint(a));
    case Code::Floor:
      return kSingle ? __builtin_floorf(a) : static_cast<T>(__builtin_floor(a));
    case Code::Ceil:
      return kSingle ? __builtin_ceilf(a) : static_cast<T>(__builtin_ceil(a));
    default:
      return kSingle ? __builtin_truncf(a) : static_cast<T>(__builtin_trunc(a));
  }
}

inline float fused(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fused(double a, double b, double c) { return __builtin_fma(a, b, c); }

// In two steps, because 2^n itself may be out of range. Only the second rounds.
template <typename T>
inline T scale(T a, T n) {
  constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  const auto power = [](T exponent) {
    constexpr T kShifter = static_cast<T>(Bits<T>{1} << kFractionBits) + kBias;
    return __builtin_bit_cast(T, __builtin_bit_cast(Bits<T>, exponent + kShifter) << kFractionBits);
  };
  const T half = floatUnary(Code::Round, n * T{0.5});
  return a * power(half) * power(n - half);
}

template <typename T>
inline bool isNan(T a) {
  if constexpr (std::is_floating_point_v<T>) return __builtin_isnan(a);
  return false;
}

template <Code code, typename T>
inline T shift(T a, T b) {
  constexpr Bits<T> kLast = 8 * sizeof(T) - 1;
  const auto count = static_cast<Bits<T>>(b);
  const auto bits = static_cast<Bits<T>>(a);
  if constexpr (code == Code::ShiftRight) return a >> (count > kLast ? kLast : count);
  const Bits<T> shifted =
      code == Code::ShiftLeft ? bits << (count & kLast) : bits >> (count & kLast);
  return static_cast<T>(count > kLast ? 0 : shifted);
}

template <Code code, typename T>
inline T binary(T a, T b) {
  // Unsigned arithmetic wraps.
  using Number = std::conditional_t<std::is_integral_v<T>, Bits<T>, T>;
  if constexpr (code == Code::Add)
    return static_cast<T>(Number(a) + Number(b));
  else if constexpr (code == Code::Sub)
    return static_cast<T>(Number(a) - Number(b));
  else if constexpr (code == Code::Mul)
    return static_cast<T>(Number(a) * Number(b));
  else if constexpr (code == Code::Div)
    return a / b;
  else if constexpr (code == Code::Scale)
    return scale(a, b);
  else if constexpr (code == Code::Larger)
    return a > b ? a : b;
  else if constexpr (code == Code::Smaller)
    return a < b ? a : b;
  else if constexpr (code == Code::Maximum)
    return (isNan(a) | (a > b)) ? a : b;
  else if constexpr (code == Code::Minimum)
    return (isNan(a) | (a < b)) ? a : b;
  else if constexpr (code == Code::And)
    return a & b;
  else if constexpr (code == Code::Or)
    return a | b;
  else if constexpr (code == Code::Xor)
    return a ^ b;
  else
    return shift<code>(a, b);
}

// Adds `term` to `total`, and returns exactly what that rounded off: Knuth's two-sum.
inline double addWithError(double& total, double term) {
  const double before = total;
  total += term;
  const double added = total - before;
  return (before - (total - added)) + (term - added);
}

template <Code code, typename T>
inline int32_t compare(T a, T b) {
  if constexpr (code == Code::Eq) return a == b ? -1 : 0;
  if constexpr (code == Code::Ne) return a != b ? -1 : 0;
  if constexpr (code == Code::Lt) return a < b ? -1 : 0;
  return a <= b ? -1 : 0;
}

template <typename To, typename From>
inline To convert(From a) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<To>::min());
    return static_cast<To>(((a >= kLowest) & (a < -kLowest)) ? a : kLowest);
  }
  return static_cast<To>(a);
}

inline float asFloat(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline uint32_t asBits(float value) { return __builtin_bit_cast(uint32_t, value); }

inline float fromHalf(uint32_t half) {
  const uint32_t magnitude = half & 0x7fff;
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224U << 23 : 112U << 23);
  const uint32_t subnormal = asBits(static_cast<float>(static_cast<int32_t>(magnitude)) * 0x1p-24F);
  return asFloat((magnitude < 0x400 ? subnormal : normal) | (half & 0x8000) << 16);
}

inline uint32_t toHalf(float value) {
  const uint32_t magnitude = asBits(value) & 0x7fffffff;
  // Adding 0.5 leaves a multiple of f16's smallest step in the low bits.
  const uint32_t subnormal = asBits(asFloat(magnitude) + 0.5F) - asBits(0.5F);
  const uint32_t normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const uint32_t finite = magnitude < asBits(0x1p-14F) ? subnormal : normal;
  const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  return (magnitude < asBits(0x1p16F) ? finite : special) | (asBits(value) >> 16 & 0x8000);
}

}  // namespace
}  // namespace gk::cpu
