#pragma once

#include <string>
#include <vector>

#include "ir/call.h"

namespace gk {

// How flat values nest, as a Python caller sees them.
struct Nesting {
  // A Constant was fixed at export, and has no flat value. A Record has named fields.
  enum class Kind : uint8_t { Value, Constant, Tuple, List, Dict, Record };

  // Where each flat value is, spelled as in Python: `batch["mask"][0]`.
  std::vector<std::string> paths(const std::string& root) const;
  // What follows its own path in that of a child.
  std::string stepTo(size_t child) const;

  Kind kind = Kind::Value;
  // A Constant's value, or a Record's name.
  Argument literal = {};
  // One for each child of a Dict or a Record.
  std::vector<Argument> keys = {};
  std::vector<Nesting> children = {};
};

// How a call's arguments and results map to a graph's inputs and outputs.
struct CallingConvention {
  // One for each flat value among the arguments, which are the graph's first inputs.
  std::vector<std::string> argumentNames() const;
  const std::string& nameOf(size_t parameter) const;

  // A Record. Only its first `positional` fields may be passed without their names.
  Nesting parameters;
  size_t positional = 0;
  // The flat arguments that a call writes to.
  std::vector<size_t> written;
  // The weights that are the graph's other inputs, as positions in the manifest.
  std::vector<size_t> weights;
  // The numbers of the flat arguments' c10::ScalarTypes, since a graph has no type for a complex
  // tensor, say. It may be empty.
  std::vector<int64_t> dtypes;
  Nesting results;
};

}  // namespace gk
