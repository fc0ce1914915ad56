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

RegExp Body::address(const Site& site) {
  const vec::Instruction& instruction = site.instruction;
  const int width = byteWidth(instruction.storage);
  Reg64 base = cursor(instruction.stream);
  if (instruction.uniform || instruction.code == Code::Gather || instruction.code == Code::Scan)
    return base;
  if (instruction.code == Code::Load && instruction.operands[0] != kNone) {
    const Held offset = locate(site, 0);
    offset.inRegister() ? a_.vmovq(a_.rcx, Xbyak::Xmm(offset.index()))
                        : a_.mov(a_.rcx, a_.qword[a_.scratch + offset.offset()]);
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
  if (inTail_ && !a_.avx512 && byteWidth(instruction.storage) < 4) return callRoutine(site);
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

void Body::prefetch(const Site& site) {
  const int bytes = a_.lanes * byteWidth(site.instruction.storage);
  if (site.copy * bytes % kCacheLine != 0) return;
  const RegExp at = address(site);
  for (int offset = 0; offset < bytes; offset += kCacheLine) a_.prefetcht1(a_.ptr[at + offset]);
}

void Body::accumulate(const Site& site) {
  const vec::Instruction& instruction = site.instruction;
  const Held active = activeLanes(site);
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

// For gathers, whose own instructions are no faster on most processors and know no narrow types,
// and for the masked narrow loads that AVX2 lacks.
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
  a_.cmp(a_.edx, (1 << a_.lanes) - 1);
  a_.jne(mixed);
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
  const int lanes = instruction.uniform ? 1 : a_.lanes;
  if (!active) {
    for (int lane = 0; lane < lanes; ++lane)
      copyLane(exchange(0) + 8 * lane, exchange(kResult) + width * lane);
    return;
  }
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
