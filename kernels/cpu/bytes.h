#pragma once

#include "kernels/cpu/rows.h"
#include "kernels/cpu/tiles.h"

// Products of int8s, which are exact. An element holds several terms, and one multiplication sums
// their products. Sums are unsigned only so that they may wrap.
namespace gk::cpu {
namespace {

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(GK_WIDEST_TILE)

// Four terms. VNNI takes one factor as unsigned, so that gains 128, which startFor() takes back.
struct Bytes : Simd<uint32_t> {
  static constexpr int kTermsPerElement = 4;

  static Vector widened(const char* from) { return at(from); }

  static Vector addProduct(Vector sum, Vector a, Vector b) {
    a ^= 0x80808080;
#if defined(__AVX512VNNI__)
    return Vector(_mm512_dpbusd_epi32(__m512i(sum), __m512i(a), __m512i(b)));
#elif defined(__AVXVNNI__)
    return Vector(_mm256_dpbusd_avx_epi32(__m256i(sum), __m256i(a), __m256i(b)));
#else
    typedef int32_t Signed __attribute__((vector_size(kVectorBytes)));
    GK_EACH (i, 4) {
      sum += (a >> 8 * i & 0xff) * Vector(Signed(b << (24 - 8 * i)) >> 24);
    }
    return sum;
#endif
  }

  static uint32_t startFor(const char* elements, int64_t count) {
    const int64_t bytes = count * kTermsPerElement, whole = bytes / kVectorBytes * kVectorBytes;
    Vector excess{};
    for (int64_t i = 0; i < whole; i += kVectorBytes)
      excess = addProduct(excess, Vector{}, at(elements + i));
    uint32_t start = -total(excess);
    for (int64_t i = whole; i < bytes; ++i) start -= 128 * static_cast<int8_t>(elements[i]);
    return start;
  }
};

#else

// Two terms of 16 bits. Multiplying bytes, AVX2 would saturate.
struct Bytes : Simd<uint32_t> {
  static constexpr int kTermsPerElement = 2;

  static Vector widened(const char* from) {
#if defined(__AVX512F__)
    return Vector(_mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
#elif defined(__AVX2__)
    return Vector(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
#else
    typedef int8_t Narrow __attribute__((vector_size(kVectorBytes / 2), aligned(1)));
    typedef int16_t Wide __attribute__((vector_size(kVectorBytes)));
    return Vector(__builtin_convertvector(*reinterpret_cast<const Narrow*>(from), Wide));
#endif
  }

  static Vector addProduct(Vector sum, Vector a, Vector b) {
#if defined(__AVX2__)
    // In one piece, or GCC would make all the products before it adds any.
    Vector products;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
    return sum;
#else
    typedef int32_t Signed __attribute__((vector_size(kVectorBytes)));
    const auto high = [](Vector pair) { return Vector(Signed(pair) >> 16); };
    return sum + high(a << 16) * high(b << 16) + high(a) * high(b);
#endif
  }
};

#endif

struct Int8s {
  using S = Bytes;
  static constexpr int kTerms = kLine, kBytes = kTerms;
  static constexpr bool kScales = false;

  static S::Vector decode(const char* step, int vector, const char*, const char*) {
    return S::widened(step + vector * S::kLanes * S::kTermsPerElement);
  }
};

constexpr MicroKernels byteKernels() {
  MicroKernels table = tilesOf<Bytes>();
  enterReader<Int8s>(table, Format::Int8);
  return table;
}

}  // namespace
}  // namespace gk::cpu
