#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <string>
#include <vector>

#include "ir/graph.h"
#include "manifest/calling_convention.h"
#include "runtime/program.h"
#include "symbolic/host_program.h"

namespace gk {

// Compares a call's arguments with the types that were exported, in the caller's own words.
class ArgumentCheck {
 public:
  // Those of the sizes and strides, in one call.
  using Values = c10::SmallVector<int64_t, 32>;

  ArgumentCheck(const Graph& graph, const CallingConvention& convention);

  // Throws c10::TypeError or c10::ValueError, naming the first argument that does not fit.
  Values operator()(const Stack& arguments) const;

  // A copy of a written argument. It is undefined if the argument has those strides already, or
  // they do not follow from the sizes.
  at::Tensor withExportedStrides(size_t position, const at::Tensor& argument,
                                 const Values& values) const;

  // "ids: i64[s0, s1], scale: f32[]"
  std::string signature() const;

 private:
  struct Parameter {
    std::string name;
    Type type;
    // Undefined if unknown.
    c10::ScalarType dtype;
    // Of one that is written.
    std::vector<HostProgram::Slot> strides = {};
  };
  // A size of a tensor, or the value of an integer.
  struct Extent {
    size_t parameter;
    int dim;
    Size size;
    HostProgram::Slot slot = 0;
  };
  // An extent that gives a symbol its value.
  struct Source {
    Extent extent;
    Symbol symbol;
  };

  static void checkKind(const Parameter& parameter, const c10::IValue& value);
  std::string nameOf(const Extent& extent) const;
  std::string sourcesOf(const Size& size) const;

  std::vector<Parameter> parameters_;
  std::vector<Source> sources_;
  std::vector<Extent> derived_;
  HostProgram sizes_;
};

}  // namespace gk
