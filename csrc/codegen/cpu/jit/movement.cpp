// Operations: conversions, permutations, loads and stores.
#include "codegen/cpu/jit/operations.h"

namespace gk::cpu::jit {

using vec::Storage;
using vec::Type;
using Xbyak::RegExp;
using Xbyak::Xmm;
using Xbyak::Ymm;
using Xbyak::Zmm;

Held Operations::convert(Type to, const Held& a) {
  Held result = registers_.fresh();
  switch (to) {
    case Type::F32:
      a_.vcvtdq2ps(v(result), v(a));
      break;
    case Type::F64:
      a_.vcvtqq2pd(v(result), v(a));
      break;
    case Type::I64:
      a_.vcvttpd2qq(v(result), v(a));
      break;
    default:
      a_.vcvttps2dq(v(result), v(a));
  }
  return result;
}

Held Operations::widen(Type to, Type from, const Held& a, int part) {
  const Held source = halfOf(a, part);
  Held result = part == 0 ? registers_.fresh() : source;
  if (to == Type::F64) {
    isFloat(from) ? a_.vcvtps2pd(v(result), half(source)) : a_.vcvtdq2pd(v(result), half(source));
  } else {
    isFloat(from) ? a_.vcvttps2qq(v(result), half(source)) : a_.vpmovsxdq(v(result), half(source));
  }
  return result;
}

Held Operations::narrow(Type to, Type from, const Held& low, const Held& high) {
  if (!a_.avx512 && from == Type::I64) return lowDoubleWordsAvx2(low, high);
  const auto narrowPart = [&](const Held& part) {
    Held result = registers_.fresh();
    if (from == Type::F64) {
      isFloat(to) ? a_.vcvtpd2ps(half(result), v(part)) : a_.vcvttpd2dq(half(result), v(part));
    } else {
      isFloat(to) ? a_.vcvtqq2ps(half(result), v(part)) : a_.vpmovqd(half(result), v(part));
    }
    return result;
  };
  Held result = narrowPart(low);
  const Held upper = narrowPart(high);
  const int index = result.index();
  a_.avx512 ? a_.vinsertf64x4(Zmm(index), Zmm(index), half(upper), 1)
            : a_.vinsertf128(Ymm(index), Ymm(index), half(upper), 1);
  return result;
}

Held Operations::halfOf(const Held& a, int part) {
  if (part == 0) return a;
  Held result = registers_.fresh();
  a_.avx512 ? a_.vextractf64x4(half(result), Zmm(a.index()), 1)
            : a_.vextractf128(half(result), Ymm(a.index()), 1);
  return result;
}

Held Operations::permute(const Held& a, size_t tableOffset) {
  Held result = registers_.fresh();
  a_.vmovups(v(result), a_.table(tableOffset));
  const int index = result.index();
  a_.avx512 ? a_.vpermps(Zmm(index), Zmm(index), v(a)) : a_.vpermps(Ymm(index), Ymm(index), v(a));
  return result;
}

Held Operations::earlierLanes(Type type, const Held& a, int bytes) {
  const size_t window = isWide(type) ? offsetof(Tables, wideWindow) : offsetof(Tables, window);
  return permute(a, window + sizeof(Tables::window) / 3 - bytes);
}

Held Operations::lastLane(Type type, const Held& a) {
  return permute(a, isWide(type) ? offsetof(Tables, wideLast) : offsetof(Tables, last));
}

Held Operations::lowWords(const Held& a) {
  Held result = registers_.fresh();
  if (a_.avx512) {
    a_.vpmovdw(half(result), v(a));
  } else {
    a_.vpshufb(v(result), v(a), a_.table(offsetof(Tables, lowWords)));
    a_.vpermq(Ymm(result.index()), v(result), 0b10'00);
  }
  return result;
}

Held Operations::lowDoubleWordsAvx2(const Held& low, const Held& high) {
  Held result = registers_.fresh();
  a_.vshufps(v(result), v(low), v(high), 0b10'00'10'00);
  a_.vpermq(Ymm(result.index()), v(result), 0b11'01'10'00);
  return result;
}

Held Operations::load(Storage storage, const RegExp& address, const Held& partMask) {
  Held result = registers_.fresh();
  const Xbyak::Address memory = a_.ptr[address];
  if (partMask && !a_.avx512) {
    a_.vmaskmovps(v(result), v(partMask), memory);
    return result;
  }
  const Xmm d = partMask ? v(result) | k(partMask) | a_.T_z : v(result);
  switch (storage) {
    case Storage::U8:
      a_.vpmovzxbd(d, memory);
      break;
    case Storage::I8:
      a_.vpmovsxbd(d, memory);
      break;
    case Storage::U16:
      a_.vpmovzxwd(d, memory);
      break;
    case Storage::I16:
      a_.vpmovsxwd(d, memory);
      break;
    case Storage::Bits32:
      a_.vmovups(d, memory);
      break;
    case Storage::Bits64:
      a_.vmovupd(d, memory);
      break;
  }
  return result;
}

void Operations::store(Storage storage, const RegExp& address, const Held& value,
                       const Held& partMask) {
  const int width = byteWidth(storage);
  const Xbyak::Address memory = a_.ptr[address];
  if (a_.avx512) {
    const Xmm source = partMask ? v(value) | k(partMask) : v(value);
    if (width < 4) return width == 1 ? a_.vpmovdb(memory, source) : a_.vpmovdw(memory, source);
    return width == 4 ? a_.vmovups(memory, source) : a_.vmovupd(memory, source);
  }
  if (width >= 4)
    return partMask ? a_.vmaskmovps(memory, v(partMask), v(value)) : a_.vmovups(memory, v(value));
  if (width == 2) return a_.vmovups(memory, half(lowWords(value)));
  const Held bytes = registers_.fresh();
  a_.vpshufb(v(bytes), v(value), a_.table(offsetof(Tables, lowBytes)));
  a_.vpunpckldq(half(bytes), half(bytes), half(halfOf(bytes, 1)));
  a_.vmovq(memory, half(bytes));
}

void Operations::stream(Storage storage, const RegExp& address, const Held& value) {
  const bool words = byteWidth(storage) == 2;
  const Held packed = words ? lowWords(value) : value;
  const Xmm source = words ? half(packed) : v(packed);
  Xbyak::Label aligned;
  Xbyak::Label done;
  a_.lea(a_.rdx, a_.ptr[address]);
  a_.test(a_.dl, source.getBit() / 8 - 1);
  a_.jz(aligned, Assembler::T_SHORT);
  a_.vmovups(a_.ptr[a_.rdx], source);
  a_.jmp(done, Assembler::T_SHORT);
  a_.L(aligned);
  a_.vmovntps(a_.ptr[a_.rdx], source);
  a_.L(done);
}

void Operations::storeFirstLane(Type type, const RegExp& address, const Held& value) {
  const Xmm first(value.index());
  isWide(type) ? a_.vmovsd(a_.ptr[address], first) : a_.vmovss(a_.ptr[address], first);
}

Held Operations::gather(Storage storage, const Xbyak::Reg64& base, const RegExp& offsets) {
  const int width = byteWidth(storage), perQuarter = width == 8 ? 2 : 4;
  Held result = registers_.fresh();
  const Held piece = registers_.fresh();
  for (int quarter = 0; quarter < a_.vectorBytes / 16; ++quarter) {
    const Xmm into(quarter == 0 ? result.index() : piece.index());
    for (int lane = 0; lane < perQuarter; ++lane) {
      a_.mov(a_.r13, a_.qword[offsets + 8 * (quarter * perQuarter + lane)]);
      const RegExp element = base + a_.r13 * width;
      if (width == 8) {
        lane == 0 ? a_.vmovsd(into, a_.ptr[element]) : a_.vmovhps(into, into, a_.ptr[element]);
      } else if (width == 4) {
        lane == 0 ? a_.vmovss(into, a_.ptr[element])
                  : a_.vinsertps(into, into, a_.ptr[element], lane << 4);
      } else {
        loadScalar(a_.r13, storage, element);
        lane == 0 ? a_.vmovd(into, a_.r13d) : a_.vpinsrd(into, into, a_.r13d, lane);
      }
    }
    if (quarter == 0) continue;
    const int index = result.index();
    a_.avx512 ? a_.vinsertf32x4(Zmm(index), Zmm(index), into, quarter)
              : a_.vinsertf128(Ymm(index), Ymm(index), into, 1);
  }
  return result;
}

Held Operations::loadUniform(Storage storage, const RegExp& address) {
  if (byteWidth(storage) < 4) {
    loadScalar(a_.rax, storage, address);
    return broadcast(Type::I32);
  }
  Held result = registers_.fresh();
  storage == Storage::Bits32 ? a_.vpbroadcastd(v(result), a_.ptr[address])
                             : a_.vpbroadcastq(v(result), a_.ptr[address]);
  return result;
}

void Operations::loadScalar(const Xbyak::Reg64& result, Storage storage, const RegExp& address) {
  switch (storage) {
    case Storage::U8:
      return a_.movzx(result.cvt32(), a_.byte[address]);
    case Storage::I8:
      return a_.movsx(result.cvt32(), a_.byte[address]);
    case Storage::U16:
      return a_.movzx(result.cvt32(), a_.word[address]);
    case Storage::I16:
      return a_.movsx(result.cvt32(), a_.word[address]);
    case Storage::Bits32:
      return a_.mov(result.cvt32(), a_.dword[address]);
    case Storage::Bits64:
      return a_.mov(result, a_.qword[address]);
  }
}

}  // namespace gk::cpu::jit
