#pragma once

#include <compare>
#include <set>
#include <string>
#include <vector>

#include "codegen/cuda/schedule.h"
#include "codegen/cuda/writer.h"

namespace gk::cuda {

// A number that generated code takes from its launch.
struct Argument {
  enum class Kind : uint8_t {
    Offset,
    Stride,
    Extent,
    Multiplier,  // with Shift, divides by an extent
    Shift,
    Teams,
    TeamsInGrid,
    ResidentTeams,
    RowLength,
    ChunksPerPart,
    Threads,
    Lanes,
    Interleave,
    Width,
  };

  auto operator<=>(const Argument&) const = default;

  Kind kind;
  int axis = -1;
  int index = -1;
};

// The struct that a routine's code takes: eight bytes for each operand, then the numbers it uses.
class Arguments {
 public:
  static constexpr int kOperandBytes = 8;

  Arguments(const Routine& routine, bool wide) : operands_(routine.operands), wide_(wide) {}

  // Expressions for the members of a struct called `p`.
  static std::string operand(int number) { return text("p.buffer", number); }
  std::string use(const Argument& argument);

  void declare(Writer& out) const;
  int bytes() const;
  // Appends the struct, leaving the operands zero.
  void append(const Piece& piece, std::vector<char>& bytes) const;

 private:
  std::vector<Operand> operands_;
  bool wide_;
  std::set<Argument> numbers_;
};

// x / divisor == (multiplyHigh(x, multiplier) + x) >> shift, for x below 2^(bits - 1).
struct Divisor {
  uint64_t multiplier;
  int shift;
};
Divisor divisorFor(int64_t divisor, int bits);

}  // namespace gk::cuda
