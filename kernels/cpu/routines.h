#pragma once

#include <cstdint>

#include "vector/program.h"

// Precompiled loops over short arrays: what the VM executes, and what the JIT calls for the
// instructions that it has no machine code for. A mask is an array of i32s, 0 or -1.
namespace gk::cpu {

struct Arguments {
  void* result;
  // The instruction's operands, then its mask. Absent ones are null.
  const void* inputs[4];
  // The stream, at the first of the columns.
  void* memory;
  // Likewise the next stream, for an instruction that is compensated.
  void* errors;
  int64_t count;
  // Bit i says that input i is the same in every lane, and holds only the first. Only the
  // routines of arithmetic instructions, from Add to ToHalf, heed it.
  uint64_t repeated;
  const vec::ScalarFunction* function;
};

using Routine = void (*)(const Arguments& arguments);

// A two-dimensional array, with steps in bytes.
struct Strided {
  char* data;
  int64_t rowStep;
  int64_t columnStep;
};

// to[row, column][offsets[row, column]] takes values[row, column], in row-major order.
struct Scattering {
  Strided to;
  const void* values;
  const int64_t* offsets;
  // Of the values' and the offsets' rows, in elements.
  int64_t pitch;
  int64_t rows, columns;
  // Each row has one offset, in its first column.
  bool wholeRows;
};
using Scatterer = void (*)(const Scattering& scattering);

// to[row][column] = the element at from + rowOffsets[row] + columnOffsets[column], of 4 or 8 bytes.
struct Gathering {
  char* to;
  int64_t toStep;
  const char* from;
  const int64_t *rowOffsets, *columnOffsets;
  int64_t rows, columns;
  int width;
};

struct Routines {
  // The f32 lanes of a vector. The order of a Reduce depends on it.
  int lanes;
  // Runs an instruction for `count` columns of one row. For a Reduce, `result` is the vector of
  // totals, followed by that of any errors, and a count that is not a whole number of groups ends
  // the row. A Require leaves a nonzero i32 in `result` if it fails. Constant and Position have no
  // routine, and a Column starts from `memory`, read as a number.
  Routine (*find)(const vec::Instruction& instruction);
  // Folds a Reduce's totals, `result`, into its stream.
  Routine (*findFinish)(const vec::Instruction& reduce);
  // Repeats the low `width` bytes of `bits`. The width is 4 or 8.
  void (*fill)(void* to, int width, uint64_t bits, int64_t count);
  void (*copy)(const Strided& to, const Strided& from, int width, int64_t rows, int64_t columns);
  void (*gatherTile)(const Gathering& gathering);
  // For the Store or Accumulate that the scatter amounts to at each address.
  Scatterer (*findScatter)(const vec::Instruction& access);
};

// routines.cpp, compiled once for each instruction set.
extern const Routines kBaselineRoutines, kAvx2Routines, kAvx512Routines;

}  // namespace gk::cpu
