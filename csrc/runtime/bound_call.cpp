#include "runtime/bound_call.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "plan/host_ops.h"
#include "runtime/allocator.h"
#include "runtime/python_object.h"
#include "support/error.h"

namespace gk {
namespace {

using c10::IValue;
using c10::TypeKind;
using Operands = BoundCall::Operands;

c10::TypePtr withoutOptional(const c10::TypePtr& type) {
  return type->kind() == TypeKind::OptionalType ? type->containedType(0) : type;
}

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

// An argument of a given type. What mentions no operand is built once.
class BoundArgument {
 public:
  BoundArgument(const Argument& argument, const c10::TypePtr& declared) {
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

  IValue evaluate(Operands operands) const {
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

 private:
  static IValue literal(const Argument& argument) {
    if (const auto* flag = argument.as<bool>()) return *flag;
    if (const auto* integer = argument.as<int64_t>()) return *integer;
    if (const auto* real = argument.as<double>()) return *real;
    return *argument.as<std::string>();
  }

  bool isConstant() const { return operand_ < 0 && !elementType_; }

  TypeKind kind_;
  IValue constant_;
  int operand_ = -1;
  c10::TypePtr elementType_;
  std::vector<BoundArgument> elements_;
};

using BoundArguments = std::vector<BoundArgument>;

BoundArguments bindUntyped(const Call& call) {
  BoundArguments arguments;
  for (const Argument& given : call.arguments) arguments.emplace_back(given, c10::AnyType::get());
  return arguments;
}

void push(const BoundArguments& arguments, Operands operands, std::vector<IValue>& stack) {
  for (const BoundArgument& argument : arguments) stack.push_back(argument.evaluate(operands));
}

bool isPyTorchs(const Call& call) {
  return call.target.starts_with("aten.") || call.target.starts_with("prims.");
}

class OperatorCall final : public BoundCall {
 public:
  OperatorCall(const Call& call, bool outOverload, Autograd autograd)
      : op_(findOperator(call.target, outOverload)),
        skipsAutograd_(autograd == Autograd::Skipped && isPyTorchs(call)),
        isUsers_(!isPyTorchs(call) && !call.standsIn) {
    std::span<const c10::Argument> formals = op_.schema().arguments();
    if (outOverload) formals = formals.first(formals.size() - 1);
    if (formals.size() != call.arguments.size()) {
      throw BadInput(call.target, " takes ", formals.size(), " arguments, not ",
                     call.arguments.size());
    }
    for (size_t i = 0; i < formals.size(); ++i) {
      arguments_.emplace_back(asDeclared(call.arguments[i], formals[i]), formals[i].type());
    }
  }

  IValue run(Operands operands, std::vector<IValue>& stack) const override {
    const bool hasOut = !stack.empty();
    push(arguments_, operands, stack);
    if (hasOut) std::rotate(stack.begin(), stack.begin() + 1, stack.end());
    // A user's operator may use autograd within, so only PyTorch's own skip it.
    std::optional<at::AutoDispatchBelowADInplaceOrView> belowAutograd;
    if (skipsAutograd_) belowAutograd.emplace();
    // What it allocates may be for keeps.
    std::optional<AllocationScope> unpooled;
    if (isUsers_) unpooled.emplace(nullptr);
    op_.callBoxed(stack);
    IValue result;
    if (stack.size() == 1) result = std::move(stack[0]);
    if (stack.size() > 1) result = c10::ivalue::Tuple::create(std::move(stack));
    stack.clear();
    return result;
  }

 private:
  // One integer may stand for a list of fixed length, as in a convolution's stride.
  static Argument asDeclared(const Argument& given, const c10::Argument& formal) {
    const bool isNumber = given.as<int64_t>() != nullptr;
    if (!isNumber || withoutOptional(formal.type())->kind() != TypeKind::ListType) return given;
    return {Argument::List(formal.N().value_or(1), given)};
  }

  c10::OperatorHandle op_;
  bool skipsAutograd_, isUsers_;
  BoundArguments arguments_;
};

class HostCall final : public BoundCall {
 public:
  HostCall(const Call& call, const HostOp& op) : op_(op), arguments_(bindUntyped(call)) {
    if (std::ssize(arguments_) != op.arity) {
      throw BadInput(call.target, " takes ", op.arity, " arguments, not ", arguments_.size());
    }
  }

  IValue run(Operands operands, std::vector<IValue>& /*stack*/) const override {
    c10::SmallVector<Number, 2> numbers;
    for (const BoundArgument& argument : arguments_) {
      numbers.push_back(toNumber(argument.evaluate(operands)));
    }
    return std::visit([](auto result) { return IValue(result); }, op_.apply(numbers));
  }

 private:
  Number toNumber(const IValue& value) const {
    if (value.isBool()) return value.toBool();
    if (value.isInt()) return value.toInt();
    if (value.isDouble()) return value.toDouble();
    throw BadInput(op_.target, " takes numbers, not a ", value.tagKind());
  }

  const HostOp& op_;
  BoundArguments arguments_;
};

class PythonCall final : public BoundCall {
 public:
  explicit PythonCall(const Call& call) : arguments_(bindUntyped(call)) {}

  IValue run(Operands operands, std::vector<IValue>& stack) const override {
    push(arguments_, operands, stack);
    const auto* callee = stack.empty() || !stack[0].isCapsule()
                             ? nullptr
                             : dynamic_cast<const PythonObject*>(stack[0].toCapsule().get());
    if (callee == nullptr) throw BadInput("python.call needs a Python callable");
    const AllocationScope unpooled(nullptr);
    IValue result = callee->call(c10::ArrayRef(stack).slice(1));
    stack.clear();
    return result;
  }

 private:
  BoundArguments arguments_;
};

}  // namespace

c10::OperatorHandle findOperator(const std::string& target, bool outOverload) {
  const size_t first = target.find('.'), last = target.rfind('.');
  std::string overload = outOverload ? "out" : target.substr(last + 1);
  if (overload == "default") overload.clear();
  const std::string name =
      str(target.substr(0, first), "::", target.substr(first + 1, last - first - 1));
  const auto handle = c10::Dispatcher::singleton().findSchema({name, overload});
  if (!handle) throw BadInput("there is no operator ", target);
  return *handle;
}

std::unique_ptr<BoundCall> bindCall(const Call& call, bool outOverload, Autograd autograd) {
  if (call.target == "python.call") return std::make_unique<PythonCall>(call);
  if (const HostOp* op = findHostOp(call.target)) return std::make_unique<HostCall>(call, *op);
  return std::make_unique<OperatorCall>(call, outOverload, autograd);
}

}  // namespace gk
