#include "codegen/cpu/sweep_writer.h"

#include <algorithm>

#include "codegen/cpu/values.h"
#include "vector/ops.h"

namespace gk::cpu {

using vec::Code;
using vec::kNone;
using vec::Type;
using vec::Value;
using Place = Stream::Place;

// With more streams than this, a loop is bound by its own loads.
constexpr int kMostPrefetches = 8;

SweepWriter::SweepWriter(Sweep::Over over, const Kernel& kernel, const LoopNest& nest,
                         const Pattern& pattern)
    : kernel_(kernel),
      nest_(nest),
      pattern_(pattern),
      alongReduced_(over == Sweep::Over::Sums ||
                    (over == Sweep::Over::Elements && pattern.orientation == Orientation::Inner)),
      sweep_{.over = over} {}

Value SweepWriter::index(int index) {
  const Type type = pattern_.narrowIndices ? Type::I32 : Type::I64;
  const Value first = position({.place = Place::Index, .index = index}, type);
  return strideOf(index) == Stride::Zero ? first : first + columnOffset(index, type);
}

Value SweepWriter::load(const Instr& instr, Value offset, Value mask) {
  const DType dtype = kernel_.buffers[instr.buffer].dtype;
  const Stride stride = strideOf(instr.index);
  Stream stream{Place::Buffer, instr.buffer, instr.index, byteWidth(dtype)};
  vec::Instruction load{.code = Code::Load, .mask = mask.id()};
  if (!offset && !mask) {
    load.uniform = stride == Stride::Zero;
    if (stride == Stride::Other) stream.transfer = Stream::Transfer::In;
  } else if (stride != Stride::Unit || (offset && !offset.isUniform())) {
    load.code = Code::Gather;
    if (stride != Stride::Zero) {
      const Value column = columnOffset(instr.index, Type::I64);
      offset = offset ? offset + column : column;
    }
    if (!offset) offset = builder_.constant(Type::I64, 0);
  }
  load.operands[0] = offset.id();
  return read(load, stream, dtype);
}

Value SweepWriter::stencil(std::span<const Tap> taps) {
  if (taps.empty()) return {};
  const Stride weights = strideOf(taps[0].weight->index);
  const auto liesWell = [&](const Tap& tap) {
    return strideOf(tap.pixel->index) == Stride::Unit && strideOf(tap.weight->index) == weights;
  };
  if (weights == Stride::Other || !std::ranges::all_of(taps, liesWell)) return {};
  const auto first = static_cast<int>(sweep_.streams.size());
  for (const Tap& tap : taps) {
    for (const Instr* load : {tap.pixel, tap.weight})
      sweep_.streams.push_back({Place::Buffer, load->buffer, load->index, sizeof(float)});
  }
  const Stream sums{Place::Index, first, taps[0].pixel->index, sizeof(float),
                    Stream::Transfer::Staged};
  sweep_.stencils.push_back(
      {streamOf(sums), first, static_cast<int>(taps.size()), weights == Stride::Zero});
  return read({.code = Code::Load}, sums, DType::F32);
}

void SweepWriter::store(const Instr& instr, Value value) {
  const DType dtype = kernel_.buffers[instr.buffer].dtype;
  const auto transfer =
      strideOf(instr.index) == Stride::Unit ? Stream::Transfer::None : Stream::Transfer::Out;
  write({Place::Buffer, instr.buffer, instr.index, byteWidth(dtype), transfer}, dtype, value,
        bypassesCaches(instr));
}

void SweepWriter::scatter(const Instr& instr, Value value, Value offset) {
  constexpr auto kStaged = Stream::Transfer::Staged;
  const Stream values{Place::Buffer, instr.buffer, instr.index, byteWidth(instr.dtype), kStaged};
  write(values, instr.dtype, value);
  const int offsets = streamOf({Place::Index, 0, instr.index, byteWidth(Type::I64), kStaged});
  builder_.add({.code = Code::Store,
                .type = Type::I64,
                .operands = {offset.id(), kNone, kNone},
                .stream = offsets,
                .storage = vec::Storage::Bits64,
                .uniform = offset.isUniform()});
  sweep_.scatter = {streamOf(values),
                    offsets,
                    offset.isUniform(),
                    {.code = instr.op == Op::Scatter ? Code::Store : Code::Accumulate,
                     .type = typeOf(instr.dtype),
                     .storage = storageOf(instr.dtype),
                     .combiner = combinerOf(instr.op)}};
}

void SweepWriter::prefetch(const Instr& instr, Stream::Lookahead lookahead) {
  const bool stores = instr.kind == Instr::Kind::Store;
  const Stride stride = strideOf(instr.index);
  const bool isTransposed = stride == Stride::Other && lookahead == Stream::Lookahead::NextTile;
  if (stride != Stride::Unit && !isTransposed) return;
  if (stores ? bypassesCaches(instr) : instr.operands[0] != kNoValue) return;
  const DType dtype = kernel_.buffers[instr.buffer].dtype;
  const Stream stream{Place::Buffer,    instr.buffer,           instr.index,
                      byteWidth(dtype), Stream::Transfer::None, lookahead};
  const auto repeats = [&](const Stream& other) {
    return other.slot == stream.slot && other.index == stream.index &&
           other.lookahead != Stream::Lookahead::None;
  };
  if (std::ranges::any_of(sweep_.streams, repeats) || ++prefetches_ > kMostPrefetches) return;
  builder_.add({.code = Code::Prefetch,
                .type = Type::I32,
                .stream = streamOf(stream),
                .storage = storageOf(dtype),
                .forWriting = stores});
}

Value SweepWriter::loadScratch(Place place, int slot, DType dtype) {
  dtype = computeType(dtype);
  return read({.code = Code::Load, .uniform = isUniform(place)},
              {.place = place, .slot = slot, .width = byteWidth(dtype)}, dtype);
}

void SweepWriter::storeScratch(Place place, int slot, DType dtype, Value value) {
  dtype = computeType(dtype);
  write({.place = place, .slot = slot, .width = byteWidth(dtype)}, dtype, value);
}

void SweepWriter::reduce(Place place, const Accumulator& accumulator, Value value) {
  combine(isUniform(place) ? Code::Reduce : Code::Accumulate, place, accumulator, value);
}

Value SweepWriter::scan(const Accumulator& accumulator, Value value) {
  return combine(alongReduced_ ? Code::Scan : Code::Accumulate, Place::Partial, accumulator, value);
}

Value SweepWriter::total(Place place, const Accumulator& accumulator, DType dtype) {
  const Value total = loadScratch(place, accumulator.slot, dtype);
  if (!accumulator.compensated) return total;
  // The errors of a sum that is not finite are NaN.
  const Value corrected = total + loadScratch(place, accumulator.slot + 1, dtype);
  return select(vec::isNan(corrected), total, corrected);
}

Sweep SweepWriter::finish() {
  sweep_.program = builder_.finish();
  return std::move(sweep_);
}

int SweepWriter::streamOf(const Stream& stream) {
  std::vector<Stream>& streams = sweep_.streams;
  const auto position = static_cast<int>(std::ranges::find(streams, stream) - streams.begin());
  if (position == std::ssize(streams)) streams.push_back(stream);
  return position;
}

// Not where the kernel has just loaded those lines, nor for the few values of a row sweep.
bool SweepWriter::bypassesCaches(const Instr& store) const {
  const bool inBulk =
      over() == Sweep::Over::Elements || pattern_.orientation == Orientation::Pointwise;
  const auto loads = [&](const Instr& instr) {
    return instr.kind == Instr::Kind::Load && instr.buffer == store.buffer;
  };
  return pattern_.streams && inBulk && strideOf(store.index) == Stride::Unit &&
         std::ranges::none_of(nest_.body, loads);
}

bool SweepWriter::isUniform(Place place) const {
  return place != Place::Kept && (place == Place::Sum) != alongReduced_;
}

Stride SweepWriter::strideOf(int index) const {
  return (alongReduced_ ? pattern_.reducedStrides : pattern_.keptStrides)[index];
}

Value SweepWriter::columnOffset(int index, Type type) {
  const Value column = convert(builder_.add({.code = Code::Column, .type = Type::I32}), type);
  if (strideOf(index) == Stride::Unit) return column;
  return column * position({.place = Place::ColumnStride, .index = index}, type);
}

Value SweepWriter::position(const Stream& stream, Type type) {
  return builder_.add({.code = Code::Position, .type = type, .stream = streamOf(stream)});
}

Value SweepWriter::read(vec::Instruction instruction, const Stream& stream, DType dtype) {
  instruction.type = instruction.operandType = stream.width < 4 ? Type::I32 : typeOf(dtype);
  instruction.stream = streamOf(stream);
  instruction.storage = storageOf(dtype);
  return decode(builder_.add(instruction), dtype);
}

void SweepWriter::write(const Stream& stream, DType dtype, Value value, bool streaming) {
  value = encode(value, dtype);
  builder_.add({.code = Code::Store,
                .type = value.type(),
                .operands = {value.id(), kNone, kNone},
                .stream = streamOf(stream),
                .storage = storageOf(dtype),
                .streaming = streaming});
}

Value SweepWriter::combine(Code code, Place place, const Accumulator& accumulator, Value value) {
  if (place == Place::Partial) accumulator.appendTo(sweep_.accumulators);
  // A Reduce widens floats itself, once for every few vectors.
  if (code != Code::Reduce || !isFloat(value.type())) value = convert(value, accumulator.type);
  const int width = byteWidth(accumulator.type);
  const int stream = streamOf({.place = place, .slot = accumulator.slot, .width = width});
  if (accumulator.compensated)
    streamOf({.place = place, .slot = accumulator.slot + 1, .width = width});
  return builder_.add({.code = code,
                       .type = accumulator.type,
                       .operandType = value.type(),
                       .operands = {value.id(), kNone, kNone},
                       .stream = stream,
                       .storage = vec::storageOf(accumulator.type),
                       .combiner = accumulator.combiner,
                       .compensated = accumulator.compensated,
                       .padded = place == Place::Partial});
}

}  // namespace gk::cpu
