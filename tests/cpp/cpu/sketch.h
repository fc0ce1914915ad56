#pragma once

#include <functional>
#include <vector>

#include "codegen/cpu/kernel.h"

namespace gk::testing {

using Numbers = std::vector<int64_t>;
// One array per buffer.
using Memory = std::vector<std::vector<std::byte>>;

// Every target that this machine runs. Each JIT follows the VM of its instruction set.
std::vector<cpu::Target> allTargets();
std::string nameOf(cpu::Target target);
// Real threads, started afresh for each region. The pool is good until the next call.
cpu::ThreadPool poolOf(int threads);

// A kernel of one loop nest, written by hand together with its inputs.
class Sketch {
 public:
  // The value of a buffer's element.
  using Fill = std::function<Scalar(int64_t)>;

  Sketch(Numbers extents, int keptRank);

  // Without gaps over the axes listed, outermost first.
  Numbers dense(const std::vector<int>& axes) const;
  Numbers dense() const;

  ValueId constant(Scalar value, DType dtype);
  ValueId index(Instr::Kind kind, Index index);
  // The buffer reaches `spare` elements further than the strides do.
  ValueId load(DType dtype, const Numbers& strides, const Fill& fill, ValueId offset = kNoValue,
               ValueId mask = kNoValue, int64_t spare = 0);
  ValueId compute(Op op, ValueId a, ValueId b = kNoValue, ValueId c = kNoValue);
  ValueId cast(ValueId a, DType dtype);
  ValueId check(ValueId a, ValueId holds, Fault fault);
  // A Reduce or a Scan.
  ValueId combine(Op op, ValueId a);
  // Returns the buffer.
  int store(ValueId a, const Numbers& strides, Instr::Kind kind = Instr::Kind::Store);
  // Stores to the place that a load reads.
  void overwrite(ValueId load, ValueId a);
  // Into the buffer that a load reads, at its index plus `offset`. The load itself goes unused.
  void scatter(Op op, ValueId load, ValueId offset, ValueId a);

  const Instr& operator[](ValueId id) const { return nest().body[id]; }
  const LoopNest& nest() const { return kernel.nests[0]; }

  cpu::KernelLaunch init(cpu::Target target, int threads = 1) const;
  Memory run(cpu::Target target, int threads = 1, Fault expected = Fault::None) const;
  Memory reference() const;
  // Finds NaNs equal, and 0 unlike -0 if there is no relative tolerance.
  void expectSame(const Memory& actual, const Memory& expected, double tolerance = 0) const;
  // Every target agrees with the reference; and the JIT, and three threads, with the VM bit for
  // bit.
  void expectRight(double tolerance = 0) const;

  Kernel kernel;
  Geometry geometry;
  Memory memory;

 private:
  ValueId add(Instr instr);
  Instr access(Instr::Kind kind, DType dtype, const Numbers& strides, int64_t spare);
};

std::vector<void*> addressesOf(Memory& memory);
// Whole numbers in [-limit, limit], whose sums are exact in any order; and fractions in (-1, 1).
Sketch::Fill wholeNumbers(int limit, uint64_t seed = 1);
Sketch::Fill fractions(uint64_t seed = 1);

}  // namespace gk::testing
