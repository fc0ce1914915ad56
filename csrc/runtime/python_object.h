#pragma once

#include <ATen/core/ivalue.h>

namespace gk {

// A Python object, as code that does not link to Python sees it. It travels through a program in a
// capsule. "python.call" calls its first operand, which is one of these, with the rest.
class PythonObject : public torch::CustomClassHolder {
 public:
  virtual c10::IValue call(c10::ArrayRef<c10::IValue> arguments) const = 0;
};

}  // namespace gk
