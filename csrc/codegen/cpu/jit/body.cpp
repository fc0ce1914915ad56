// Body: the order of instructions, values and reductions.
#include "codegen/cpu/jit/body.h"

namespace gk::cpu::jit {

using vec::Code;
using vec::kFoldVectors;
using vec::kNone;
using vec::Type;

Body::Body(Assembler& assembler, const vec::Program& program, const Routines& routines)
    : a_(assembler),
      program_(program),
      routines_(routines),
      plan_(program, assembler.avx512),
      registers_(assembler, tailVariable() + 1),
      ops_(assembler, registers_) {
  for (const auto [id, inRegister] : plan_.residents) {
    for (int part = 0; part < partsOf(program[id]); ++part) {
      inRegister ? registers_.pin(variable(id, 0, part)) : registers_.settle(variable(id, 0, part));
      if (program[id].compensated) registers_.settle(variable(id, kErrorsCopy, part));
    }
  }
  exchange_ = registers_.reserve(2 * (kResult + 1));
  arguments_ = registers_.reserve(static_cast<int>(sizeof(Arguments)) / a_.vectorBytes + 1);
}

void Body::enter() {
  for (const int stream : plan_.streams) {
    if (const auto held = registerOf(stream))
      a_.mov(*held, cursorField(stream, offsetof(vec::Cursor, at)));
  }
  for (int id = 0; id < std::ssize(program_); ++id) {
    if (program_[id].code == Code::Constant) emit(id, 0);
  }
}

void Body::startRow() {
  for (int id = 0; id < std::ssize(program_); ++id) {
    const vec::Instruction& instruction = program_[id];
    if (instruction.uniform && instruction.code != Code::Constant) emit(id, 0);
    if (instruction.code != Code::Reduce) continue;
    const Held identity =
        ops_.constant(instruction.type, identityBits(instruction.combiner, instruction.type));
    for (int part = 0; part < partsOf(instruction); ++part) {
      define({id, 0, instruction}, part, identity);
      if (instruction.compensated) define({id, kErrorsCopy, instruction}, part, identity);
    }
  }
  registers_.dropAll();
}

void Body::columns(int vectors) {
  const int interleave = std::min(vectors, plan_.interleave);
  for (int first = 0; first < vectors; first += interleave) {
    for (int id = 0; id < std::ssize(program_); ++id) {
      if (program_[id].uniform || program_[id].code == Code::Reduce) continue;
      for (int copy = first; copy < first + interleave; ++copy) emit(id, copy);
    }
  }
  for (int id = 0; id < std::ssize(program_); ++id) {
    if (program_[id].code == Code::Reduce) fold(id, vectors);
  }
  registers_.dropAll();
}

void Body::tail() {
  inTail_ = true;
  remainingColumns(a_.rax);
  registers_.write(tailVariable(), ops_.lanesBelowEax(), 0);
  columns(1);
  inTail_ = false;
}

void Body::finishRow() {
  for (int id = 0; id < std::ssize(program_); ++id) {
    if (program_[id].code == Code::Reduce) finishReduce(id);
  }
  registers_.dropAll();
  for (const int stream : plan_.streams) {
    const Xbyak::Address step = cursorField(stream, offsetof(vec::Cursor, rowStep));
    if (const auto held = registerOf(stream)) {
      a_.add(*held, step);
    } else {
      a_.mov(a_.rax, step);
      a_.add(cursorField(stream, offsetof(vec::Cursor, at)), a_.rax);
    }
  }
}

// All copies and parts of a uniform value are one variable.
Body::Variable Body::variable(int id, int copy, int part) const {
  const bool uniform = id < std::ssize(program_) && program_[id].uniform;
  return 2 * kFoldVectors * id + (uniform ? 0 : 2 * copy + part);
}

void Body::define(const Site& site, int part, const Held& value) {
  registers_.write(variable(site.id, site.copy, part), value, plan_.lastUse[site.id]);
}

void Body::drop(int id, int copy) {
  // A resident's copy in a register may serve the next unrolled vector, and is cheap to evict.
  if (registers_.hasHome(variable(id, copy))) return;
  for (int part = 0; part < partsOf(program_[id]); ++part)
    registers_.drop(variable(id, copy, part));
}

void Body::emit(int id, int copy) {
  const Site site{id, copy, program_[id]};
  emitOperation(site);
  for (const int operand : site.instruction.inputs()) {
    if (operand != kNone && plan_.lastUse[operand] == id) drop(operand, copy);
  }
  if (plan_.lastUse[id] == id) drop(id, copy);
}

void Body::emitOperation(const Site& site) {
  switch (site.instruction.code) {
    case Code::Load:
      return load(site);
    case Code::Gather:
      return gather(site);
    case Code::Store:
      return store(site);
    case Code::Prefetch:
      return prefetch(site);
    case Code::Accumulate:
      return accumulate(site);
    case Code::Scan:
      return inTail_ ? callRoutine(site) : scan(site);
    case Code::Call:
      return callRoutine(site);
    case Code::Require:
      return require(site);
    default:
      for (int part = 0; part < partsOf(site.instruction); ++part)
        define(site, part, compute(site, part));
  }
}

Held Body::compute(const Site& site, int part) {
  const Code code = site.instruction.code;
  const Type type = site.instruction.type;
  switch (code) {
    case Code::Constant:
      return ops_.constant(type, site.instruction.bits);
    case Code::Column:
      a_.lea(a_.rax, a_.ptr[a_.column + site.copy * a_.lanes]);
      return ops_.countFromEax();
    case Code::Position:
      a_.mov(a_.rax, cursor(site.instruction.stream));
      return ops_.broadcast(type);
    case Code::Eq:
    case Code::Ne:
    case Code::Lt:
    case Code::Le:
      return compare(site, part);
    case Code::Convert:
      return convert(site, part);
    case Code::Fma:
      return fusedMultiplyAdd(site, part);
    case Code::Select: {
      const bool isWideMask = isWide(program_[site.instruction.operands[0]].type);
      const Held mask =
          isWideMask ? read(site, 0, part) : ops_.maskOfPart(read(site, 0), type, part);
      const Held no = read(site, 2, part);
      return ops_.select(type, mask, locate(site, 1, part), no);
    }
    default:
      break;
  }
  const Held a = read(site, 0, part);
  if (site.instruction.operands[1] == kNone) return ops_.unary(code, type, a);
  return ops_.binary(code, type, a, type == Type::Mask ? read(site, 1) : locate(site, 1, part));
}

Held Body::compare(const Site& site, int resultPart) {
  const auto comparePart = [&](int part) {
    const Held a = read(site, 0, part);
    return ops_.compare(site.instruction.code, site.instruction.operandType, a,
                        locate(site, 1, part));
  };
  if (isWide(site.instruction.type)) return comparePart(resultPart);
  Held low = comparePart(0);
  return isWide(site.instruction.operandType) ? ops_.joinMasks(low, comparePart(1)) : low;
}

Held Body::convert(const Site& site, int part) {
  const Type to = site.instruction.type;
  const Type from = site.instruction.operandType;
  if (isWide(to) == isWide(from)) return ops_.convert(to, read(site, 0, part));
  const Held first = read(site, 0);
  return isWide(to) ? ops_.widen(to, from, first, part)
                    : ops_.narrow(to, from, first, read(site, 0, 1));
}

// The instruction overwrites one operand, so it picks one that is not needed again.
Held Body::fusedMultiplyAdd(const Site& site, int part) {
  const Type type = site.instruction.type;
  const auto dies = [&](int position) {
    return plan_.lastUse[site.instruction.operands[position]] == site.id &&
           !program_[site.instruction.operands[position]].uniform;
  };
  const int target = dies(0) ? 0 : (dies(1) ? 1 : (dies(2) ? 2 : 0));
  Held result = dies(target) ? read(site, target, part) : ops_.copy(locate(site, target, part));
  const Held factor = read(site, target == 0 ? 1 : 0, part);
  if (target == 2) {
    ops_.addProduct(type, result, factor, locate(site, 1, part));
  } else {
    ops_.multiplyAdd(type, result, factor, locate(site, 2, part));
  }
  if (dies(target)) registers_.drop(input(site, target, part));
  return result;
}

void Body::require(const Site& site) {
  const Held active = activeLanes(site);
  ops_.maskBits(read(site, 0));
  a_.mov(a_.eax, a_.edx);
  active ? ops_.maskBits(active) : a_.mov(a_.edx, (1 << a_.lanes) - 1);
  a_.not_(a_.eax);
  Xbyak::Label holds;
  a_.test(a_.eax, a_.edx);
  a_.jz(holds);
  a_.mov(a_.qword[a_.tile + offsetof(vec::Tile, fault)], site.instruction.bits);
  a_.L(holds);
}

void Body::fold(int id, int vectors) {
  const vec::Instruction& reduce = program_[id];
  const Type from = reduce.operandType;
  const auto pair = [&](int copy, int part) {
    const Held a = read({id, copy, reduce}, 0, part);
    return ops_.binary(reduce.combiner, from, a, locate({id, copy + 1, reduce}, 0, part));
  };
  const auto update = [&](int copy, int part, const Held& before, Held after) {
    if (inTail_) {
      const Held inRow = ops_.maskOfPart(registers_.read(tailVariable()), reduce.type, part);
      after = ops_.select(reduce.type, inRow, after, before);
    }
    define({id, copy, reduce}, part, after);
  };
  Held group;
  for (int part = 0; part < partsOf(reduce); ++part) {
    if (part == 0 || isWide(from)) {
      group = vectors == 1 ? read({id, 0, reduce}, 0, part) : pair(0, part);
      if (vectors > 1) group = ops_.binary(reduce.combiner, from, group, pair(2, part));
    }
    const Held total = registers_.read(variable(id, 0, part));
    const Held next =
        ops_.binary(reduce.combiner, reduce.type, total,
                    from == reduce.type ? group : ops_.widen(reduce.type, from, group, part));
    if (reduce.compensated) {
      Held error = ops_.errorOfSum(next, total, group);
      group = {};
      const Held errors = registers_.read(variable(id, kErrorsCopy, part));
      error = ops_.binary(Code::Add, Type::F64, errors, error);
      update(kErrorsCopy, part, errors, std::exchange(error, {}));
    }
    update(0, part, total, next);
  }
}

// Leaves the result in the first lane.
Held Body::foldLanes(int id, int copy) {
  const vec::Instruction& reduce = program_[id];
  const auto combine = [&](const Held& a, const Held& b) {
    return ops_.binary(reduce.combiner, reduce.type, a, b);
  };
  Held total = registers_.read(variable(id, copy));
  if (isWide(reduce.type)) total = combine(total, registers_.locate(variable(id, copy, 1)));
  for (int bytes = a_.vectorBytes / 2; bytes >= byteWidth(reduce.type); bytes /= 2) {
    total = combine(total, ops_.swapNeighbours(total, bytes));
  }
  return total;
}

void Body::finishReduce(int id) {
  const vec::Instruction& reduce = program_[id];
  // Combines `value` into a stream, and returns what was there and what is.
  const auto combineInto = [&](int stream, const Held& value) {
    const Xbyak::Reg64 at = cursor(stream);
    const Held before = ops_.loadUniform(reduce.storage, at);
    const Held after = ops_.binary(reduce.combiner, reduce.type, before, value);
    ops_.storeFirstLane(reduce.type, at, after);
    return std::pair(before, after);
  };
  Held error;
  {
    const Held total = foldLanes(id, 0);
    const auto [before, after] = combineInto(reduce.stream, total);
    if (!reduce.compensated) return;
    error = ops_.errorOfSum(after, before, total);
  }
  combineInto(reduce.stream + 1,
              ops_.binary(Code::Add, Type::F64, foldLanes(id, kErrorsCopy), error));
}

}  // namespace gk::cpu::jit
