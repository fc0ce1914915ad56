#include "codegen/cuda/arguments.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "codegen/cuda/expression.h"

namespace gk::cuda {
namespace {

using Kind = Argument::Kind;

std::string nameOf(const Argument& argument) {
  constexpr std::array kNames{"offset",     "stride",        "extent",      "multiplier",
                              "shift",      "teams",         "teamsInGrid", "residentTeams",
                              "length",     "chunksPerPart", "threads",     "lanes",
                              "interleave", "width"};
  std::string name = kNames[static_cast<size_t>(argument.kind)];
  if (argument.index >= 0) name += text(argument.index, argument.axis >= 0 ? "_" : "");
  return argument.axis >= 0 ? text(name, argument.axis) : name;
}

int64_t valueOf(const Argument& argument, const Piece& piece, int bits) {
  const Geometry& geometry = piece.geometry;
  switch (argument.kind) {
    case Kind::Offset:
      return geometry.indices[argument.index].offset;
    case Kind::Stride:
      return geometry.indices[argument.index].strides[argument.axis];
    case Kind::Extent:
      return geometry.extents[argument.axis];
    case Kind::Multiplier:
      return static_cast<int64_t>(divisorFor(geometry.extents[argument.axis], bits).multiplier);
    case Kind::Shift:
      return divisorFor(geometry.extents[argument.axis], bits).shift;
    case Kind::Teams:
      return piece.teams();
    case Kind::TeamsInGrid:
      return piece.blocks() * piece.tiling.teamsPerBlock();
    case Kind::ResidentTeams:
      return piece.residentTeams;
    case Kind::RowLength:
      return geometry.rowLength();
    case Kind::ChunksPerPart:
      return piece.chunksPerPart;
    case Kind::Threads:
      return piece.tiling.threads;
    case Kind::Lanes:
      return piece.tiling.lanes;
    case Kind::Interleave:
      return piece.tiling.interleave;
    default:
      return piece.tiling.width;
  }
}

}  // namespace

Divisor divisorFor(int64_t divisor, int bits) {
  const auto positive = static_cast<uint64_t>(std::max<int64_t>(divisor, 1));
  const auto shift = static_cast<int>(std::bit_width(positive - 1));
  const __uint128_t excess = (uint64_t{1} << shift) - positive;
  return {static_cast<uint64_t>((excess << bits) / positive + 1), shift};
}

std::string Arguments::use(const Argument& argument) {
  numbers_.insert(argument);
  return "p." + nameOf(argument);
}

void Arguments::declare(Writer& out) const {
  out.line("using Index = ", typeOf(wide_ ? DType::I64 : DType::I32), ";");
  out.line("struct alignas(", kOperandBytes, ") Arguments {");
  for (size_t number = 0; number < operands_.size(); ++number) {
    const Operand& operand = operands_[number];
    const std::string type = operand.hostScalar ? text("HostScalar<", typeOf(operand.dtype))
                                                : text("Buffer<", typeOf(operand.dtype),
                                                       operand.readOnly ? ", true" : ", false");
    out.line("  gk::", type, "> buffer", number, ";");
  }
  for (const Argument& number : numbers_) out.line("  Index ", nameOf(number), ";");
  out.line("};");
  out.line("static_assert(sizeof(Arguments) == ", bytes(), ");");
}

int Arguments::bytes() const {
  const auto used = std::ssize(operands_) * kOperandBytes + std::ssize(numbers_) * (wide_ ? 8 : 4);
  return static_cast<int>(roundUp(used, kOperandBytes));
}

void Arguments::append(const Piece& piece, std::vector<char>& bytes) const {
  static_assert(std::endian::native == std::endian::little);
  const int width = wide_ ? 8 : 4;
  size_t position = bytes.size() + operands_.size() * kOperandBytes;
  bytes.resize(bytes.size() + this->bytes());
  for (const Argument& number : numbers_) {
    const int64_t value = valueOf(number, piece, 8 * width);
    std::memcpy(&bytes[position], &value, width);
    position += width;
  }
}

}  // namespace gk::cuda
