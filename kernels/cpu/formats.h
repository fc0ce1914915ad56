#pragma once

#include "kernels/cpu/products.h"
#include "kernels/cpu/simd.h"

// How floats are read from each format, for rows.h. They get the bits that eager gives them.
namespace gk::cpu {
namespace {

inline constexpr int kFloatLanes = Simd<float>::kLanes;
using Floats = Simd<float>::Vector;
typedef int32_t Ints __attribute__((vector_size(kVectorBytes)));
typedef uint16_t Shorts __attribute__((vector_size(kVectorBytes / 2)));

// GCC 12 warns about the intrinsics that take no mask.
[[maybe_unused]] inline constexpr uint16_t kEveryLane = 0xffff;

// As many integers as a vector has floats. GCC's own conversions take several instructions.
template <typename T>
Ints widened(const char* from) {
  constexpr bool kIsShort = sizeof(T) == 2, kIsSigned = static_cast<T>(-1) < 0;
#if defined(__AVX512F__)
  if constexpr (kIsShort)
    return Ints(_mm512_maskz_cvtepu16_epi32(
        kEveryLane, _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return Ints(kIsSigned ? _mm512_maskz_cvtepi8_epi32(kEveryLane, bytes)
                        : _mm512_maskz_cvtepu8_epi32(kEveryLane, bytes));
#elif defined(__AVX2__)
  const auto* address = reinterpret_cast<const __m128i*>(from);
  if constexpr (kIsShort) return Ints(_mm256_cvtepu16_epi32(_mm_loadu_si128(address)));
  const __m128i bytes = _mm_loadl_epi64(address);
  return Ints(kIsSigned ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#else
  static_assert(!kIsShort || !kIsSigned);
  typedef T Narrow __attribute__((vector_size(kFloatLanes * sizeof(T)), aligned(1)));
  return __builtin_convertvector(*reinterpret_cast<const Narrow*>(from), Ints);
#endif
}

inline Shorts bytesAsShorts(const char* from) {
#if defined(__AVX512F__)
  return Shorts(_mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#elif defined(__AVX2__)
  return Shorts(_mm_cvtepu8_epi16(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
#else
  typedef uint8_t Narrow __attribute__((vector_size(kFloatLanes), aligned(1)));
  return __builtin_convertvector(*reinterpret_cast<const Narrow*>(from), Shorts);
#endif
}

inline Floats fromHalves(Shorts halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(kEveryLane, __m256i(halves));
#elif defined(__F16C__)
  return _mm256_cvtph_ps(__m128i(halves));
#else
  const Ints bits = __builtin_convertvector(halves, Ints), magnitude = bits & 0x7fff;
  const Ints normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7c00) & (112 << 23));
  const Ints subnormal = Ints(__builtin_convertvector(magnitude, Floats) * 0x1p-24F);
  return Floats((magnitude < 0x400 ? subnormal : normal) | ((bits >= 0x8000) & INT32_MIN));
#endif
}

template <typename T>
struct Plain {
  using S = Simd<T>;
  static constexpr int kBytes = kLine, kTerms = kBytes / sizeof(T);
  static constexpr bool kScales = false;

  static typename S::Vector decode(const char* step, int vector, const char*, const char*) {
    return S::at(step + vector * kVectorBytes);
  }
};

template <bool kIsBFloat>
struct Halves {
  using S = Simd<float>;
  static constexpr int kTerms = kTermsOfAStep, kBytes = 2 * kTerms;
  static constexpr bool kScales = false;

  static Floats decode(const char* step, int vector, const char*, const char*) {
    step += vector * sizeof(Shorts);
    if constexpr (kIsBFloat) return Floats(widened<uint16_t>(step) << 16);
    Shorts halves;
    __builtin_memcpy(&halves, step, sizeof(halves));
    return fromHalves(halves);
  }
};

template <int kExponentBits>
struct Float8s {
  using S = Simd<float>;
  static constexpr int kTerms = kTermsOfAStep, kBytes = kTerms;
  static constexpr bool kScales = true;

  static Floats decode(const char* step, int vector, const char* scale, const char*) {
    const Shorts bits = bytesAsShorts(step + vector * kFloatLanes);
    if constexpr (kExponentBits == 5) return fromHalves(bits << 8) * S::element(scale);
    // Only the largest magnitude, a NaN, carries into the top bit of the exponent.
    const Shorts magnitude = (bits & 0x7f) << 7, isNan = (magnitude + 0x80) & 0x4000;
    return fromHalves(magnitude | isNan | (bits & 0x80) << 8) * 256 * S::element(scale);
  }
};

enum class Mapping : uint8_t { None, Scale, ZeroAndScale };

template <typename T, Mapping kMapping, bool kAreNibbles = false>
struct Integers {
  using S = Simd<float>;
  static constexpr int kTerms = kTermsOfAStep, kBytes = kAreNibbles ? kTerms / 2 : kTerms;
  static constexpr bool kScales = kMapping != Mapping::None;

  static Floats decode(const char* step, int vector, const char* scale, const char* zero) {
    const int first = vector * kFloatLanes;
    Ints integers = widened<T>(step + first % kBytes);
#if defined(__AVX512F__)
    // One vector holds what each of the sixteen nibbles stands for.
    if constexpr (kAreNibbles) {
      const Ints nibbles{0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
      return _mm512_maskz_permutexvar_ps(kEveryLane,
                                         __m512i(first < kBytes ? integers : integers >> 4),
                                         mapped(nibbles, scale, zero));
    }
#endif
    if constexpr (kAreNibbles) integers = first < kBytes ? integers << 28 >> 28 : integers >> 4;
    return mapped(integers, scale, zero);
  }

  static Floats mapped(Ints integers, const char* scale, const char* zero) {
    if constexpr (kMapping == Mapping::ZeroAndScale) integers -= static_cast<T>(*zero);
    const Floats floats = __builtin_convertvector(integers, Floats);
    return kScales ? floats * S::element(scale) : floats;
  }
};

}  // namespace
}  // namespace gk::cpu
