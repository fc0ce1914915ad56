#include "runtime/bound_argument.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/jit_type.h>

#include <algorithm>

#include "support/error.h"

namespace gk {
namespace {

using c10::IValue;
using c10::TypeKind;

// Does what Python's argument parser would. The mark makes a tensor promote as a number does.
IValue coerce(IValue value, TypeKind wanted) {
  if (wanted == TypeKind::TensorType && value.isScalar()) {
    return at::native::wrapped_scalar_tensor(value.toScalar());
  }
  if (wanted == TypeKind::FloatType && value.isScalar()) return value.toScalar().toDouble();
  if (wanted == TypeKind::IntType && value.isBool()) return int64_t{value.toBool()};
  if (wanted == TypeKind::BoolType && value.isInt()) return value.toInt() != 0;
  if (wanted == TypeKind::DeviceObjType && value.isString())
    return c10::Device(value.toStringRef());
  return value;
}

IValue literal(const Argument& argument) {
  if (const auto* flag = argument.as<bool>()) return *flag;
  if (const auto* integer = argument.as<int64_t>()) return *integer;
  if (const auto* real = argument.as<double>()) return *real;
  if (const auto* text = argument.as<std::string>()) return *text;
  throw BadInput("a subgraph is no value");
}

}  // namespace

BoundArgument::BoundArgument(const Argument& argument, const c10::TypePtr& declared) {
  const c10::TypePtr type = withoutOptional(declared);
  kind_ = type->kind();
  if (const auto* operand = argument.as<Argument::Operand>()) {
    operand_ = operand->index;
  } else if (const auto* list = argument.as<Argument::List>()) {
    elementType_ = kind_ == TypeKind::ListType ? type->containedType(0) : c10::AnyType::get();
    for (const Argument& element : *list) elements_.emplace_back(element, elementType_);
    if (std::ranges::all_of(elements_, &BoundArgument::isConstant)) {
      constant_ = evaluate({});
      elementType_ = nullptr;
    }
  } else if (argument.as<Argument::None>()) {
    if (declared->kind() == TypeKind::TensorType) constant_ = at::Tensor();
  } else {
    constant_ = coerce(literal(argument), kind_);
  }
}

IValue BoundArgument::evaluate(BoundCall::Operands operands) const {
  if (operand_ >= 0) return coerce(operands[operand_], kind_);
  if (!elementType_) return constant_;
  c10::impl::GenericList list(elementType_);
  list.reserve(elements_.size());
  for (const BoundArgument& element : elements_) list.push_back(element.evaluate(operands));
  // A schema spells SymInt[] as int[], but a kernel goes by the list's own type.
  const auto isSymbolic = [](const auto& element) { return element.get().isSymInt(); };
  if (elementType_->kind() == TypeKind::IntType &&
      std::any_of(list.begin(), list.end(), isSymbolic)) {
    list.unsafeSetElementType(c10::SymIntType::get());
  }
  return list;
}

BoundArguments bindUntyped(std::span<const Argument> arguments) {
  BoundArguments bound;
  for (const Argument& given : arguments) bound.emplace_back(given, c10::AnyType::get());
  return bound;
}

}  // namespace gk
