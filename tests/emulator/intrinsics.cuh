#pragma once

// Takes the place of kernels/cuda/intrinsics.cuh on the host. It includes no standard header, so
// that a kernel compiles in a few milliseconds.

#include "services.h"

#define GK_DEVICE inline
#define GK_UNROLL
#define GK_NO_UNROLL

#define GK_KERNEL(name, threads, Arguments, arguments)                                           \
  static void kernel(const Arguments& arguments);                                                \
  extern "C" __attribute__((visibility("default")))                                              \
  const gk::emulator::Entry name{[](const gk::emulator::Services* services, const void* bytes) { \
                                   gk::hardware::services = services;                            \
                                   kernel(*static_cast<const Arguments*>(bytes));                \
                                 },                                                              \
                                 threads, sizeof(Arguments)};                                    \
  static void kernel(const Arguments& arguments)

#define GK_UNARY(name)  \
  float name##f(float); \
  double name(double);
#define GK_BINARY(name)        \
  float name##f(float, float); \
  double name(double, double);
// clang-format off
extern "C" {
GK_UNARY(fabs) GK_UNARY(nearbyint) GK_UNARY(floor) GK_UNARY(ceil) GK_UNARY(trunc) GK_UNARY(sqrt)
GK_UNARY(exp) GK_UNARY(exp2) GK_UNARY(expm1) GK_UNARY(log) GK_UNARY(log2) GK_UNARY(log10)
GK_UNARY(log1p) GK_UNARY(erf) GK_UNARY(erfc) GK_UNARY(lgamma) GK_UNARY(sin) GK_UNARY(cos)
GK_UNARY(tan) GK_UNARY(asin) GK_UNARY(acos) GK_UNARY(atan) GK_UNARY(sinh) GK_UNARY(cosh)
GK_UNARY(tanh) GK_UNARY(asinh) GK_UNARY(acosh) GK_UNARY(atanh)
GK_BINARY(copysign) GK_BINARY(fmod) GK_BINARY(pow) GK_BINARY(atan2) GK_BINARY(hypot)
GK_BINARY(fmin)
float fmaf(float, float, float);
double fma(double, double, double);
}
// clang-format on
#undef GK_UNARY
#undef GK_BINARY

inline float rsqrtf(float x) { return static_cast<float>(1 / sqrt(x)); }
inline double rsqrt(double x) { return 1 / sqrt(x); }

namespace gk::hardware {

inline thread_local const emulator::Services* services;

inline int thread() { return services->thread(); }
inline int block() { return services->block(); }
inline char* sharedMemory() { return services->sharedMemory(); }
inline void syncBlock() { services->syncBlock(); }
inline unsigned shuffle(unsigned word, int source) { return services->shuffle(word, source); }
inline void failAssertion(const char* message) { services->failAssertion(message); }

template <typename T>
void atomicAdd(T* address, T value) {
  *address += value;
}

template <typename Word>
Word compareAndSwap(Word* address, Word expected, Word desired) {
  const Word found = *address;
  if (found == expected) *address = desired;
  return found;
}

// It reads, so that AddressSanitizer checks the address.
inline void prefetch(const void* address) { (void)*static_cast<const volatile char*>(address); }

inline unsigned multiplyHigh(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
inline unsigned long long multiplyHigh(unsigned long long a, unsigned long long b) {
  return static_cast<__uint128_t>(a) * b >> 64;
}

inline void checkAlignment(const void* address, int bytes) {
  if (reinterpret_cast<__UINTPTR_TYPE__>(address) % bytes != 0) services->failAlignment();
}

template <int kBytes, bool kReadOnly>
void load(const void* address, unsigned* words) {
  checkAlignment(address, kBytes);
  words[0] = 0;
  __builtin_memcpy(words, address, kBytes);
}

template <int kBytes>
void store(void* address, const unsigned* words) {
  checkAlignment(address, kBytes);
  __builtin_memcpy(address, words, kBytes);
}

inline unsigned bitsOf(float x) { return __builtin_bit_cast(unsigned, x); }
inline float floatFromBits(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned long long bitsOf(double x) { return __builtin_bit_cast(unsigned long long, x); }
inline double doubleFromBits(unsigned long long bits) { return __builtin_bit_cast(double, bits); }

inline float widenF16(unsigned short bits) {
  const unsigned sign = (bits & 0x8000U) << 16, rest = (bits & 0x7fffU) << 13;
  const bool special = (bits & 0x7c00U) == 0x7c00U;
  return floatFromBits(sign |
                       (special ? rest | 0x7f800000U : bitsOf(floatFromBits(rest) * 0x1p112F)));
}

inline unsigned roundToF16(float x) {
  const unsigned sign = bitsOf(x) >> 16 & 0x8000U, rest = bitsOf(x) & 0x7fffffffU;
  if (x != x) return 0x7fffU;
  if (fabsf(x) >= 65520.0F) return sign | 0x7c00U;
  if (fabsf(x) < 0x1p-14F) return sign | static_cast<unsigned>(nearbyintf(fabsf(x) * 0x1p24F));
  return sign | (rest - (112U << 23) + 0xfffU + (rest >> 13 & 1U)) >> 13;
}

inline unsigned roundToBF16(float x) {
  return x != x ? 0x7fffU : (bitsOf(x) + 0x7fffU + (bitsOf(x) >> 16 & 1U)) >> 16;
}

inline unsigned roundToF16(float high, float low) {
  return roundToF16(high) << 16 | roundToF16(low);
}
inline unsigned roundToBF16(float high, float low) {
  return roundToBF16(high) << 16 | roundToBF16(low);
}

inline unsigned fmaF16(unsigned a, unsigned b, unsigned c) {
  return roundToF16(fmaf(widenF16(a >> 16), widenF16(b >> 16), widenF16(c >> 16)),
                    fmaf(widenF16(a), widenF16(b), widenF16(c)));
}
inline unsigned fmaBF16(unsigned a, unsigned b, unsigned c) {
  const auto high = [](unsigned pair) { return floatFromBits(pair & 0xffff0000U); };
  return roundToBF16(fmaf(high(a), high(b), high(c)),
                     fmaf(high(a << 16), high(b << 16), high(c << 16)));
}

inline float maximum(float a, float b) { return a != a || a > b ? a : b; }
inline float minimum(float a, float b) { return a != a || a < b ? a : b; }

inline float flushed(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }
inline float approximateExp2(float x) { return flushed(exp2f(x)); }
inline float approximateReciprocal(float x) { return flushed(1 / flushed(x)); }
inline float approximateQuotient(float a, float b) { return a / b; }

}  // namespace gk::hardware
