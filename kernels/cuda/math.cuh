#pragma once

#include "scalar.cuh"

// Math functions. They come from CUDA's own library, as eager's do.
namespace gk {

#define GK_UNARY(name, library)                         \
  GK_DEVICE F32 name(F32 x) { return ::library##f(x); } \
  GK_DEVICE F64 name(F64 x) { return ::library(x); }
#define GK_BINARY(name)                                        \
  GK_DEVICE F32 name(F32 a, F32 b) { return ::name##f(a, b); } \
  GK_DEVICE F64 name(F64 a, F64 b) { return ::name(a, b); }

GK_UNARY(abs, fabs)
GK_UNARY(round, nearbyint)
GK_UNARY(floor, floor)
GK_UNARY(ceil, ceil)
GK_UNARY(trunc, trunc)
GK_UNARY(sqrt, sqrt)
GK_UNARY(rsqrt, rsqrt)
GK_UNARY(exp, exp)
GK_UNARY(exp2, exp2)
GK_UNARY(expm1, expm1)
GK_UNARY(log, log)
GK_UNARY(log2, log2)
GK_UNARY(log10, log10)
GK_UNARY(log1p, log1p)
GK_UNARY(erf, erf)
GK_UNARY(erfc, erfc)
GK_UNARY(lgamma, lgamma)
GK_UNARY(sin, sin)
GK_UNARY(cos, cos)
GK_UNARY(tan, tan)
GK_UNARY(asin, asin)
GK_UNARY(acos, acos)
GK_UNARY(atan, atan)
GK_UNARY(sinh, sinh)
GK_UNARY(cosh, cosh)
GK_UNARY(tanh, tanh)
GK_UNARY(asinh, asinh)
GK_UNARY(acosh, acosh)
GK_UNARY(atanh, atanh)
GK_BINARY(copysign)
GK_BINARY(fmod)
GK_BINARY(pow)
GK_BINARY(atan2)
GK_BINARY(hypot)

#undef GK_UNARY
#undef GK_BINARY

GK_DEVICE F32 fma(F32 a, F32 b, F32 c) { return ::fmaf(a, b, c); }
GK_DEVICE F64 fma(F64 a, F64 b, F64 c) { return ::fma(a, b, c); }

template <typename T>
GK_DEVICE T sigmoid(T x) {
  return T(1) / (T(1) + exp(-x));
}

// SplitMix64 gives 64 bits, and so two draws: `odd` picks one.
GK_DEVICE F32 uniformOfPair(I64 seed, I64 pair, bool odd) {
  U64 z = wrapping(seed) + wrapping(pair) * 0x9e3779b97f4a7c15ULL;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
  z ^= z >> 31;
  return static_cast<F32>(static_cast<U32>(odd ? z : z >> 32) >> 8) * 0x1p-24F;
}

GK_DEVICE F32 uniform(I64 seed, I64 counter) {
  return uniformOfPair(seed, counter >> 1, (counter & 1) != 0);
}

// exp(-|gap|), and 1 for the gap between equal infinities.
GK_DEVICE F32 decay(F32 gap) { return exp(::fminf(-abs(gap), 0.0F)); }
GK_DEVICE F64 decay(F64 gap) { return exp(::fmin(-abs(gap), 0.0)); }

// An online softmax keeps the sum of exp(x - peak), for the peak so far. This adds an x that lies
// `gap` above that peak, given the gap's decay. Above it, x is the new peak.
template <typename T>
GK_DEVICE T addBelowPeak(T total, T gap, T decayed) {
  return gap > 0 ? fma(total, decayed, T(1)) : total + decayed;
}

// For values that are about to be rounded to half precision. With two bytes an element, the exact
// functions cost more than the memory traffic. These are good to one part in 100,000.
namespace coarse {

inline constexpr F32 kLog2E = 1.4426950408889634F;

GK_DEVICE F32 exp(F32 x) {
  // Squaring reaches the subnormal results that the hardware would flush.
  const F32 root = hardware::approximateExp2(x * (kLog2E / 2));
  return root * root;
}

GK_DEVICE F32 decay(F32 gap) {
  return hardware::approximateExp2(::fminf(abs(gap) * -kLog2E, 0.0F));
}

GK_DEVICE F32 sigmoid(F32 x) {
  return hardware::approximateReciprocal(1.0F + hardware::approximateExp2(x * -kLog2E));
}

GK_DEVICE F32 tanh(F32 x) {
  // The subtraction cancels near zero, where two terms of the series are enough.
  const F32 far = fma(
      -2.0F, hardware::approximateReciprocal(1.0F + hardware::approximateExp2(x * (2 * kLog2E))),
      1.0F);
  return abs(x) < 0.0625F ? x * fma(x * x, -1.0F / 3, 1.0F) : far;
}

// A minimax fit of log2(erfc(a)) / a. It keeps 1 + erf(x) as good as float32 allows, for GELU's
// tail.
GK_DEVICE F32 erf(F32 x) {
  const F32 a = minimum(abs(x), 4.0F);
  F32 slope = fma(0.000224639139F, a, -0.00404545852F);
  slope = fma(slope, a, 0.0314612557F);
  slope = fma(slope, a, -0.149971326F);
  slope = fma(slope, a, -0.91816812F);
  slope = fma(slope, a, -1.62791413F);
  const F32 far = copysign(1.0F - hardware::approximateExp2(slope * a), x);
  return a < 0.0625F ? x * fma(x * x, -0.376126389F, 1.12837917F) : far;
}

GK_DEVICE F32 div(F32 a, F32 b) { return hardware::approximateQuotient(a, b); }

}  // namespace coarse
}  // namespace gk
