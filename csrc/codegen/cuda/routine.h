#pragma once

#include <optional>
#include <vector>

#include "loops/kernel.h"

// Blocks of one launch cannot wait for each other, so a nest whose rows are shared among blocks
// becomes several launches that meet in a workspace. Each is again a list of loop instructions.
namespace gk::cuda {

// A routine's table of indices starts with these. The nest's own follow.
enum ExtraIndex {
  kFirstChunk,       // where a thread's part of the row begins
  kPhase,            // the index whose aligned runs are the chunks of a peeled row
  kRowNumber,        // counts rows
  kElementNumber,    // counts the elements of all rows
  kPartial,          // counts the parts of all rows
  kPreviousPartial,  // kPartial of the part before
  kPreviousPart,     // negative in a row's first part
  kExtraIndices,
};

struct Operand {
  enum class Kind : uint8_t {
    Buffer,    // `id` is one of Kernel::buffers
    Partials,  // what each part, or each team's rows, came to in instruction `id` of the nest
    Totals,    // the same, reduced or scanned across parts
  };

  Kind kind;
  int id;
  DType dtype;
  bool readOnly = true;
  bool hostScalar = false;
  // Stores add to it.
  bool atomic = false;
};

// What one nest does in one launch. Instr::buffer counts `operands`, and a StoreSum leaves one sum
// for each team of threads. Routines have two forms of instruction that nests lack: Add, Sub and
// Mul on halves, and the online sum below.
struct Routine {
  // What its rows and elements stand for.
  enum class Scope : uint8_t {
    Pointwise,    // every axis is treated as reduced, so every instruction is per element
    Rows,         // the nest as it is
    EachPart,     // rows are cut into parts
    AcrossParts,  // a row's elements are its parts
    AcrossTeams,  // finishes the StoreSums: rows are the nest's elements, and elements its teams
  };

  bool has(Instr::Kind kind) const;
  int maxDepth() const { return depths - 1; }

  Scope scope;
  std::vector<Instr> body;
  std::vector<Operand> operands;
  int depths = 1;
  // No call has more axes than these.
  int keptRank = 0;
  int reducedRank = 0;
};

// Every routine that a nest may need.
struct Routines {
  Routine whole;
  // Replaces `whole` where rows are too long for registers, if the nest has a softmax's sum.
  std::optional<Routine> online;
  // Replace `whole` where a few long rows would leave the GPU idle. Empty if the nest cannot split.
  std::vector<Routine> split;
  std::optional<Routine> acrossTeams;
  // Whether the parts of `split` add their sums into one cleared cell.
  bool atomic = false;
};

Routines routinesOf(const Kernel& kernel, const LoopNest& nest, bool atomicAdd);

// Whether a per-row load reads memory that the nest may also write.
bool loadsOverwrittenRows(const Routine& routine);

inline bool isStore(const Instr& instr) {
  return instr.isStore() || instr.kind == Instr::Kind::StoreSum;
}

inline bool computesInHalves(const Instr& instr) {
  return isHalf(instr.dtype) && (instr.op == Op::Add || instr.op == Op::Sub || instr.op == Op::Mul);
}

// The sum of exp(operand 0 - operand 1), where operand 1 is the row's greatest operand 0. One sweep
// finds both. An infinity counts as no distance from itself.
constexpr bool isOnlineSum(const Instr& instr) {
  return instr.kind == Instr::Kind::Reduce && instr.operands[1] != kNoValue;
}

}  // namespace gk::cuda
