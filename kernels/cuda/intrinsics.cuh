#pragma once

// All that kernels ask of the hardware. The tests' emulator replaces this file and no other.

#define GK_DEVICE __device__ __forceinline__
#define GK_UNROLL _Pragma("unroll")
#define GK_NO_UNROLL _Pragma("unroll 1")

// Unless told that one block a multiprocessor will do, ptxas may spill to make room for more.
#ifdef GK_REGISTERS_FIRST
#define GK_BOUNDS(threads) __launch_bounds__(threads, 1)
#else
#define GK_BOUNDS(threads) __launch_bounds__(threads)
#endif

// Declares a kernel. Its arguments stay in constant memory even when indexed at run time.
#define GK_KERNEL(name, threads, Arguments, arguments) \
  extern "C" __global__ void GK_BOUNDS(threads) name(const __grid_constant__ Arguments arguments)

extern __shared__ uint4 gkSharedMemory[];

namespace gk::hardware {

GK_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
GK_DEVICE int block() { return static_cast<int>(blockIdx.x); }
GK_DEVICE char* sharedMemory() { return reinterpret_cast<char*>(gkSharedMemory); }
GK_DEVICE void syncBlock() { __syncthreads(); }

// The `word` of thread `source` of this warp. The whole warp must call it.
GK_DEVICE unsigned shuffle(unsigned word, int source) {
  return __shfl_sync(0xffffffffU, word, source);
}

GK_DEVICE void failAssertion(const char* message) {
  __assertfail(message, "torch_gk", 0, "fused kernel", 1);
}

GK_DEVICE void atomicAdd(float* address, float value) { ::atomicAdd(address, value); }
GK_DEVICE void atomicAdd(double* address, double value) { ::atomicAdd(address, value); }
GK_DEVICE void atomicAdd(unsigned* address, unsigned value) { ::atomicAdd(address, value); }
GK_DEVICE void atomicAdd(unsigned long long* address, unsigned long long value) {
  ::atomicAdd(address, value);
}

// Stores `desired` if `expected` is there. Returns what was there.
template <typename Word>
GK_DEVICE Word compareAndSwap(Word* address, Word expected, Word desired) {
  return ::atomicCAS(address, expected, desired);
}

// Starts to bring the address into L2. It takes no register, and nothing waits for it.
GK_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}

GK_DEVICE unsigned multiplyHigh(unsigned a, unsigned b) { return __umulhi(a, b); }
GK_DEVICE unsigned long long multiplyHigh(unsigned long long a, unsigned long long b) {
  return __umul64hi(a, b);
}

template <typename Unit, bool kReadOnly>
GK_DEVICE Unit loadUnit(const void* address) {
  const Unit* unit = static_cast<const Unit*>(address);
  if constexpr (kReadOnly) return __ldg(unit);
  return *unit;
}

// One access of 1, 2, 4, 8 or 16 bytes, aligned to its size. Memory that the launch never writes
// may be read as `kReadOnly`, which lets the load overtake stores.
template <int kBytes, bool kReadOnly>
GK_DEVICE void load(const void* address, unsigned* words) {
  if constexpr (kBytes == 16) {
    const uint4 unit = loadUnit<uint4, kReadOnly>(address);
    words[0] = unit.x, words[1] = unit.y, words[2] = unit.z, words[3] = unit.w;
  } else if constexpr (kBytes == 8) {
    const uint2 unit = loadUnit<uint2, kReadOnly>(address);
    words[0] = unit.x, words[1] = unit.y;
  } else if constexpr (kBytes == 4) {
    words[0] = loadUnit<unsigned, kReadOnly>(address);
  } else if constexpr (kBytes == 2) {
    words[0] = loadUnit<unsigned short, kReadOnly>(address);
  } else {
    words[0] = loadUnit<unsigned char, kReadOnly>(address);
  }
}

template <int kBytes>
GK_DEVICE void store(void* address, const unsigned* words) {
  if constexpr (kBytes == 16) {
    *static_cast<uint4*>(address) = make_uint4(words[0], words[1], words[2], words[3]);
  } else if constexpr (kBytes == 8) {
    *static_cast<uint2*>(address) = make_uint2(words[0], words[1]);
  } else if constexpr (kBytes == 4) {
    *static_cast<unsigned*>(address) = words[0];
  } else if constexpr (kBytes == 2) {
    *static_cast<unsigned short*>(address) = static_cast<unsigned short>(words[0]);
  } else {
    *static_cast<unsigned char*>(address) = static_cast<unsigned char>(words[0]);
  }
}

GK_DEVICE unsigned bitsOf(float x) { return __float_as_uint(x); }
GK_DEVICE float floatFromBits(unsigned bits) { return __uint_as_float(bits); }
GK_DEVICE unsigned long long bitsOf(double x) { return __double_as_longlong(x); }
GK_DEVICE double doubleFromBits(unsigned long long bits) { return __longlong_as_double(bits); }

GK_DEVICE float widenF16(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// a * b + c in both halves of a word. Before sm_80, only a sum or a product alone is rounded once.
GK_DEVICE unsigned fmaBF16(unsigned a, unsigned b, unsigned c);
GK_DEVICE unsigned fmaF16(unsigned a, unsigned b, unsigned c) {
  unsigned pair;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  return pair;
}

// Each rounds two floats to nearest even, into the two halves of a word.
GK_DEVICE unsigned roundToF16(float high, float low);
GK_DEVICE unsigned roundToBF16(float high, float low);
// NaN if either operand is.
GK_DEVICE float maximum(float a, float b);
GK_DEVICE float minimum(float a, float b);

#if __CUDA_ARCH__ >= 800

GK_DEVICE unsigned fmaBF16(unsigned a, unsigned b, unsigned c) {
  unsigned x;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(x) : "r"(a), "r"(b), "r"(c));
  return x;
}

GK_DEVICE unsigned roundToF16(float high, float low) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

GK_DEVICE unsigned roundToBF16(float high, float low) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

GK_DEVICE float maximum(float a, float b) {
  float x;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b));
  return x;
}

GK_DEVICE float minimum(float a, float b) {
  float x;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(x) : "f"(a), "f"(b));
  return x;
}

#else

GK_DEVICE unsigned fmaBF16(unsigned a, unsigned b, unsigned c) {
  const auto high = [](unsigned pair) { return floatFromBits(pair & 0xffff0000U); };
  return roundToBF16(::fmaf(high(a), high(b), high(c)),
                     ::fmaf(high(a << 16), high(b << 16), high(c << 16)));
}

GK_DEVICE unsigned roundToF16(float high, float low) {
  unsigned pair;
  asm("{.reg .f16 l, h; cvt.rn.f16.f32 h, %1; cvt.rn.f16.f32 l, %2; mov.b32 %0, {l, h};}"
      : "=r"(pair)
      : "f"(high), "f"(low));
  return pair;
}

GK_DEVICE unsigned roundToBF16(float high, float low) {
  const auto round = [](float x) {
    return x != x ? 0x7fffU : (bitsOf(x) + 0x7fffU + (bitsOf(x) >> 16 & 1U)) >> 16;
  };
  return round(high) << 16 | round(low);
}

GK_DEVICE float maximum(float a, float b) { return a != a || a > b ? a : b; }
GK_DEVICE float minimum(float a, float b) { return a != a || a < b ? a : b; }

#endif

// Within 2 ulp. The first two treat subnormal operands and results as zero.
GK_DEVICE float approximateExp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

GK_DEVICE float approximateReciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

GK_DEVICE float approximateQuotient(float a, float b) {
  float y;
  asm("div.full.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
  return y;
}

}  // namespace gk::hardware
