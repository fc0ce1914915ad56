// Operations: constants, arithmetic and masks.
#include "codegen/cpu/jit/operations.h"
#include "support/error.h"

namespace gk::cpu::jit {
namespace {

using vec::Code;
using vec::Type;
using Xbyak::Xmm;
using Xbyak::Ymm;

// A rounding instruction's immediate, with the inexact exception suppressed.
uint8_t roundingOf(Code code) {
  constexpr uint8_t kQuiet = 8;
  if (code == Code::Round) return kQuiet;
  return kQuiet | (code == Code::Floor ? 1 : (code == Code::Ceil ? 2 : 3));
}

// A comparison's immediate, for floats and for AVX-512's integers.
uint8_t predicateOf(Code code) {
  if (code == Code::Eq) return 0;
  return code == Code::Lt ? 1 : (code == Code::Le ? 2 : 4);
}

}  // namespace

// Mnemonics are overloaded members, so only a macro can choose between them.
#define GK_BY_WIDTH(narrow, wide, ...) \
  (isWide(type) ? a_.wide(__VA_ARGS__) : a_.narrow(__VA_ARGS__))
#define GK_BY_TYPE(i32, i64, f32, f64, ...) \
  (isFloat(type) ? GK_BY_WIDTH(f32, f64, __VA_ARGS__) : GK_BY_WIDTH(i32, i64, __VA_ARGS__))

Held Operations::copy(const Held& source) {
  Held result = registers_.fresh();
  a_.vmovaps(v(result), any(source));
  return result;
}

Held Operations::broadcast(Type type) {
  Held result = registers_.fresh();
  if (a_.avx512) {
    isWide(type) ? a_.vpbroadcastq(v(result), a_.rax) : a_.vpbroadcastd(v(result), a_.eax);
  } else {
    a_.vmovq(Xmm(result.index()), a_.rax);
    GK_BY_WIDTH(vpbroadcastd, vpbroadcastq, v(result), Xmm(result.index()));
  }
  return result;
}

Held Operations::constant(Type type, uint64_t bits) {
  a_.mov(a_.rax, bits);
  if (type != Type::Mask || !a_.avx512) return broadcast(type);
  Held result = freshMask();
  a_.kmovw(k(result), a_.eax);
  return result;
}

Held Operations::countFromEax() {
  Held result = broadcast(Type::I32);
  a_.vpaddd(v(result), v(result), a_.table(offsetof(Tables, lanes)));
  return result;
}

Held Operations::unary(Code code, Type type, const Held& a) {
  Held result = code == Code::FromHalf ? lowWords(a) : registers_.fresh();
  if (code == Code::FromHalf) {
    a_.vcvtph2ps(v(result), half(result));
  } else if (code == Code::ToHalf) {
    a_.vcvtps2ph(half(result), v(a), roundingOf(Code::Round));
    a_.vpmovzxwd(v(result), half(result));
  } else if (code == Code::Sqrt) {
    GK_BY_WIDTH(vsqrtps, vsqrtpd, v(result), v(a));
  } else if (a_.avx512) {
    GK_BY_WIDTH(vrndscaleps, vrndscalepd, v(result), v(a), roundingOf(code));
  } else {
    GK_BY_WIDTH(vroundps, vroundpd, v(result), v(a), roundingOf(code));
  }
  return result;
}

Held Operations::binary(Code code, Type type, const Held& a, const Held& source) {
  if (type == Type::Mask && a_.avx512) return combineMasks(code, a, source);
  if (code == Code::Maximum || code == Code::Minimum) return extreme(code, type, a, source);
  if (!a_.avx512 && code == Code::Scale) return scaleAvx2(type, a, source);
  if (!a_.avx512 && code == Code::Mul && type == Type::I64) return multiplyWideAvx2(a, source);
  Held result = registers_.fresh();
  const Xmm d = v(result);
  const Xmm x = v(a);
  const RegisterOrMemory y = any(source);
  switch (code) {
    case Code::Add:
      GK_BY_TYPE(vpaddd, vpaddq, vaddps, vaddpd, d, x, y);
      break;
    case Code::Sub:
      GK_BY_TYPE(vpsubd, vpsubq, vsubps, vsubpd, d, x, y);
      break;
    case Code::Mul:
      GK_BY_TYPE(vpmulld, vpmullq, vmulps, vmulpd, d, x, y);
      break;
    case Code::Div:
      GK_BY_WIDTH(vdivps, vdivpd, d, x, y);
      break;
    case Code::Scale:
      GK_BY_WIDTH(vscalefps, vscalefpd, d, x, y);
      break;
    case Code::Larger:
      GK_BY_TYPE(vpmaxsd, vpmaxsq, vmaxps, vmaxpd, d, x, y);
      break;
    case Code::Smaller:
      GK_BY_TYPE(vpminsd, vpminsq, vminps, vminpd, d, x, y);
      break;
    case Code::And:
      a_.vandps(d, x, y);
      break;
    case Code::Or:
      a_.vorps(d, x, y);
      break;
    case Code::Xor:
      a_.vxorps(d, x, y);
      break;
    case Code::ShiftLeft:
      GK_BY_WIDTH(vpsllvd, vpsllvq, d, x, y);
      break;
    case Code::ShiftRight:
      GK_BY_WIDTH(vpsravd, vpsravq, d, x, y);
      break;
    case Code::ShiftRightLogical:
      GK_BY_WIDTH(vpsrlvd, vpsrlvq, d, x, y);
      break;
    default:
      throw InternalError("the JIT lacks vector instruction ", static_cast<int>(code));
  }
  return result;
}

void Operations::multiplyAdd(Type type, const Held& result, const Held& a, const Held& source) {
  GK_BY_WIDTH(vfmadd213ps, vfmadd213pd, v(result), v(a), any(source));
}

void Operations::addProduct(Type type, const Held& result, const Held& a, const Held& source) {
  GK_BY_WIDTH(vfmadd231ps, vfmadd231pd, v(result), v(a), any(source));
}

// Knuth's two-sum.
Held Operations::errorOfSum(const Held& sum, const Held& a, const Held& b) {
  Held result = registers_.fresh();
  const Held added = registers_.fresh();
  a_.vsubpd(v(added), v(sum), v(a));
  a_.vsubpd(v(result), v(sum), v(added));
  a_.vsubpd(v(result), v(a), v(result));
  a_.vsubpd(v(added), v(b), v(added));
  a_.vaddpd(v(result), v(result), v(added));
  return result;
}

Held Operations::swapNeighbours(const Held& a, int bytes) {
  constexpr uint8_t kSwapPairs = 0x4e;
  constexpr uint8_t kSwapSingles = 0xb1;
  Held result = registers_.fresh();
  if (bytes < 16) {
    a_.vpermilps(v(result), v(a), bytes == 8 ? kSwapPairs : kSwapSingles);
  } else if (a_.avx512) {
    const Xbyak::Zmm whole(a.index());
    a_.vshuff64x2(Xbyak::Zmm(result.index()), whole, whole,
                  bytes == 32 ? kSwapPairs : kSwapSingles);
  } else {
    a_.vperm2f128(Ymm(result.index()), Ymm(a.index()), v(a), 1);
  }
  return result;
}

Held Operations::extreme(Code code, Type type, const Held& a, const Held& source) {
  if (type == Type::I64 && !a_.avx512) {
    const Held below = compare(Code::Lt, type, a, source);
    return code == Code::Maximum ? select(type, below, source, a)
                                 : select(type, below, a, copy(source));
  }
  Held result = binary(code == Code::Maximum ? Code::Larger : Code::Smaller, type, a, source);
  return isFloat(type) ? select(type, compare(Code::Ne, type, a, a), a, result) : result;
}

// From the three products of halves that reach the low 64 bits.
Held Operations::multiplyWideAvx2(const Held& a, const Held& source) {
  Held result = registers_.fresh();
  const Held cross = copy(source);
  a_.vpsrlq(v(cross), v(cross), 32);
  a_.vpmuludq(v(cross), v(cross), v(a));
  a_.vpsrlq(v(result), v(a), 32);
  a_.vpmuludq(v(result), v(result), any(source));
  a_.vpaddq(v(cross), v(cross), v(result));
  a_.vpsllq(v(cross), v(cross), 32);
  a_.vpmuludq(v(result), v(a), any(source));
  a_.vpaddq(v(result), v(result), v(cross));
  return result;
}

// Half of the exponent is added to a's own, which is exact. The rest becomes a factor.
Held Operations::scaleAvx2(Type type, const Held& a, const Held& source) {
  Held result = registers_.fresh();
  const Held rest = isWide(type) ? copy(source) : registers_.fresh();
  isWide(type) ? a_.vcvtpd2dq(half(rest), v(rest)) : a_.vcvtps2dq(v(rest), any(source));
  a_.vpsrad(v(result), v(rest), 1);
  a_.vpsubd(v(rest), v(rest), v(result));
  for (const Held& exponent : {result, rest}) {
    if (isWide(type)) a_.vpmovsxdq(v(exponent), half(exponent));
    GK_BY_WIDTH(vpslld, vpsllq, v(exponent), v(exponent), isWide(type) ? 52 : 23);
  }
  GK_BY_WIDTH(vpaddd, vpaddq, v(result), v(result), v(a));
  const Xbyak::Address one =
      a_.table(isWide(type) ? offsetof(Tables, wideOne) : offsetof(Tables, one));
  GK_BY_WIDTH(vpaddd, vpaddq, v(rest), v(rest), one);
  GK_BY_WIDTH(vmulps, vmulpd, v(result), v(result), v(rest));
  return result;
}

Held Operations::compare(Code code, Type type, const Held& a, const Held& source) {
  if (!a_.avx512 && !isFloat(type)) return compareIntegersAvx2(code, isWide(type), a, source);
  Held result = freshMask();
  if (a_.avx512) {
    GK_BY_TYPE(vpcmpd, vpcmpq, vcmpps, vcmppd, k(result), v(a), any(source), predicateOf(code));
  } else {
    GK_BY_WIDTH(vcmpps, vcmppd, v(result), v(a), any(source), predicateOf(code));
  }
  return result;
}

Held Operations::compareIntegersAvx2(Code code, bool wide, const Held& a, const Held& source) {
  const Type type = wide ? Type::I64 : Type::I32;
  Held result = code == Code::Lt ? copy(source) : registers_.fresh();
  if (code == Code::Lt) {
    GK_BY_WIDTH(vpcmpgtd, vpcmpgtq, v(result), v(result), v(a));
  } else if (code == Code::Le) {
    GK_BY_WIDTH(vpcmpgtd, vpcmpgtq, v(result), v(a), any(source));
  } else {
    GK_BY_WIDTH(vpcmpeqd, vpcmpeqq, v(result), v(a), any(source));
  }
  if (code == Code::Le || code == Code::Ne) {
    const Held ones = registers_.fresh();
    a_.vpcmpeqd(v(ones), v(ones), v(ones));
    a_.vpxor(v(result), v(result), v(ones));
  }
  return result;
}

Held Operations::combineMasks(Code code, const Held& a, const Held& b) {
  Held result = freshMask();
  if (code == Code::And) a_.kandw(k(result), k(a), k(b));
  if (code == Code::Or) a_.korw(k(result), k(a), k(b));
  if (code == Code::Xor) a_.kxorw(k(result), k(a), k(b));
  return result;
}

Held Operations::joinMasks(const Held& low, const Held& high) {
  if (!a_.avx512) return lowDoubleWordsAvx2(low, high);
  Held result = freshMask();
  a_.kunpckbw(k(result), k(high), k(low));
  return result;
}

Held Operations::maskOfPart(const Held& mask, Type type, int part) {
  if (!mask || !isWide(type)) return mask;
  if (!a_.avx512) return widen(Type::I64, Type::I32, mask, part);
  if (part == 0) return mask;
  Held result = freshMask();
  a_.kshiftrw(k(result), k(mask), 8);
  return result;
}

Held Operations::select(Type type, const Held& partMask, const Held& source, const Held& no) {
  Held result = registers_.fresh();
  if (a_.avx512) {
    GK_BY_WIDTH(vblendmps, vblendmpd, v(result) | k(partMask), v(no), any(source));
  } else {
    a_.vblendvps(v(result), v(no), any(source), v(partMask));
  }
  return result;
}

Held Operations::lanesBelowEax() {
  if (!a_.avx512) {
    Held result = broadcast(Type::I32);
    a_.vpcmpgtd(v(result), v(result), a_.table(offsetof(Tables, lanes)));
    return result;
  }
  Held result = freshMask();
  a_.mov(a_.ecx, -1);
  a_.bzhi(a_.ecx, a_.ecx, a_.eax);
  a_.kmovw(k(result), a_.ecx);
  return result;
}

void Operations::maskBits(const Held& mask) {
  a_.avx512 ? a_.kmovw(a_.edx, k(mask)) : a_.vmovmskps(a_.edx, v(mask));
}

Held Operations::maskAsVector(const Held& mask) {
  if (!a_.avx512) return mask;
  Held result = registers_.fresh();
  a_.vpmovm2d(v(result), k(mask));
  return result;
}

}  // namespace gk::cpu::jit
