#pragma once

#include "operators/interpreter.h"
#include "operators/signature.h"
#include "options/options.h"

namespace gk {

// Compiles a region for one call's inputs. It first runs them op by op, which raises eager's errors
// and shows the dtype, sizes and strides that eager gives each value.
class Specializer {
 public:
  Specializer(const Graph& region, const Interpreter& interpreter, const Options& options,
              const Stack& inputs, const Signature& signature);

  // For these sizes alone.
  std::unique_ptr<Program> concrete() const;
  // For all sizes of `pattern`. Null unless that fuses as much, and agrees with eager on these.
  std::unique_ptr<Program> symbolic(const ExtentPattern& pattern) const;

 private:
  size_t callsLeftIn(Graph graph) const;
  bool givesObservedTypes(const Program& program) const;

  const Graph& region_;
  const Options& options_;
  const Stack& inputs_;
  Graph observed_;
};

}  // namespace gk
