// Body: streams, memory accesses, and calls of the VM's routines.
#include <algorithm>

#include "codegen/cpu/jit/body.h"
#include "codegen/cpu/loop.h"

namespace gk::cpu::jit {
namespace {

using vec::Code;
using vec::kNone;
using vec::Storage;
using vec::Type;
using Xbyak::Operand;
using Xbyak::Reg64;
using Xbyak::RegExp;

// An even number are caller-saved, so pushing those keeps the stack aligned.
constexpr std::array kCursorRegisters{Operand::R15, Operand::RSI, Operand::RDI, Operand::R8,
                                      Operand::R9,  Operand::R10, Operand::R11};
constexpr int kFirstCallerSaved = 1;
constexpr int kPageBytes = 4096;

}  // namespace

std::optional<Reg64> Body::registerOf(int stream) const {
  const auto position = std::ranges::find(plan_.streams, stream) - plan_.streams.begin();
  if (position >= std::ssize(kCursorRegisters)) return std::nullopt;
  return Reg64(kCursorRegisters[position]);
}

Xbyak::Address Body::cursorField(int stream, size_t offset) const {
  return a_.qword[a_.cursors + (stream * sizeof(vec::Cursor) + offset)];
}

Reg64 Body::cursor(int stream) {
  if (const auto held = registerOf(stream)) return *held;
  a_.mov(a_.rax, cursorField(stream, offsetof(vec::Cursor, at)));
  return a_.rax;
}

void Body::moveToRcx(const Held& uniform) {
  uniform.inRegister() ? a_.vmovq(a_.rcx, Xbyak::Xmm(uniform.index()))
                       : a_.mov(a_.rcx, a_.qword[a_.scratch + uniform.offset()]);
}

RegExp Body::address(const Site& site) {
  const vec::Instruction& instruction = site.instruction;
  const int width = byteWidth(instruction.storage);
  Reg64 base = cursor(instruction.stream);
  if (instruction.uniform || instruction.code == Code::Gather || instruction.code == Code::Scan)
    return base;
  if (instruction.code == Code::Load && instruction.operands[0] != kNone) {
    moveToRcx(locate(site, 0));
    a_.lea(a_.rax, a_.ptr[base + a_.rcx * width]);
    base = a_.rax;
  }
  return base + a_.column * width + site.copy * a_.lanes * width;
}

Held Body::activeLanes(const Site& site) {
  const int mask = site.instruction.mask;
  Held given = mask == kNone ? Held() : registers_.read(variable(mask, site.copy));
  if (!inTail_) return given;
  Held inRow = registers_.read(tailVariable());
  return given ? ops_.binary(Code::And, Type::Mask, given, inRow) : inRow;
}

// One vector's worth at most.
void Body::remainingColumns(const Reg64& result) {
  a_.mov(result, a_.qword[a_.tile + offsetof(vec::Tile, columns)]);
  a_.sub(result, a_.column);
  a_.mov(a_.ecx, a_.lanes);
  a_.cmp(result, a_.rcx);
  a_.cmova(result, a_.rcx);
}

void Body::load(const Site& site) {
  const vec::Instruction& instruction = site.instruction;
  if (instruction.uniform)
    return define(site, 0, ops_.loadUniform(instruction.storage, address(site)));
  const Held active = activeLanes(site);
  if (active && !a_.avx512 && byteWidth(instruction.storage) < 4)
    return loadLaneByLane(site, active);
  const RegExp at = address(site);
  for (int part = 0; part < partsOf(instruction); ++part) {
    define(site, part,
           ops_.load(instruction.storage, at + part * a_.vectorBytes,
                     ops_.maskOfPart(active, instruction.type, part)));
  }
}

void Body::store(const Site& site) {
  const vec::Instruction& instruction = site.instruction;
  if (inTail_ && !a_.avx512) return storeInPieces(site);
  const Held active = activeLanes(site);
  const RegExp at = address(site);
  for (int part = 0; part < partsOf(instruction); ++part) {
    const Held value = read(site, 0, part);
    if (instruction.streaming && !active && byteWidth(instruction.storage) > 1) {
      ops_.stream(instruction.storage, at + part * a_.vectorBytes, value);
      continue;
    }
    ops_.store(instruction.storage, at + part * a_.vectorBytes, value,
               ops_.maskOfPart(active, instruction.type, part));
  }
}

// AVX2's masked stores are slow on some processors, and know no narrow types.
void Body::storeInPieces(const Site& site) {
  const Storage storage = site.instruction.storage;
  for (int part = 0; part < partsOf(site.instruction); ++part)
    ops_.store(storage, exchange(kResult) + part * a_.vectorBytes, read(site, 0, part));
  const Held piece = registers_.fresh();
  a_.lea(a_.rdx, a_.ptr[address(site)]);
  remainingColumns(a_.rax);
  a_.xor_(a_.r13d, a_.r13d);
  for (int count = a_.lanes / 2; count > 0; count /= 2) {
    const int bytes = count * byteWidth(storage);
    const Xbyak::Address from = a_.ptr[exchange(kResult) + a_.r13], to = a_.ptr[a_.rdx + a_.r13];
    Xbyak::Label absent;
    a_.test(a_.al, count);
    a_.jz(absent, Assembler::T_SHORT);
    if (bytes >= 16) {
      const Xbyak::Xmm vector =
          bytes == 16 ? a_.halfVector(piece.index()) : a_.vector(piece.index());
      a_.vmovups(vector, from);
      a_.vmovups(to, vector);
    } else {
      a_.mov(a_.rcx.changeBit(8 * bytes), from);
      a_.mov(to, a_.rcx.changeBit(8 * bytes));
    }
    a_.add(a_.r13d, bytes);
    a_.L(absent);
  }
}

void Body::prefetch(const Site& site) {
  const int bytes = a_.lanes * byteWidth(site.instruction.storage);
  if (site.copy * bytes % kCacheLine != 0) return;
  const RegExp at = address(site);
  for (int offset = 0; offset < bytes; offset += kCacheLine) {
    site.instruction.forWriting ? a_.prefetchw(a_.ptr[at + offset])
                                : a_.prefetcht1(a_.ptr[at + offset]);
  }
}

void Body::accumulate(const Site& site) {
  const vec::Instruction& instruction = site.instruction;
  const Held active = instruction.padded ? Held() : activeLanes(site);
  for (int part = 0; part < partsOf(instruction); ++part) {
    const RegExp at = address(site) + part * a_.vectorBytes;
    const Held mask = ops_.maskOfPart(active, instruction.type, part);
    Held before = ops_.load(instruction.storage, at, mask);
    const Held total =
        ops_.binary(instruction.combiner, instruction.type, before, locate(site, 0, part));
    ops_.store(instruction.storage, at, total, mask);
    if (instruction.compensated) {
      const Held errors = ops_.errorOfSum(total, std::exchange(before, {}), read(site, 0, part));
      accumulateErrors(site, part, mask, errors);
    }
    define(site, part, total);
  }
}

void Body::accumulateErrors(const Site& site, int part, const Held& mask, const Held& errors) {
  vec::Instruction next = site.instruction;
  ++next.stream;
  const RegExp at = address({site.id, site.copy, next}) + part * a_.vectorBytes;
  ops_.store(next.storage, at,
             ops_.binary(Code::Add, Type::F64, ops_.load(next.storage, at, mask), errors), mask);
}

void Body::scan(const Site& site) {
  const Code combiner = site.instruction.combiner;
  a_.mov(a_.r13, cursor(site.instruction.stream));
  const bool picks = combiner == Code::Maximum || combiner == Code::Minimum;
  picks ? scanInSteps(site, a_.r13) : scanLaneByLane(site, a_.r13);
}

// An extreme may meet a lane twice, so each step doubles the lanes that have been seen.
void Body::scanInSteps(const Site& site, const Reg64& carry) {
  const Code combiner = site.instruction.combiner;
  const Type type = site.instruction.type;
  Held total = ops_.loadUniform(site.instruction.storage, carry);
  for (int part = 0; part < partsOf(site.instruction); ++part) {
    Held running = read(site, 0, part);
    for (int bytes = byteWidth(type); bytes < a_.vectorBytes; bytes *= 2)
      running = ops_.binary(combiner, type, ops_.earlierLanes(type, running, bytes), running);
    define(site, part, ops_.binary(combiner, type, total, running));
    total = ops_.binary(combiner, type, total, ops_.lastLane(type, running));
  }
  ops_.storeFirstLane(type, carry, total);
}

// Sums and products round in eager's order.
void Body::scanLaneByLane(const Site& site, const Reg64& carry) {
  const vec::Instruction& instruction = site.instruction;
  passInput(site, 0);
  {
    Held total = ops_.loadUniform(instruction.storage, carry);
    for (int lane = 0; lane < a_.lanes; ++lane) {
      const int offset = lane * byteWidth(instruction.type);
      total = ops_.binary(instruction.combiner, instruction.type, total,
                          ops_.loadUniform(instruction.storage, exchange(0) + offset));
      ops_.storeFirstLane(instruction.type, exchange(kResult) + offset, total);
    }
    ops_.storeFirstLane(instruction.type, carry, total);
  }
  takeResult(site);
}

// The gather instructions are no faster on most processors, and know no narrow types.
void Body::gather(const Site& site) {
  const vec::Instruction& instruction = site.instruction;
  if (const Held active = activeLanes(site); active || instruction.uniform)
    return loadLaneByLane(site, active);
  // Offsets that were loaded, and at most moved by one amount, are read again where they lie.
  int offsets = instruction.operands[0], shift = kNone;
  if (const vec::Instruction& sum = program_[offsets]; sum.code == Code::Add) {
    const int side = program_[sum.operands[0]].uniform ? 0 : 1;
    shift = sum.operands[side];
    offsets = sum.operands[1 - side];
  }
  const vec::Instruction& source = program_[offsets];
  const bool isInMemory = source.code == Code::Load && !source.uniform && source.mask == kNone &&
                          (shift == kNone || program_[shift].uniform);
  if (!isInMemory) passInput(site, 0);
  a_.lea(a_.rdx, a_.ptr[address(site)]);
  if (isInMemory && shift != kNone) {
    moveToRcx(registers_.locate(variable(shift, site.copy)));
    a_.lea(a_.rdx, a_.ptr[a_.rdx + a_.rcx * byteWidth(instruction.storage)]);
  }
  const RegExp at = isInMemory ? address({offsets, site.copy, source}) : exchange(0);
  for (int part = 0; part < partsOf(instruction); ++part)
    define(site, part, ops_.gather(instruction.storage, a_.rdx, at + part * a_.vectorBytes));
}

// For masked gathers, and for the masked narrow loads that AVX2 lacks.
void Body::loadLaneByLane(const Site& site, const Held& active) {
  const vec::Instruction& instruction = site.instruction;
  const bool gathers = instruction.code == Code::Gather;
  if (gathers) passInput(site, 0);
  if (active) {
    const Held zero = ops_.constant(Type::I32, 0);
    for (int part = 0; part < partsOf(instruction); ++part)
      ops_.store(Storage::Bits32, exchange(kResult) + part * a_.vectorBytes, zero);
    ops_.maskBits(active);
  }
  a_.lea(a_.rax, a_.ptr[address(site)]);
  if (gathers) {
    gatherLanes(site, active);
    return takeResult(site);
  }
  // An edge seldom falls inside a vector. No register may be allocated past the first branch.
  Xbyak::Label mixed;
  Xbyak::Label done;
  registers_.fresh();
  if (instruction.mask == kNone) {
    // Lanes past the row may hold anything, and reading them cannot fault inside one page.
    a_.mov(a_.ecx, a_.eax);
    a_.and_(a_.ecx, kPageBytes - 1);
    a_.cmp(a_.ecx, kPageBytes - a_.vectorBytes);
    a_.ja(mixed);
  } else {
    a_.cmp(a_.edx, (1 << a_.lanes) - 1);
    a_.jne(mixed);
  }
  const Held result = ops_.load(instruction.storage, a_.rax);
  a_.jmp(done);
  a_.L(mixed);
  gatherLanes(site, active);
  a_.vmovups(a_.vector(result.index()), a_.ptr[exchange(kResult)]);
  a_.L(done);
  define(site, 0, result);
}

// From the address in rax. edx holds the active lanes' bits.
void Body::gatherLanes(const Site& site, const Held& active) {
  const vec::Instruction& instruction = site.instruction;
  const int width = byteWidth(instruction.type);
  const auto copyLane = [&](const RegExp& offset, const RegExp& result) {
    instruction.code == Code::Gather ? a_.mov(a_.r13, a_.qword[offset]) : a_.mov(a_.r13, a_.rcx);
    ops_.loadScalar(a_.r13, instruction.storage, a_.rax + a_.r13 * byteWidth(instruction.storage));
    a_.mov(a_.ptr[result], a_.r13.changeBit(8 * width));
  };
  // Only a uniform gather comes here without a mask.
  if (!active) return copyLane(exchange(0), exchange(kResult));
  const int lanes = instruction.uniform ? 1 : a_.lanes;
  Xbyak::Label next;
  Xbyak::Label done;
  a_.and_(a_.edx, (1 << lanes) - 1);
  a_.jz(done);
  a_.L(next);
  a_.tzcnt(a_.ecx, a_.edx);
  copyLane(exchange(0) + a_.rcx * 8, exchange(kResult) + a_.rcx * width);
  a_.blsr(a_.edx, a_.edx);
  a_.jnz(next);
  a_.L(done);
}

void Body::callRoutine(const Site& site) {
  const vec::Instruction& instruction = site.instruction;
  const std::array inputs = instruction.inputs();
  for (int position = 0; position < std::ssize(inputs); ++position) {
    if (inputs[position] != kNone) passInput(site, position);
  }
  Xbyak::Label skipped;
  if (instruction.mask != kNone) {
    ops_.maskBits(activeLanes(site));
    a_.test(a_.edx, a_.edx);
    a_.jz(skipped);
  }
  passArguments(site);
  registers_.saveAll();
  for (int i = kFirstCallerSaved; i < std::ssize(kCursorRegisters); ++i)
    a_.push(Reg64(kCursorRegisters[i]));
  a_.lea(a_.rdi, a_.ptr[a_.scratch + arguments_]);
  a_.mov(a_.rax, reinterpret_cast<uintptr_t>(routines_.find(instruction)));
  a_.vzeroupper();
  a_.call(a_.rax);
  for (int i = std::ssize(kCursorRegisters) - 1; i >= kFirstCallerSaved; --i)
    a_.pop(Reg64(kCursorRegisters[i]));
  registers_.restoreAll();
  a_.L(skipped);
  if (instruction.hasResult()) takeResult(site);
}

void Body::passArguments(const Site& site) {
  const vec::Instruction& instruction = site.instruction;
  const auto pass = [&](size_t field) {
    a_.mov(a_.qword[a_.scratch + (arguments_ + field)], a_.rax);
  };
  const auto passAddress = [&](size_t field, bool present, const RegExp& at) {
    present ? a_.lea(a_.rax, a_.ptr[at]) : a_.xor_(a_.eax, a_.eax);
    pass(field);
  };
  passAddress(offsetof(Arguments, result), true, exchange(kResult));
  const std::array inputs = instruction.inputs();
  for (int position = 0; position < std::ssize(inputs); ++position) {
    passAddress(offsetof(Arguments, inputs) + position * sizeof(void*), inputs[position] != kNone,
                exchange(position));
  }
  if (instruction.stream != kNone) passAddress(offsetof(Arguments, memory), true, address(site));
  inTail_ ? remainingColumns(a_.rax) : a_.mov(a_.eax, instruction.uniform ? 1 : a_.lanes);
  pass(offsetof(Arguments, count));
  a_.mov(a_.rax, reinterpret_cast<uintptr_t>(&instruction.function));
  pass(offsetof(Arguments, function));
  a_.xor_(a_.eax, a_.eax);
  pass(offsetof(Arguments, repeated));
}

void Body::passInput(const Site& site, int position) {
  const int id = site.instruction.inputs()[position];
  const Type type = program_[id].type;
  for (int part = 0; part < (isWide(type) ? 2 : 1); ++part) {
    const Held value = registers_.read(variable(id, site.copy, part));
    ops_.store(Storage::Bits32, exchange(position) + part * a_.vectorBytes,
               type == Type::Mask ? ops_.maskAsVector(value) : value);
  }
}

void Body::takeResult(const Site& site) {
  const Storage storage = storageOf(site.instruction.type);
  if (site.instruction.uniform)
    return define(site, 0, ops_.loadUniform(storage, exchange(kResult)));
  for (int part = 0; part < partsOf(site.instruction); ++part) {
    define(site, part, ops_.load(storage, exchange(kResult) + part * a_.vectorBytes));
  }
}

}  // namespace gk::cpu::jit
