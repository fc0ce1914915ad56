#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <span>
#include <string_view>

#include "vector/function.h"

namespace gk {

enum class Op : uint8_t {
#define GK_OP(id, ...) id,
#include "ir/ops.def"
#undef GK_OP
};

enum class OpKind : uint8_t {
  Structure,  // inputs, calls and clusters: never inside a kernel
  Source,     // a tensor made from nothing
  Pointwise,  // operands broadcast implicitly, as in NumPy
  View,       // an index map with one operand
  Movement,   // an index map that branches or depends on data
  Reduce,
  Scan,
  Contraction,
  Write,
  Scatter,
};

// How the ATen op of the same name picks its result dtype.
enum class Promotion : uint8_t {
  Expander,    // no such op, or an expander handles it
  Common,      // the operands' common dtype
  IntToFloat,  // likewise, but integers give the default float dtype
};

// The compute types that a pointwise op, reduction or scan accepts.
enum Domain : uint8_t {
  kBools = 1,
  kIntegers = 2,
  kFloats = 4,
  kNumbers = kIntegers | kFloats,
  kBits = kBools | kIntegers,
  kAnything = kBools | kNumbers,
};

// Roughly, vector instructions per element.
enum Cost : uint8_t { kFree = 0, kCheap = 1, kDivision = 4, kTranscendental = 16, kLibrary = 64 };

struct OpDef {
  std::string_view name;
  OpKind kind = OpKind::Pointwise;
  // Negative where it varies.
  int arity = 1;
  Domain domain = kFloats;
  Promotion promotion = Promotion::Expander;
  // The result is Bool whatever the operands are.
  bool predicate = false;
  Cost cost = kCheap;
  // What a reduction, scan or scatter combines with.
  std::optional<Op> combiner = std::nullopt;
  // The definition, on one element's operands. Integer results wrap to the dtype afterwards.
  double (*real)(const double* x) = nullptr;
  int64_t (*integer)(const int64_t* x) = nullptr;
  // Builds vector instructions.
  vec::Function cpu = nullptr;
  // An expression over the operands {0}, {1} and {2}, given kernels/cuda.
  std::string_view cuda = {};
};

const OpDef& defOf(Op op);
inline OpKind kindOf(Op op) { return defOf(op).kind; }
std::span<const Op> allOps();
std::optional<Op> opNamed(std::string_view name);
std::ostream& operator<<(std::ostream& out, Op op);

// What a failed Check raises, by the exception that eager raises.
enum class Fault : uint8_t {
  None,
  Index,         // IndexError: indexing, embedding, index_select
  GatherIndex,   // RuntimeError: gather
  Target,        // IndexError: a loss's class index
  ZeroDivision,  // RuntimeError: ZeroDivisionError
  Domain,        // RuntimeError: any other value that eager rejects
};

}  // namespace gk
