#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

// Straight-line vector code, run for every point of a two-dimensional tile with its lanes along the
// columns. Memory is reached through streams: cursors that move on by a fixed step at each row.
namespace gk::vec {

enum class Type : uint8_t { Mask, I32, I64, F32, F64 };

constexpr bool isFloat(Type type) { return type == Type::F32 || type == Type::F64; }
constexpr bool isWide(Type type) { return type == Type::I64 || type == Type::F64; }
constexpr int byteWidth(Type type) { return isWide(type) ? 8 : 4; }

// An element in memory. The narrow ones are i32s once loaded, and are truncated when stored.
enum class Storage : uint8_t { U8, I8, U16, I16, Bits32, Bits64 };

constexpr int byteWidth(Storage storage) {
  if (storage <= Storage::I16) return storage <= Storage::I8 ? 1 : 2;
  return storage == Storage::Bits32 ? 4 : 8;
}
constexpr Storage storageOf(Type type) { return isWide(type) ? Storage::Bits64 : Storage::Bits32; }

enum class Code : uint8_t {
#define GK_INSTRUCTION(id, name) id,
#include "vector/instructions.def"
#undef GK_INSTRUCTION
};

// Fixes the order of a Reduce, so that every engine rounds alike. Whole groups of four vectors are
// combined as (a + b) + (c + d), and the remaining vectors are taken singly. Each such vector is
// converted to the result's type and combined into one vector of totals. At the end of the row the
// upper half of that is folded onto the lower until one lane is left.
inline constexpr int kFoldVectors = 4;

inline constexpr int kNone = -1;

// One of the two is set.
struct ScalarFunction {
  double (*real)(const double* x) = nullptr;
  int64_t (*integer)(const int64_t* x) = nullptr;
  bool operator==(const ScalarFunction&) const = default;
};

struct Instruction {
  bool operator==(const Instruction&) const = default;

  // Whether it is there for more than its result.
  bool hasEffect() const { return code >= Code::Store && code <= Code::Require; }
  bool hasResult() const {
    return code != Code::Store && code != Code::Prefetch && code != Code::Reduce &&
           code != Code::Require;
  }
  // The operands and the mask; absent ones are kNone.
  std::array<int, 4> inputs() const { return {operands[0], operands[1], operands[2], mask}; }

  Code code;
  Type type;
  // How the operands' bits are read. Reinterpreting a value takes no instruction.
  Type operandType = type;
  // Positions in the program.
  std::array<int, 3> operands{kNone, kNone, kNone};
  int mask = kNone;
  int stream = kNone;
  Storage storage = Storage::Bits32;
  Code combiner = Code::Add;
  // An Accumulate or Reduce that adds f64s, and adds what each addition to a total rounds off to
  // the next stream. A Reduce does not so correct its groups of four, nor the folding of its lanes.
  bool compensated = false;
  // An Accumulate whose stream has room for whole vectors, where lanes past the row do no harm.
  bool padded = false;
  // The same in every column of a row. Such a Store may write any number of its first columns.
  bool uniform = false;
  // A store that may bypass the caches. Other threads see it only after a fence.
  bool streaming = false;
  // A Prefetch that takes the line from other cores at once, which spares a store a second request.
  bool forWriting = false;
  // A constant, with all bits set for a true mask; or a fault's number.
  uint64_t bits = 0;
  ScalarFunction function = {};
};

using Program = std::vector<Instruction>;

// For each instruction, the position of its last reader; its own if it has none.
std::vector<int> lastUses(const Program& program);
// The bits that leave any value of `type` unchanged under `combiner`.
uint64_t identityBits(Code combiner, Type type);
std::string toText(const Program& program);

struct Cursor {
  intptr_t at;
  intptr_t rowStep;
};

// The arguments of one run, which may leave the cursors changed. Both extents are positive.
struct Tile {
  int64_t rows;
  int64_t columns;
  Cursor* cursors;
  // Written only when a Require fails.
  int64_t fault = 0;
};

}  // namespace gk::vec
