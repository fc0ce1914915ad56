#include "cpu/sketch.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "support/reference.h"
#include "support/text.h"

namespace gk::testing {
namespace {

using Kind = Instr::Kind;

int poolThreads = 1;

void runOnThreads(int64_t count, int64_t grain, cpu::ThreadPool::Body body, void* context) {
  const int64_t share = divideUp(count, std::min<int64_t>(poolThreads, divideUp(count, grain)));
  std::vector<std::jthread> threads;
  for (int64_t begin = share; begin < count; begin += share)
    threads.emplace_back(body, begin, std::min(begin + share, count), context);
  body(0, share, context);
}

bool isClose(Scalar actual, Scalar expected, double tolerance) {
  if (bitsOf(actual) == bitsOf(expected)) return true;
  if (!std::holds_alternative<double>(actual)) return false;
  const double a = std::get<double>(actual);
  const double b = std::get<double>(expected);
  return (std::isnan(a) && std::isnan(b)) || std::fabs(a - b) < tolerance * std::fabs(b);
}

}  // namespace

std::vector<cpu::Target> allTargets() {
  std::vector<cpu::Target> targets;
  for (const cpu::Isa isa : cpu::supportedIsas()) {
    targets.push_back({isa, false});
    if (cpu::hasJit(isa)) targets.push_back({isa, true});
  }
  return targets;
}

std::string nameOf(cpu::Target target) {
  return str(cpu::nameOf(target.isa), target.jit ? " JIT" : " VM");
}

cpu::ThreadPool poolOf(int threads) {
  poolThreads = threads;
  return {[] { return poolThreads; }, runOnThreads};
}

Sketch::Sketch(Numbers extents, int keptRank)
    : kernel{.name = "sketch", .nests = {{}}}, geometry{std::move(extents), keptRank} {}

Numbers Sketch::dense(const std::vector<int>& axes) const {
  Numbers strides(geometry.rank());
  int64_t stride = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    strides[*axis] = std::exchange(stride, stride * std::max<int64_t>(geometry.extents[*axis], 1));
  }
  return strides;
}

Numbers Sketch::dense() const {
  std::vector<int> axes(geometry.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return dense(axes);
}

ValueId Sketch::add(Instr instr) {
  for (const ValueId operand : instr.operands) {
    if (operand == kNoValue) continue;
    instr.perElement |= (*this)[operand].perElement;
    instr.depth = std::max(instr.depth, (*this)[operand].depth);
  }
  for (int axis = geometry.keptRank; instr.index >= 0 && axis < geometry.rank(); ++axis) {
    instr.perElement |= geometry.indices[instr.index].strides[axis] != 0;
  }
  if (instr.kind == Kind::Reduce) ++instr.depth;
  if (instr.kind == Kind::Reduce || instr.kind == Kind::Scan)
    instr.perElement = instr.kind == Kind::Scan;
  kernel.nests[0].body.push_back(instr);
  return static_cast<ValueId>(nest().body.size()) - 1;
}

Instr Sketch::access(Kind kind, DType dtype, const Numbers& strides, int64_t spare) {
  int64_t offset = 0;
  int64_t size = 1 + spare;
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    const int64_t reach =
        std::abs(strides[axis]) * std::max<int64_t>(geometry.extents[axis] - 1, 0);
    size += reach;
    if (strides[axis] < 0) offset += reach;
  }
  // Whatever is stored past a row's end shows in the excess.
  const int64_t excess = kind == Kind::Load ? 0 : 16;
  memory.emplace_back((size + excess) * byteWidth(dtype), std::byte{1});
  kernel.buffers.push_back({dtype, kind != Kind::Load});
  geometry.indices.push_back({offset, strides});
  return {.kind = kind,
          .dtype = dtype,
          .buffer = static_cast<int>(memory.size()) - 1,
          .index = static_cast<int>(geometry.indices.size()) - 1};
}

ValueId Sketch::constant(Scalar value, DType dtype) {
  return add({.kind = Kind::Constant, .dtype = dtype, .value = convert(value, dtype)});
}

ValueId Sketch::index(Kind kind, Index index) {
  geometry.indices.push_back(std::move(index));
  return add({.kind = kind,
              .dtype = kind == Kind::Index ? DType::I64 : DType::Bool,
              .index = static_cast<int>(geometry.indices.size()) - 1});
}

ValueId Sketch::load(DType dtype, const Numbers& strides, const Fill& fill, ValueId offset,
                     ValueId mask, int64_t spare) {
  Instr instr = access(Kind::Load, dtype, strides, spare);
  instr.operands = {offset, mask, kNoValue};
  const int64_t size = std::ssize(memory.back()) / byteWidth(dtype);
  for (int64_t i = 0; i < size; ++i) writeElement(memory.back().data(), dtype, i, fill(i));
  return add(instr);
}

ValueId Sketch::compute(Op op, ValueId a, ValueId b, ValueId c) {
  const DType dtype = op == Op::Uniform ? DType::F32 : (*this)[op == Op::Where ? b : a].dtype;
  return add({.kind = Kind::Compute,
              .dtype = defOf(op).predicate ? DType::Bool : dtype,
              .op = op,
              .operands = {a, b, c}});
}

ValueId Sketch::cast(ValueId a, DType dtype) {
  return add(
      {.kind = Kind::Compute, .dtype = dtype, .op = Op::Cast, .operands = {a, kNoValue, kNoValue}});
}

ValueId Sketch::check(ValueId a, ValueId holds, Fault fault) {
  return add({.kind = Kind::Compute,
              .dtype = (*this)[a].dtype,
              .op = Op::Check,
              .operands = {a, holds, kNoValue},
              .fault = fault});
}

ValueId Sketch::combine(Op op, ValueId a) {
  return add({.kind = kindOf(op) == OpKind::Scan ? Kind::Scan : Kind::Reduce,
              .dtype = (*this)[a].dtype,
              .op = op,
              .operands = {a, kNoValue, kNoValue}});
}

int Sketch::store(ValueId a, const Numbers& strides, Kind kind) {
  Instr instr = access(kind, (*this)[a].dtype, strides, 0);
  instr.operands[0] = a;
  add(instr);
  return instr.buffer;
}

void Sketch::overwrite(ValueId load, ValueId a) {
  const Instr source = (*this)[load];
  kernel.buffers[source.buffer].written = true;
  add({.kind = Kind::Store,
       .dtype = source.dtype,
       .operands = {a, kNoValue, kNoValue},
       .buffer = source.buffer,
       .index = source.index});
}

void Sketch::scatter(Op op, ValueId load, ValueId offset, ValueId a) {
  const Instr source = (*this)[load];
  kernel.buffers[source.buffer].written = true;
  add({.kind = Kind::Scatter,
       .dtype = source.dtype,
       .op = op,
       .operands = {a, offset, kNoValue},
       .buffer = source.buffer,
       .index = source.index});
}

cpu::KernelLaunch Sketch::init(cpu::Target target, int threads) const {
  return cpu::KernelCompiler(std::make_shared<Kernel>(kernel), target, poolOf(threads))
      .init({normalize(kernel, nest(), geometry)});
}

Memory Sketch::run(cpu::Target target, int threads, Fault expected) const {
  Memory result = memory;
  EXPECT_EQ(init(target, threads).run(addressesOf(result)), expected);
  return result;
}

Memory Sketch::reference() const {
  Memory result = memory;
  runReference(kernel, {geometry}, addressesOf(result));
  return result;
}

void Sketch::expectSame(const Memory& actual, const Memory& expected, double tolerance) const {
  for (size_t buffer = 0; buffer < actual.size(); ++buffer) {
    const DType dtype = kernel.buffers[buffer].dtype;
    const int64_t size = std::ssize(actual[buffer]) / byteWidth(dtype);
    if (std::memcmp(actual[buffer].data(), expected[buffer].data(), actual[buffer].size()) == 0)
      continue;
    for (int64_t i = 0; i < size; ++i) {
      const Scalar got = readElement(actual[buffer].data(), dtype, i);
      const Scalar wanted = readElement(expected[buffer].data(), dtype, i);
      if (isClose(got, wanted, tolerance)) continue;
      const auto show = [](auto number) { return ::testing::PrintToString(number); };
      FAIL() << "element " << i << " of buffer " << buffer << " is " << std::visit(show, got)
             << ", not " << std::visit(show, wanted) << ", over [" << join(geometry.extents)
             << "] in\n"
             << toText(nest());
    }
  }
}

void Sketch::expectRight(double tolerance) const {
  const Memory expected = reference();
  Memory interpreted;
  for (const cpu::Target target : allTargets()) {
    SCOPED_TRACE(init(target, 3).schedule());
    if (!target.jit) expectSame(interpreted = run(target), expected, tolerance);
    expectSame(run(target, 3), interpreted);
  }
}

std::vector<void*> addressesOf(Memory& memory) {
  std::vector<void*> addresses;
  for (std::vector<std::byte>& buffer : memory) addresses.push_back(buffer.data());
  return addresses;
}

Sketch::Fill wholeNumbers(int limit, uint64_t seed) {
  return [=](int64_t i) -> Scalar {
    return static_cast<int64_t>(uniformValue(seed, i) * (2 * limit + 1)) - limit;
  };
}

Sketch::Fill fractions(uint64_t seed) {
  return [=](int64_t i) -> Scalar { return (uniformValue(seed, i) * 2 - 1) / 1.1; };
}

}  // namespace gk::testing
