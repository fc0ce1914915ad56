#pragma once

#include "operators/layout_guards.h"
#include "operators/region_graph.h"
#include "operators/signature.h"
#include "options/options.h"

namespace gk {

// Returns false if the program raises: either sizes taken to be equal broadcast after all, or eager
// has an error of its own to raise. Running out of memory is passed on, since eager needs more.
bool tryRunning(const Program& program, Stack& stack);

// A program, and the calls of one form that it serves.
struct Specialization {
  bool serves(const Signature& signature) const {
    return pattern.matches(signature) && guards.hold(signature.extents);
  }

  ExtentPattern pattern;
  LayoutGuards guards;
  std::unique_ptr<const Program> program;
};

// Compiles a region for one call's inputs. It first runs them op by op, which raises eager's errors
// and shows the dtype, sizes and strides that eager gives each value.
class Specializer {
 public:
  Specializer(const RegionGraph& region, const Options& options, const Stack& inputs,
              const Signature& signature);

  // For these sizes alone.
  Specialization concrete() const;
  // For the sizes of `pattern`. Nothing unless that fuses as much, and agrees with eager on these.
  std::optional<Specialization> symbolic(const ExtentPattern& pattern) const;

 private:
  Graph expanded(const Graph& graph) const;
  bool givesObservedTypes(const Program& program) const;

  const Graph& region_;
  const Options& options_;
  const Stack& inputs_;
  const ExtentPattern exactPattern_;
  Graph observed_;
};

}  // namespace gk
