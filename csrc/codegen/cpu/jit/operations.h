#pragma once

#include "codegen/cpu/jit/registers.h"
#include "vector/program.h"

namespace gk::cpu::jit {

// Operations on single machine registers, alike for AVX2 and AVX-512. Each returns a fresh register
// and leaves its operands as they were. An operand called `source` may be in memory.
//
// A vector of a 64-bit type takes two registers, its *parts*. A mask always covers both.
class Operations {
 public:
  Operations(Assembler& assembler, Registers& registers) : a_(assembler), registers_(registers) {}

  Held copy(const Held& source);
  // From rax.
  Held broadcast(vec::Type type);
  Held constant(vec::Type type, uint64_t bits);
  // eax, eax + 1, ...
  Held countFromEax();

  Held unary(vec::Code code, vec::Type type, const Held& a);
  Held binary(vec::Code code, vec::Type type, const Held& a, const Held& source);
  // In place: result = result * a + source, or result += a * source.
  void multiplyAdd(vec::Type type, const Held& result, const Held& a, const Held& source);
  void addProduct(vec::Type type, const Held& result, const Held& a, const Held& source);
  // Exactly what `sum`, the f64 sum of `a` and `b`, rounded off.
  Held errorOfSum(const Held& sum, const Held& a, const Held& b);
  // Exchanges neighbouring runs of `bytes`.
  Held swapNeighbours(const Held& a, int bytes);
  // Each lane takes the one `bytes` before it, or else the first.
  Held earlierLanes(vec::Type type, const Held& a, int bytes);
  // In every lane.
  Held lastLane(vec::Type type, const Held& a);

  // For a 64-bit type, the mask of one part.
  Held compare(vec::Code code, vec::Type type, const Held& a, const Held& source);
  Held joinMasks(const Held& low, const Held& high);
  Held maskOfPart(const Held& mask, vec::Type type, int part);
  Held select(vec::Type type, const Held& partMask, const Held& source, const Held& no);
  // The lanes numbered below eax.
  Held lanesBelowEax();
  // One bit per lane, into edx.
  void maskBits(const Held& mask);
  // 0 or -1 in each lane.
  Held maskAsVector(const Held& mask);

  // Between types of one width, to one part of a wider type, and from both parts of a wider one.
  Held convert(vec::Type to, const Held& a);
  Held widen(vec::Type to, vec::Type from, const Held& a, int part);
  Held narrow(vec::Type to, vec::Type from, const Held& low, const Held& high);

  // `partMask` may be absent, and on AVX2 must be for narrow storage.
  Held load(vec::Storage storage, const Xbyak::RegExp& address, const Held& partMask = {});
  void store(vec::Storage storage, const Xbyak::RegExp& address, const Held& value,
             const Held& partMask = {});
  // Bypasses the caches if the address is aligned. Not for bytes. Uses rdx.
  void stream(vec::Storage storage, const Xbyak::RegExp& address, const Held& value);
  void storeFirstLane(vec::Type type, const Xbyak::RegExp& address, const Held& value);
  // base[offsets[lane]], with the i64 offsets in memory. Uses r13.
  Held gather(vec::Storage storage, const Xbyak::Reg64& base, const Xbyak::RegExp& offsets);
  Held loadUniform(vec::Storage storage, const Xbyak::RegExp& address);
  void loadScalar(const Xbyak::Reg64& result, vec::Storage storage, const Xbyak::RegExp& address);

 private:
  // An instruction's last operand.
  struct RegisterOrMemory {
    // NOLINTNEXTLINE(google-explicit-constructor)
    operator const Xbyak::Operand&() const {
      return inRegister ? static_cast<const Xbyak::Operand&>(vector) : address;
    }

    bool inRegister;
    Xbyak::Xmm vector;
    Xbyak::Address address;
  };

  Xbyak::Xmm v(const Held& held) const { return a_.vector(held.index()); }
  Xbyak::Xmm half(const Held& held) const { return a_.halfVector(held.index()); }
  static Xbyak::Opmask k(const Held& held) { return Xbyak::Opmask(held.index()); }
  RegisterOrMemory any(const Held& source) const {
    const bool inRegister = source.inRegister();
    return {inRegister, a_.vector(inRegister ? source.index() : 0),
            a_.ptr[a_.scratch + (inRegister ? 0 : source.offset())]};
  }
  Held freshMask() { return registers_.fresh(Registers::Bank::Mask); }

  Held combineMasks(vec::Code code, const Held& a, const Held& b);
  Held extreme(vec::Code code, vec::Type type, const Held& a, const Held& source);
  Held multiplyWideAvx2(const Held& a, const Held& source);
  Held scaleAvx2(vec::Type type, const Held& a, const Held& source);
  Held compareIntegersAvx2(vec::Code code, bool wide, const Held& a, const Held& source);
  Held permute(const Held& a, size_t tableOffset);
  // In the low half of the result.
  Held halfOf(const Held& a, int part);
  Held lowWords(const Held& a);
  Held lowDoubleWordsAvx2(const Held& low, const Held& high);

  Assembler& a_;
  Registers& registers_;
};

}  // namespace gk::cpu::jit
