#pragma once

#include <ATen/core/ivalue.h>

#include <memory>
#include <span>

#include "ir/call.h"
#include "runtime/program.h"

namespace c10 {
class OperatorHandle;
}

namespace gk {

// A Call with its target looked up and its constant arguments converted.
class BoundCall {
 public:
  struct Operands {
    const c10::IValue& operator[](int i) const { return registers[indices[i]]; }
    std::span<const c10::IValue> registers;
    std::span<const int> indices;
    // For a call that may loop.
    InterruptCheck checkInterrupt = nullptr;
  };

  virtual ~BoundCall() = default;
  // Several results come as a tuple. `stack` is empty afterwards. Beforehand it holds the tensor
  // for an "out" overload to write, and otherwise nothing.
  virtual c10::IValue run(Operands operands, std::vector<c10::IValue>& stack) const = 0;
};

// The results of a call that has several.
inline c10::ArrayRef<c10::IValue> elementsOf(const c10::IValue& sequence) {
  return sequence.isTuple() ? sequence.toTupleRef().elements().asArrayRef() : sequence.toListRef();
}

// Whether autograd sees a call of one of ATen's own operators.
enum class Autograd : uint8_t { Skipped, Recording };

// Throws BadInput if there is no such op, or the arguments do not fit its schema.
std::unique_ptr<BoundCall> bindCall(const Call& call, bool outOverload,
                                    Autograd autograd = Autograd::Skipped);

// Throws BadInput if there is no such op.
c10::OperatorHandle findOperator(const std::string& target, bool outOverload = false);

}  // namespace gk
