#include "codegen/cpu/jit/jit.h"

#include "codegen/cpu/jit/body.h"
#include "codegen/cpu/jit/legalize.h"

namespace gk::cpu::jit {
namespace {

class MachineLoop final : public Loop {
 public:
  MachineLoop(std::shared_ptr<const Assembler> code, size_t entry, int64_t scratchBytes,
              vec::Program program)
      : code_(std::move(code)),
        program_(std::move(program)),
        entry_(entry),
        scratchBytes_(scratchBytes) {}

  void run(vec::Tile& tile, std::byte* scratch) const override {
    using Function = void (*)(vec::Tile*, std::byte*);
    reinterpret_cast<Function>(code_->getCode<uintptr_t>() + entry_)(&tile, scratch);
  }
  int64_t scratchBytes() const override { return scratchBytes_; }

 private:
  std::shared_ptr<const Assembler> code_;
  // The code points at its scalar functions.
  vec::Program program_;
  size_t entry_;
  int64_t scratchBytes_;
};

// Repeats `turn` while `needed` columns remain, moving on by `step`.
template <typename Turn>
void emitColumnLoop(Assembler& a, int needed, int step, Turn turn) {
  const auto compare = [&] {
    a.lea(a.rax, a.ptr[a.column + needed]);
    a.cmp(a.rax, a.qword[a.tile + offsetof(vec::Tile, columns)]);
  };
  Xbyak::Label again;
  Xbyak::Label done;
  compare();
  a.jg(done);
  a.L(again);
  turn();
  a.add(a.column, step);
  compare();
  a.jle(again);
  a.L(done);
}

// A System V function of a Tile and scratch memory.
void emitFunction(Assembler& a, Body& body) {
  const std::array saved{a.rbx, a.rbp, a.r12, a.r13, a.r14, a.r15};
  for (const Xbyak::Reg64& kept : saved) a.push(kept);
  a.mov(a.tile, a.rdi);
  a.mov(a.scratch, a.rsi);
  a.mov(a.cursors, a.qword[a.tile + offsetof(vec::Tile, cursors)]);
  // The rows left. It also aligns the stack for calls.
  a.push(a.qword[a.tile + offsetof(vec::Tile, rows)]);
  body.enter();

  Xbyak::Label row;
  a.L(row);
  body.startRow();
  a.xor_(a.column, a.column);
  const int group = body.unroll() * a.lanes;
  emitColumnLoop(a, group, group, [&] { body.columns(body.unroll()); });
  // Only with AVX-512 is a masked vector as quick as a whole one.
  if (!a.avx512 && body.unroll() > 1) emitColumnLoop(a, a.lanes, a.lanes, [&] { body.columns(1); });
  emitColumnLoop(a, 1, a.lanes, [&] { body.tail(); });
  body.finishRow();
  a.dec(a.qword[a.rsp]);
  a.jnz(row);

  a.pop(a.rax);
  for (auto kept = saved.rbegin(); kept != saved.rend(); ++kept) a.pop(*kept);
  a.vzeroupper();
  a.ret();
}

}  // namespace

std::vector<std::unique_ptr<Loop>> compile(std::span<const vec::Program* const> programs, Isa isa) {
  const auto assembler = std::make_shared<Assembler>(isa);
  std::vector<std::unique_ptr<Loop>> loops;
  for (const vec::Program* given : programs) {
    vec::Program program = isa == Isa::Avx512 ? *given : legalizeForAvx2(*given);
    const size_t entry = assembler->getSize();
    Body body(*assembler, program, routinesFor(isa));
    emitFunction(*assembler, body);
    loops.push_back(
        std::make_unique<MachineLoop>(assembler, entry, body.scratchBytes(), std::move(program)));
  }
  assembler->readyRE();
  return loops;
}

}  // namespace gk::cpu::jit
