#pragma once

#include <xbyak/xbyak.h>

#include "codegen/cpu/target.h"

namespace gk::cpu::jit {

// Vectors that generated code reads.
struct alignas(64) Tables {
  int32_t lanes[16];
  // Byte shuffles that move the low half or quarter of each i32 to the front of its 128 bits.
  int8_t lowWords[32];
  int8_t lowBytes[32];
  float one[8];
  double wideOne[4];
  // Permutations of i32s. A window is the lanes' numbers, after half a vector of the first one's.
  int32_t window[24], wideWindow[24];
  int32_t last[16], wideLast[16];
};

// Xbyak, with the conventions that all generated loops share. rax, rcx, rdx and r13 are free for
// any instruction to use.
class Assembler : public Xbyak::CodeGenerator {
 public:
  explicit Assembler(Isa isa)
      : CodeGenerator(kFirstCapacity, Xbyak::AutoGrow),
        avx512(isa == Isa::Avx512),
        vectorBytes(avx512 ? 64 : 32),
        lanes(vectorBytes / 4) {
    setDefaultJmpNEAR(true);
  }

  Xbyak::Xmm vector(int index) const {
    return avx512 ? Xbyak::Xmm(Xbyak::Zmm(index)) : Xbyak::Xmm(Xbyak::Ymm(index));
  }
  Xbyak::Xmm halfVector(int index) const {
    return avx512 ? Xbyak::Xmm(Xbyak::Ymm(index)) : Xbyak::Xmm(index);
  }

  // Uses rcx.
  Xbyak::Address table(size_t offset) {
    static constexpr Tables kTables{
        {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
        {0, 1, 4, 5, 8, 9, 12, 13, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 4, 5, 8, 9, 12, 13},
        {0, 4, 8, 12, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 8, 12},
        {1, 1, 1, 1, 1, 1, 1, 1},
        {1, 1, 1, 1},
        {0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
        {0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
        {15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15, 15},
        {14, 15, 14, 15, 14, 15, 14, 15, 14, 15, 14, 15, 14, 15, 14, 15}};
    mov(rcx, reinterpret_cast<uintptr_t>(&kTables) + offset);
    return ptr[rcx];
  }

  const bool avx512;
  const int vectorBytes;
  const int lanes;

  const Xbyak::Reg64 tile = rbx;
  const Xbyak::Reg64 scratch = rbp;
  const Xbyak::Reg64 column = r12;
  const Xbyak::Reg64 cursors = r14;

 private:
  static constexpr size_t kFirstCapacity = 16384;
};

}  // namespace gk::cpu::jit
