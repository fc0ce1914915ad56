#pragma once

#include <array>
#include <string>
#include <vector>

#include "ir/dtype.h"
#include "ir/op.h"
#include "loops/geometry.h"

// A cluster as loops: what the CPU and CUDA back ends compile.
//
// A loop nest runs over kept axes, whose points are rows, and reduced axes, whose points are the
// elements of a row. Without reductions every axis is kept. The instructions know nothing of sizes
// or strides: they name entries of a table of affine indices, which each call fills in.
namespace gk {

using ValueId = int;
inline constexpr ValueId kNoValue = -1;

struct Instr {
  enum class Kind : uint8_t {
    Constant,   // `value`
    Index,      // the value of `index`, an i64
    BelowZero,  // whether `index` is negative: the edge of a pad or concat
    // buffer[index + operand 0] if operand 1 holds, else 0 and no access. Both are optional.
    Load,
    // A pointwise `op`. Copy never appears. Only Cast, Where and Check see narrow dtypes, and a
    // narrow value may live in its computeType() as long as Cast rounds or wraps it.
    Compute,
    Reduce,  // `op` over the row's elements; identityOf(op) if there are none
    Scan,    // `op` over the row's elements up to this one, in row-major order
    // The sum over the term axes of operand 0 times operand 1, which follows no Reduce, Scan or
    // contraction. Operand 0 does not vary along the reduced axes. See loops/contraction.h.
    Contract,
    // The sum over the row's elements of operand 0 times operand 1. The second, and so the result,
    // varies along the term axes.
    ContractRow,
    Store,  // buffer[index] = operand 0; no two rows or elements share an address
    // buffer[index] = the sum of operand 0 over all rows, cast to the buffer's dtype. The index
    // has reduced axes only, and there is at least one row.
    StoreSum,
    // buffer[index + operand 1] = operand 0, combined with what is there as `op` says. No two rows
    // share an address. A row's elements arrive in row-major order on the CPU, and in any order on
    // CUDA. A nest has one at most, and then combines nothing else.
    Scatter,
  };

  bool isStore() const { return kind == Kind::Store || kind == Kind::Scatter; }
  bool isPlainLoad() const {
    return kind == Kind::Load && operands[0] == kNoValue && operands[1] == kNoValue;
  }
  // What a Load or Scatter adds to its index, if anything.
  ValueId offset() const {
    return kind == Kind::Load ? operands[0] : kind == Kind::Scatter ? operands[1] : kNoValue;
  }

  Kind kind;
  DType dtype;
  Op op = Op::Copy;
  std::array<ValueId, 3> operands{kNoValue, kNoValue, kNoValue};
  int buffer = -1;
  int index = -1;
  Scalar value = {};
  Fault fault = Fault::None;  // of a Check

  // Whether it runs once per element, not once per row. A Reduce's operand may be either.
  bool perElement = false;
  // How many reductions must finish one after another before it can run. A Reduce's result is one
  // deeper than its operand; a Scan's is not.
  int depth = 0;
};

struct LoopNest {
  // In dependency order, with the stores last. A ValueId is a position here.
  std::vector<Instr> body;
  SymbolicGeometry geometry;

  // The greatest depth; 0 without reductions.
  int maxDepth() const;
  bool has(Instr::Kind kind) const;
  // Whether a row's elements must be taken in order.
  bool isOrdered() const { return has(Instr::Kind::Scan) || has(Instr::Kind::Scatter); }
};

struct Buffer {
  DType dtype;
  bool written = false;
  // One element in host memory, in a CUDA kernel. The launch reads it and passes it by value.
  bool hostScalar = false;
};

// One launch. Its nests are independent of each other and share the buffers.
//
// A stored buffer may be the very memory of a loaded one where canOverwrite() allows it. So a back
// end stores an element once, after its last load of that element, in whichever pass that is.
struct Kernel {
  // Says what it fuses, and is an identifier: "add_layer_norm".
  std::string name;
  std::vector<Buffer> buffers;
  std::vector<LoopNest> nests;
};

// Whether buffer `written` may occupy the memory of buffer `read`, both starting at one address.
bool canOverwrite(const Kernel& kernel, int read, int written);
// The same within one nest, for buffers of one width. They may be the same buffer.
bool canOverwrite(const LoopNest& nest, int read, int written);

// The geometry to schedule for a call, given the nest's geometry with its sizes evaluated. Axes of
// extent 1 are gone, the rest of each group is ordered by stride with the fastest last (but for an
// ordered nest's reduced axes), and neighbours that every index walks as one are merged. Either
// group may end up with no axes. Extents may be 0, and strides 0 or negative.
Geometry normalize(const Kernel& kernel, const LoopNest& nest, Geometry geometry);

// The instructions alone. Nests with equal text can share generated code.
std::string toText(const LoopNest& nest);
// Buffers, instructions and geometries. Kernels with equal text are interchangeable.
std::string toText(const Kernel& kernel);

}  // namespace gk
