#include "passes/library/calls.h"

#include <algorithm>

#include "passes/expand/policy.h"
#include "passes/expand/windows.h"

namespace gk::library {
namespace {

// Of the ops that these passes emit.
constexpr std::string_view kViews[] = {"aten.t.default", "aten.permute.default",
                                       "aten.reshape.default", "aten.unfold.default",
                                       "aten.to.dtype"};

class Arguments {
 public:
  explicit Arguments(Builder& builder) : builder_(builder) {}

  Argument operator()(const Argument& literal) const { return literal; }
  Argument operator()(Node* node) {
    if (!node) return {};
    operands.push_back(node);
    return {Argument::Operand{static_cast<int>(operands.size()) - 1}};
  }
  Argument operator()(const Size& size) {
    if (size.isConstant()) return {size.constant()};
    return (*this)(builder_.graph().add(
        {.op = Op::HostSize, .type = Type::integer(size), .origin = builder_.origin}));
  }
  Argument operator()(const Sizes& sizes) {
    Argument::List list;
    for (const Size& size : sizes) list.push_back((*this)(size));
    return {std::move(list)};
  }

  std::vector<Node*> operands;

 private:
  Builder& builder_;
};

Node* emitCall(Builder& builder, Call call, std::initializer_list<Given> given, Type type) {
  Arguments arguments(builder);
  for (const Given& argument : given) call.arguments.push_back(std::visit(arguments, argument));
  return builder.call(std::move(call), std::move(arguments.operands), std::move(type));
}

}  // namespace

Node* emit(Builder& builder, std::string target, std::initializer_list<Given> arguments,
           Type type) {
  Origin origin = builder.origin ? *builder.origin : Origin{};
  origin.op = target;
  const bool aliases = std::ranges::count(kViews, target) > 0;
  Node* node = emitCall(builder, {.target = std::move(target), .aliases = aliases}, arguments,
                        std::move(type));
  node->origin = std::make_shared<const Origin>(std::move(origin));
  return node;
}

Node* emitLibraryCall(Builder& builder, std::string target, std::initializer_list<Given> arguments,
                      Type type, std::string reason) {
  Call call{.target = std::move(target), .standsIn = true, .reason = std::move(reason)};
  return emitCall(builder, std::move(call), arguments, std::move(type));
}

Node* emitCopy(Builder& builder, Node* x, Type type) {
  const bool isChannelsLast = type.rank() == 4 && !hasStrides(type, contiguousStrides(type.shape));
  const Size format = isChannelsLast ? kChannelsLastFormat : kContiguousFormat;
  return emit(builder, "aten.clone.default", {x, format}, std::move(type));
}

bool isCallOf(const Node& node, std::string_view target) {
  return node.call && node.call->target == target && !node.call->keep &&
         node.effect() == Effect::None;
}

Node* operandAt(const Node& call, size_t position) {
  if (position >= call.call->arguments.size()) return nullptr;
  const auto* operand = call.call->arguments[position].as<Argument::Operand>();
  return operand ? call.input(operand->index) : nullptr;
}

std::optional<Sizes> integersAt(const Node& call, size_t position, size_t count) {
  const auto* list = call.call->arguments.at(position).as<Argument::List>();
  if (!list || (list->size() != count && list->size() != 1)) return std::nullopt;
  Sizes integers;
  for (size_t i = 0; i < count; ++i) {
    const auto* integer = (*list)[i % list->size()].as<int64_t>();
    if (!integer) return std::nullopt;
    integers.emplace_back(*integer);
  }
  return integers;
}

bool argumentIs(const Node& call, size_t position, const Argument& expected) {
  return position < call.call->arguments.size() && call.call->arguments[position] == expected;
}

bool isStatic(const Type& type) {
  std::vector<Symbol> symbols;
  type.collectSymbols(symbols);
  return symbols.empty();
}

bool hasStrides(const Type& type, const Sizes& strides) {
  for (int dim = 0; dim < type.rank(); ++dim) {
    if (type.shape[dim] != 1 && type.layout->strides[dim] != strides[dim]) return false;
  }
  return true;
}

Type channelsLast(Type type) {
  type.layout = Layout{denseStrides(type.shape, {0, 2, 3, 1})};
  return type;
}

Type contiguous(const Type& type) { return Type::tensor(type.dtype, type.shape, type.device); }

bool isImageConvolution(const Node& node) {
  const auto isImage = [](const Node* tensor) {
    return tensor && tensor->rank() == 4 && isFloat(tensor->dtype()) &&
           provablyAtMost(1, tensor->type.numel());
  };
  return isCallOf(node, "aten.convolution.default") && node.call->arguments.size() == 9 &&
         argumentIs(node, 6, {false}) && isImage(&node) && isImage(operandAt(node, 0)) &&
         isImage(operandAt(node, 1));
}

bool isOwnWork(const Node& node, const Options& options, const LibraryStrengths& libraries) {
  if (isImageConvolution(node)) {
    const Sizes& filters = operandAt(node, 1)->shape();
    const bool isDepthwise =
        filters[1] == 1 && filters[0] != 1 && filters[0] == operandAt(node, 0)->shape()[1];
    if (isDepthwise && !expanders::fitsAStencil(filters[2] * filters[3])) return false;
  }
  const expanders::Expander& expander = *expanders::expanderOf(&node);
  return !expanders::findVeto(node, expander, options) &&
         !expanders::findBetterLibrary(node, expander, node.input(0)->type, options, libraries);
}

}  // namespace gk::library
