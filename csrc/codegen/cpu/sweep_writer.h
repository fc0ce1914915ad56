#pragma once

#include <span>

#include "codegen/cpu/sweeps.h"
#include "codegen/cpu/taps.h"
#include "vector/builder.h"

namespace gk::cpu {

// Builds one sweep: turns indices and places into streams, and accesses into vector instructions.
class SweepWriter {
 public:
  SweepWriter(Sweep::Over over, const Kernel& kernel, const LoopNest& nest, const Pattern& pattern);

  Sweep::Over over() const { return sweep_.over; }
  vec::Builder& builder() { return builder_; }

  // An i32 where the pattern's indices are narrow, else an i64.
  vec::Value index(int index);
  // `offset` and `mask` may be absent.
  vec::Value load(const Instr& instr, vec::Value offset, vec::Value mask);
  // Absent if the micro-kernels cannot read these taps as they lie.
  vec::Value stencil(std::span<const Tap> taps);
  void store(const Instr& instr, vec::Value value);
  void scatter(const Instr& instr, vec::Value value, vec::Value offset);
  // Does nothing for an access that does not walk along memory.
  void prefetch(const Instr& instr, Stream::Lookahead lookahead);

  vec::Value loadScratch(Stream::Place place, int slot, DType dtype);
  void storeScratch(Stream::Place place, int slot, DType dtype, vec::Value value);

  // Combines `value` into an accumulator of a Partial or Sum place.
  void reduce(Stream::Place place, const Accumulator& accumulator, vec::Value value);
  vec::Value scan(const Accumulator& accumulator, vec::Value value);
  // What a finished accumulator came to.
  vec::Value total(Stream::Place place, const Accumulator& accumulator, DType dtype);

  Sweep finish();

 private:
  int streamOf(const Stream& stream);
  bool bypassesCaches(const Instr& store) const;
  // Whether the lanes all share one value of a scratch place.
  bool isUniform(Stream::Place place) const;
  Stride strideOf(int index) const;
  // The column's number times the stride of `index`.
  vec::Value columnOffset(int index, vec::Type type);
  vec::Value position(const Stream& stream, vec::Type type);
  vec::Value read(vec::Instruction instruction, const Stream& stream, DType dtype);
  void write(const Stream& stream, DType dtype, vec::Value value, bool streaming = false);
  vec::Value combine(vec::Code code, Stream::Place place, const Accumulator& accumulator,
                     vec::Value value);

  const Kernel& kernel_;
  const LoopNest& nest_;
  const Pattern& pattern_;
  bool alongReduced_;
  int prefetches_ = 0;
  vec::Builder builder_;
  Sweep sweep_;
};

}  // namespace gk::cpu
