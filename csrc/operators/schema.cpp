#include "operators/schema.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "operators/effects.h"
#include "regions/vocabulary.h"
#include "support/error.h"

namespace gk {
namespace {

using c10::TypeKind;

const c10::Type& withoutOptional(const c10::Type& type) {
  return type.kind() == TypeKind::OptionalType ? *type.containedTypes()[0] : type;
}

// Operands are checked as they arrive.
bool fits(const Argument& argument, const c10::Type& declared) {
  const c10::Type& type = withoutOptional(declared);
  const TypeKind kind = type.kind();
  if (argument.as<Argument::Operand>()) return true;
  if (argument.as<Argument::Subgraph>()) return false;
  if (argument.as<Argument::None>()) return &type != &declared || kind == TypeKind::TensorType;
  if (argument.as<std::string>()) {
    return kind == TypeKind::StringType || kind == TypeKind::DeviceObjType;
  }
  if (const auto* list = argument.as<Argument::List>()) {
    return kind == TypeKind::ListType && std::ranges::all_of(*list, [&](const Argument& element) {
             return fits(element, *type.containedTypes()[0]);
           });
  }
  if (kind == TypeKind::TensorType || kind == TypeKind::NumberType || kind == TypeKind::FloatType) {
    return true;
  }
  if (kind == TypeKind::ListType)
    return argument.as<int64_t>() && fits(argument, *type.containedTypes()[0]);
  return !argument.as<double>() && (kind == TypeKind::IntType || kind == TypeKind::BoolType);
}

// ATen indexes tables by these numbers without looking at them first.
bool isInRange(const Argument& argument, const c10::Type& declared) {
  const auto* code = argument.as<int64_t>();
  const auto isBelow = [&](auto limit) {
    return !code || (*code >= 0 && *code < static_cast<int64_t>(limit));
  };
  switch (withoutOptional(declared).kind()) {
    case TypeKind::ScalarTypeType:
      return isBelow(c10::ScalarType::Undefined);
    case TypeKind::LayoutType:
      return isBelow(c10::Layout::NumOptions);
    case TypeKind::MemoryFormatType:
      return isBelow(c10::MemoryFormat::NumOptions);
    default:
      return true;
  }
}

bool valueFits(const c10::IValue& value, const c10::Type& type, const c10::Type& realType) {
  const TypeKind kind = withoutOptional(type).kind();
  if (value.isTensor()) return kind == TypeKind::TensorType;
  if (kind == TypeKind::ListType && !value.isNone()) return value.isList();
  const std::optional<Argument> literal =
      value.isSymInt() ? Argument{int64_t{0}} : literalOf(value);
  return literal && fits(*literal, type) && isInRange(*literal, realType);
}

bool operandsFit(const Argument& argument, const c10::Type& type, const c10::Type& realType,
                 BoundCall::Operands operands) {
  if (const auto* list = argument.as<Argument::List>()) {
    const c10::Type& elementType = *withoutOptional(type).containedTypes()[0];
    return std::ranges::all_of(*list, [&](const Argument& element) {
      return operandsFit(element, elementType, elementType, operands);
    });
  }
  const auto* operand = argument.as<Argument::Operand>();
  return !operand || valueFits(operands[operand->index], type, realType);
}

std::string misfit(const Call& call, const c10::Argument& formal) {
  return str("the argument ", formal.name(), " of ", call.target, " is no ",
             formal.real_type()->str());
}

Call completed(Call call) {
  const c10::FunctionSchema& schema = findOperator(call.target).schema();
  deriveEffects(schema, call);
  if (call.effect != Effect::None) throw BadInput("it may not call ", call.target);
  completeArguments(schema, call);
  return call;
}

}  // namespace

std::optional<Argument> literalOf(const c10::IValue& value) {
  if (value.isNone()) return Argument{};
  if (value.isBool()) return Argument{value.toBool()};
  if (value.isInt()) return Argument{value.toInt()};
  if (value.isDouble()) return Argument{value.toDouble()};
  if (value.isString()) return Argument{value.toStringRef()};
  if (value.isDevice()) return Argument{value.toDevice().str()};
  if (!value.isList()) return std::nullopt;
  Argument::List elements;
  for (const c10::IValue& element : value.toListRef()) {
    const std::optional<Argument> literal = literalOf(element);
    if (!literal) return std::nullopt;
    elements.push_back(*literal);
  }
  return Argument{std::move(elements)};
}

void completeArguments(const c10::FunctionSchema& schema, Call& call) {
  const std::vector<c10::Argument>& formals = schema.arguments();
  const size_t given = call.arguments.size();
  for (size_t i = given; i < formals.size() && formals[i].default_value(); ++i) {
    if (auto literal = literalOf(*formals[i].default_value())) call.arguments.push_back(*literal);
  }
  if (call.arguments.size() != formals.size()) {
    throw BadInput(call.target, " takes ", formals.size(), " arguments, not ", given);
  }
  for (size_t i = 0; i < formals.size(); ++i) {
    const Argument& argument = call.arguments[i];
    if (fits(argument, *formals[i].type()) && isInRange(argument, *formals[i].real_type()))
      continue;
    throw BadInput(misfit(call, formals[i]));
  }
}

void completeCalls(Graph& region) {
  for (Node* node : region.nodesOf(Op::Call)) {
    node->call = std::make_shared<const Call>(completed(*node->call));
  }
}

void checkOperands(const Call& call, BoundCall::Operands operands) {
  const std::vector<c10::Argument>& formals = findOperator(call.target).schema().arguments();
  for (size_t i = 0; i < formals.size(); ++i) {
    TORCH_CHECK_VALUE(
        operandsFit(call.arguments[i], *formals[i].type(), *formals[i].real_type(), operands),
        "in a gk region, ", misfit(call, formals[i]));
  }
}

Graph onMetaDevice(const Graph& region) {
  Graph moved = region.clone();
  for (Node* node : moved.nodesOf(Op::Call)) {
    Call call = *node->call;
    const std::vector<c10::Argument>& formals = findOperator(call.target).schema().arguments();
    for (size_t i = 0; i < formals.size(); ++i) {
      if (withoutOptional(*formals[i].type()).kind() != TypeKind::DeviceObjType) continue;
      call.arguments[i] = {std::string("meta")};
    }
    node->call = std::make_shared<const Call>(std::move(call));
  }
  return moved;
}

bool hasDataDependentSizes(const Node& call) {
  // Composite ops lack the tags, so nothing is assumed of one that another release wrote.
  if (!isRegionCall(*call.call)) return true;
  const c10::OperatorHandle op = findOperator(call.call->target);
  if (!op.hasTag(at::Tag::dynamic_output_shape)) return op.hasTag(at::Tag::data_dependent_output);
  if (!call.call->target.starts_with("aten.index.")) return true;
  return std::ranges::any_of(std::span(call.inputs).subspan(1), [](const Node* index) {
    return index->dtype() == DType::Bool || index->dtype() == DType::U8;
  });
}

}  // namespace gk
