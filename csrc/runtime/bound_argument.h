#pragma once

#include "runtime/bound_call.h"

namespace gk {

// An argument of a given type. What mentions no operand is built once.
class BoundArgument {
 public:
  // Throws BadInput for a subgraph.
  BoundArgument(const Argument& argument, const c10::TypePtr& declared);

  c10::IValue evaluate(BoundCall::Operands operands) const;

 private:
  bool isConstant() const { return operand_ < 0 && !elementType_; }

  c10::TypeKind kind_;
  c10::IValue constant_;
  int operand_ = -1;
  c10::TypePtr elementType_;
  std::vector<BoundArgument> elements_;
};

using BoundArguments = std::vector<BoundArgument>;

BoundArguments bindUntyped(std::span<const Argument> arguments);

inline void push(const BoundArguments& arguments, BoundCall::Operands operands, Stack& stack) {
  for (const BoundArgument& argument : arguments) stack.push_back(argument.evaluate(operands));
}

inline c10::TypePtr withoutOptional(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::OptionalType ? type->containedType(0) : type;
}

}  // namespace gk
