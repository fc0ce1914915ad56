#pragma once

#include <optional>

#include "codegen/cpu/jit/loop_plan.h"
#include "codegen/cpu/jit/operations.h"
#include "kernels/cpu/routines.h"

namespace gk::cpu::jit {

// Emits the stretches of straight-line code that a loop is made of.
class Body {
 public:
  Body(Assembler& assembler, const vec::Program& program, const Routines& routines);

  int unroll() const { return plan_.unroll; }
  int scratchBytes() const { return registers_.scratchBytes(); }

  // Once, before the first row.
  void enter();
  void startRow();
  // Whole vectors from the current column on: one, or unroll().
  void columns(int vectors);
  // One vector, cut short at the row's end.
  void tail();
  void finishRow();

 private:
  using Variable = Registers::Variable;

  // One of an instruction's unrolled copies.
  struct Site {
    int id;
    int copy;
    const vec::Instruction& instruction;
  };

  // body.cpp
  Variable variable(int id, int copy, int part = 0) const;
  Variable tailVariable() const { return variable(static_cast<int>(program_.size()), 0); }
  Variable input(const Site& site, int position, int part = 0) const {
    return variable(site.instruction.operands[position], site.copy, part);
  }
  Held read(const Site& site, int position, int part = 0) {
    return registers_.read(input(site, position, part));
  }
  Held locate(const Site& site, int position, int part = 0) {
    return registers_.locate(input(site, position, part));
  }
  void define(const Site& site, int part, const Held& value);
  void drop(int id, int copy);
  void emit(int id, int copy);
  void emitOperation(const Site& site);
  Held compute(const Site& site, int part);
  Held compare(const Site& site, int part);
  Held convert(const Site& site, int part);
  Held fusedMultiplyAdd(const Site& site, int part);
  void require(const Site& site);
  void fold(int id, int vectors);
  Held foldLanes(int id, int copy);
  void finishReduce(int id);

  // body_memory.cpp
  std::optional<Xbyak::Reg64> registerOf(int stream) const;
  Xbyak::Address cursorField(int stream, size_t offset) const;
  void moveToRcx(const Held& uniform);
  // These may use rax and rcx.
  Xbyak::Reg64 cursor(int stream);
  Xbyak::RegExp address(const Site& site);
  // The lanes that may touch memory; absent if all may.
  Held activeLanes(const Site& site);
  void remainingColumns(const Xbyak::Reg64& result);
  void load(const Site& site);
  void store(const Site& site);
  void storeInPieces(const Site& site);
  void prefetch(const Site& site);
  void accumulate(const Site& site);
  void accumulateErrors(const Site& site, int part, const Held& mask, const Held& errors);
  void scan(const Site& site);
  void scanInSteps(const Site& site, const Xbyak::Reg64& carry);
  void scanLaneByLane(const Site& site, const Xbyak::Reg64& carry);
  void gather(const Site& site);
  void loadLaneByLane(const Site& site, const Held& active);
  void gatherLanes(const Site& site, const Held& active);
  void callRoutine(const Site& site);
  void passArguments(const Site& site);
  void passInput(const Site& site, int position);
  void takeResult(const Site& site);
  // Scratch memory for values that scalar code reads or writes: the inputs, then the result.
  Xbyak::RegExp exchange(int position) const {
    return a_.scratch + (exchange_ + 2 * position * a_.vectorBytes);
  }

  static constexpr int kResult = 4;
  // A Reduce has no unrolled copies, so this one holds its rounding errors.
  static constexpr int kErrorsCopy = 1;

  Assembler& a_;
  const vec::Program& program_;
  const Routines& routines_;
  LoopPlan plan_;
  Registers registers_;
  Operations ops_;
  int exchange_;
  int arguments_;
  bool inTail_ = false;
};

}  // namespace gk::cpu::jit
