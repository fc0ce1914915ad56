#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "loops/kernel.h"
#include "symbolic/host_program.h"

// What the executor does on a call, decided once for all sizes.
//
// Values live in registers, of which the inputs have the first. Sizes live in the slots of a host
// program. Steps launch in their order; what they need to know of sizes is worked out ahead of
// them, a segment at a time, and depends on nothing but the symbols' values.
namespace gk {

struct Options;

using Register = int;
using Slot = HostProgram::Slot;
inline constexpr Register kNoRegister = -1;
inline constexpr int kNoCell = -1;

// A value that a step produces.
struct Result {
  Register target;
  const Type* type;
  // Whether it comes from outside gk and must be compared with its type.
  bool checked = false;
  // Whether a kernel or a view relies on the type's strides.
  bool addressed = false;
  // Whether it is an input that the graph may write, which a copy therefore cannot stand for.
  bool mayBeWritten = false;
  // Whether a library call is given the memory for it, through the op's "out" overload.
  bool allocated = false;
  // An operand that dies in this step, and whose memory may hold this result.
  Register donor = kNoRegister;
  // Where it lies if it has no tensor of its own: see Plan::cellCount.
  int cell = kNoCell;

  std::vector<Slot> sizes = {}, strides = {};
  // A view's offset, or an integer's value.
  Slot scalar = 0;
};

// A symbol that takes its value from a step's result.
struct Binding {
  enum class Source : uint8_t { Value, Size, Stride };
  Symbol symbol;
  Source source;
  int dim = 0;
  Slot slot = 0;
};

struct Step {
  enum class Kind : uint8_t { Input, Size, View, Item, Call, Kernel, Return };

  Kind kind;
  // Null for Return.
  const Node* node;
  std::vector<Register> operands = {};
  // A kernel has one per body output, with kNoRegister as the target of one written in place.
  std::vector<Result> results = {};
  // Whether the shape arithmetic that feeds it is part of its infer, instead of steps of its own.
  bool packet = false;
  // The operands that its packet reads from slots.
  std::vector<Result> absorbed = {};
  std::vector<Binding> bindings = {};
  // The registers that die here.
  std::vector<Register> releases = {};
  // An index into Plan::kernels.
  int kernel = -1;
};

// Steps with interchangeable kernels share one.
struct PlannedKernel {
  std::shared_ptr<const Kernel> kernel;
  Device device;
  std::vector<Symbol> symbols;
  std::vector<BasicGeometry<Slot>> geometries = {};
};

// Infer evaluates a step's sizes, init schedules its kernel for them, and launch runs it.
enum class Phase : uint8_t { Infer, Init, Launch };

struct Action {
  int step;
  Phase phase;
  auto operator<=>(const Action&) const = default;
};

// `from` must happen before `to`.
struct Link {
  enum class Kind : uint8_t {
    Internal,    // infer, init and launch of one step
    Input,       // the producer's infer, then the consumer's
    GraphInput,  // a dynamic input is bound, then the consumer's infer
    Shape,       // the producer's shape is known only after its launch
    DependSync,  // the consumer's shape needs the producer's value
  };
  Kind kind;
  Action from, to;
};

// A Requirement over slots.
struct Constraint {
  const Requirement* requirement;
  Slot left, right;
  std::vector<Slot> leftShape, rightShape;
};

// The steps from one point where symbols become known to the next.
struct Segment {
  // Steps [firstSource, firstStep) have just run and bind symbols. Steps [firstStep, endStep)
  // launch.
  int firstSource, firstStep, endStep;
  // All symbols known by now. Their values are the key of the segment's cache.
  std::vector<Slot> symbols = {};
  // The infers and inits that the links let run before its first launch.
  std::vector<Action> prologue = {};
  // What they come to: a piece of the host program, and kernels to schedule.
  size_t codeBegin = 0, codeEnd = 0;
  std::vector<Constraint> constraints = {};
  std::vector<int> kernels = {};
};

struct Plan {
  Graph graph;
  int registerCount = 0;
  // The inputs first and Return last.
  std::vector<Step> steps;
  std::vector<PlannedKernel> kernels;
  // The inputs that are written in place.
  std::vector<Register> assigned;
  // Small results that only CPU kernels see take turns in the cells of one block of memory.
  int cellCount = 0;
  std::vector<Link> links;
  std::vector<Segment> segments;
  HostProgram sizes;
};

// Takes what fuse() leaves. Throws Unsupported if a size is needed before anything defines it.
Plan makePlan(Graph graph, const Options& options);

// Packets, links and segments, for dump_as_text.
std::string toText(const Plan& plan);

}  // namespace gk
