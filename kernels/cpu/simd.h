#pragma once

#include <cstdint>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

// The vectors of the micro-kernels. As in scalar.h, all is local to the translation unit. Only
// these are compiled with -ffp-contract=fast, which makes `sum + a * b` one instruction.
namespace gk::cpu {
namespace {

// A tile's sums, one term of a panel and one broadcast value just fit the registers.
#if defined(__AVX512F__) || defined(GK_WIDEST_TILE)
inline constexpr int kVectorBytes = 64, kTileRows = 6, kTileVectors = 4;
#elif defined(__AVX2__)
inline constexpr int kVectorBytes = 32, kTileRows = 6, kTileVectors = 2;
#elif defined(__ARM_NEON)
inline constexpr int kVectorBytes = 16, kTileRows = 6, kTileVectors = 4;
#else
inline constexpr int kVectorBytes = 16, kTileRows = 6, kTileVectors = 2;
#endif

inline constexpr int kLine = 64;

// A loop that is written out. Arrays that it indexes become registers, which through a lambda GCC
// would keep storing.
#define GK_EACH(index, count) \
  _Pragma("GCC unroll 16") for (int index = 0; (index) < (count); ++(index))

template <typename T, int kBytes = kVectorBytes>
struct Simd {
  using Element = T;
  typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T))));
  static constexpr int kLanes = kBytes / sizeof(T), kTermsPerElement = 1;

  static const Vector& at(const char* address) { return *reinterpret_cast<const Vector*>(address); }
  static Vector& at(char* address) { return *reinterpret_cast<Vector*>(address); }
  static T element(const char* address) { return *reinterpret_cast<const T*>(address); }

  // What a sum of products with these `count` elements starts from.
  static T startFor(const char* /*elements*/, int64_t /*count*/) { return 0; }

  // With only sixteen registers, GCC would move the sums around until it has to spill one.
  static Vector addProduct(Vector sum, Vector a, Vector b) {
#if defined(__FMA__) && !defined(__AVX512F__)
    if constexpr (sizeof(T) == 8) {
      asm("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    } else {
      asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    }
    return sum;
#else
    return sum + a * b;
#endif
  }

  static T total(Vector vector) {
    typedef T Quarter __attribute__((vector_size(16)));
    Quarter pieces[kBytes / 16];
    __builtin_memcpy(pieces, &vector, kBytes);
    GK_EACH (i, kBytes / 16 - 1) {
      pieces[0] += pieces[i + 1];
    }
    if constexpr (sizeof(T) == 8)
      return pieces[0][0] + pieces[0][1];
    else
      return (pieces[0][0] + pieces[0][2]) + (pieces[0][1] + pieces[0][3]);
  }
};

// The second cache can wait for more lines at once than the first.
inline void prefetch(intptr_t address) {
  constexpr int kIntoSecondCache = 2;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kIntoSecondCache);
}

}  // namespace
}  // namespace gk::cpu
