#pragma once

#include <c10/util/ArrayRef.h>

#include <string>
#include <vector>

#include "ir/graph.h"
#include "runtime/program.h"
#include "symbolic/host_program.h"

namespace gk {

// Compares a call's arguments with the types that were exported, in the caller's own words.
class ArgumentCheck {
 public:
  // `names` are those of the graph's first inputs.
  ArgumentCheck(const Graph& graph, const std::vector<std::string>& names);

  // Throws c10::TypeError or c10::ValueError, naming the first argument that does not fit.
  void operator()(const Stack& arguments) const;

  // "ids: i64[s0, s1], scale: f32[]"
  std::string signature() const;

 private:
  struct Parameter {
    std::string name;
    Type type;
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
