#include "runtime/bound_call.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "aten/facts.h"
#include "plan/host_ops.h"
#include "runtime/allocator.h"
#include "runtime/bound_argument.h"
#include "runtime/python_object.h"
#include "support/error.h"

namespace gk {
namespace {

using c10::IValue;
using c10::TypeKind;
using Operands = BoundCall::Operands;

class OperatorCall final : public BoundCall {
 public:
  OperatorCall(const Call& call, bool outOverload, Autograd autograd)
      : op_(findOperator(call.target, outOverload)),
        skipsAutograd_(autograd == Autograd::Skipped && isPyTorchs(call.target)),
        isUsers_(!isPyTorchs(call.target) && !call.standsIn) {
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
  HostCall(const Call& call, const HostOp& op) : op_(op), arguments_(bindUntyped(call.arguments)) {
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
  explicit PythonCall(const Call& call) : arguments_(bindUntyped(call.arguments)) {}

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
