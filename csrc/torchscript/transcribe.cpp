#include "torchscript/transcribe.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/ir/ir.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "operators/effects.h"
#include "operators/schema.h"
#include "support/text.h"

namespace gk::jit {
namespace {

namespace prim = c10::prim;
namespace ts = torch::jit;

constexpr c10::Symbol kPurePrimitives[] = {
    prim::Constant,      prim::ConstantChunk, prim::GetAttr,    prim::ListConstruct,
    prim::ListUnpack,    prim::NumToTensor,   prim::TupleIndex, prim::TupleConstruct,
    prim::TupleUnpack,   prim::device,        prim::dtype,      prim::unchecked_cast,
    prim::Uninitialized,
};

// Whether it has no effect beyond those that deriveEffects() finds in its schema.
bool isWellBehaved(const ts::Node& node) {
  if (!node.kind().is_aten()) return std::ranges::count(kPurePrimitives, node.kind()) > 0;
  const ts::Operator* op = node.maybeOperator();
  return op && op->aliasAnalysisKind() != c10::AliasAnalysisKind::CONSERVATIVE &&
         !node.hasSideEffects();
}

// The name of the operator that it calls, if the dispatcher has that. Some exist only in
// TorchScript.
std::optional<std::string> targetOf(const ts::Node& node) {
  const c10::FunctionSchema* schema = node.kind().is_aten() ? node.maybeSchema() : nullptr;
  if (!schema) return std::nullopt;
  const auto op = c10::Dispatcher::singleton().findSchema(schema->operator_name());
  if (!op || !op->hasComputedKernelForDispatchKey(c10::DispatchKey::CPU) ||
      op->schema().arguments().size() != node.inputs().size()) {
    return std::nullopt;
  }
  const std::string& overload = schema->overload_name();
  return str("aten.", node.kind().toUnqualString(), '.', overload.empty() ? "default" : overload);
}

// Whether nothing writes the list, or could keep it to write it later.
bool isOnlyRead(const ts::Value& list) {
  return std::ranges::all_of(list.uses(), [](const ts::Use& use) {
    return targetOf(*use.user) && !use.user->schema().arguments()[use.offset].alias_info();
  });
}

// Only an ATen op's list is new. Any other might be written before it is unpacked.
ts::Node* unpackingOf(ts::Node& node) {
  if (!targetOf(node) || node.outputs().size() != 1 || node.output()->uses().size() != 1) {
    return nullptr;
  }
  ts::Node* user = node.output()->uses()[0].user;
  return user->kind() == prim::ListUnpack && user->owningBlock() == node.owningBlock() ? user
                                                                                       : nullptr;
}

ValueKind valueKindOf(const ts::Value& value) {
  if (value.type()->isSubtypeOf(*c10::OptionalType::ofTensor())) return ValueKind::Tensor;
  if (value.type()->kind() == c10::TypeKind::IntType) return ValueKind::Integer;
  return value.type()->kind() == c10::TypeKind::FloatType ? ValueKind::Real : ValueKind::Other;
}

class Transcriber {
 public:
  explicit Transcriber(ts::Block& block) : block_(block) {}

  BlockTranscription run() && {
    const std::vector<ts::Node*> nodes(block_.nodes().begin(), block_.nodes().end());
    for (ts::Node* node : nodes) {
      if (node->kind() == prim::ListConstruct && isOnlyRead(*node->output())) distribute(*node);
    }
    for (ts::Node* node : block_.nodes()) {
      if (!attached_.contains(node)) visit(*node);
    }
    for (ts::Value* output : block_.outputs()) result_.graph.outputs.push_back(imageOf(output));
    return std::move(result_);
  }

 private:
  // Puts a copy of the list right before each user.
  void distribute(ts::Node& list) {
    for (const ts::Use& use : ts::use_list(list.output()->uses())) {
      ts::Node* copy =
          list.owningGraph()->createClone(&list, std::identity())->insertBefore(use.user);
      use.user->replaceInput(use.offset, copy->output());
      attached_.insert(copy);
    }
    list.destroy();
  }

  void visit(ts::Node& node) {
    std::vector<ts::Node*> statement;
    std::vector<Node*> operands;
    Call call = callOf(node, statement, operands);
    if (!isWellBehaved(node)) call.effect = Effect::Barrier;
    statement.push_back(&node);
    c10::ArrayRef<ts::Value*> results = node.outputs();
    ts::Node* unpacking = unpackingOf(node);
    if (unpacking) {
      attached_.insert(statement.emplace_back(unpacking));
      results = unpacking->outputs();
    }
    const bool isTuple = unpacking || results.size() != 1 || node.kind() == prim::ConstantChunk;
    Node* image = add({.op = Op::Call,
                       .inputs = std::move(operands),
                       .call = std::make_shared<const Call>(std::move(call))},
                      isTuple ? nullptr : results[0]);
    result_.statements.back() = std::move(statement);
    for (int i = 0; isTuple && i < std::ssize(results); ++i) {
      add({.op = Op::Item, .inputs = {image}, .dims = {i}}, results[i]);
    }
  }

  Call callOf(ts::Node& node, std::vector<ts::Node*>& lists, std::vector<Node*>& operands) {
    Call call{targetOf(node).value_or("torchscript.node")};
    for (ts::Value* input : node.inputs())
      call.arguments.push_back(argumentOf(input, lists, operands));
    for (ts::Block* inner : node.blocks()) capture(*inner, operands);
    if (node.kind() == prim::ConstantChunk) {
      call.target = "aten.chunk.default";
      call.arguments.insert(call.arguments.end(),
                            {{node.i(c10::attr::chunks)}, {node.i(c10::attr::dim)}});
      call.aliases = true;
    } else if (const c10::FunctionSchema* schema = node.maybeSchema()) {
      deriveEffects(*schema, call);
    }
    return call;
  }

  Argument argumentOf(ts::Value* value, std::vector<ts::Node*>& lists,
                      std::vector<Node*>& operands) {
    ts::Node* source = value->node();
    if (source->kind() == prim::ListConstruct && attached_.contains(source)) {
      lists.push_back(source);
      Argument::List elements;
      for (ts::Value* x : source->inputs()) elements.push_back(argumentOf(x, lists, operands));
      return {std::move(elements)};
    }
    if (const std::optional<c10::IValue> constant = ts::toIValue(value)) {
      if (std::optional<Argument> literal = literalOf(*constant)) return *literal;
    }
    operands.push_back(imageOf(value));
    return {Argument::Operand{static_cast<int>(operands.size()) - 1}};
  }

  // A loop or a branch reads whatever its blocks read from this one.
  void capture(ts::Block& inner, std::vector<Node*>& operands) {
    const auto read = [&](c10::ArrayRef<ts::Value*> values) {
      for (ts::Value* value : values) {
        if (value->node()->owningBlock() == &block_) operands.push_back(imageOf(value));
      }
    };
    for (ts::Node* node : inner.nodes()) {
      read(node->inputs());
      for (ts::Block* innermost : node->blocks()) capture(*innermost, operands);
    }
    read(inner.outputs());
  }

  Node* imageOf(ts::Value* value) {
    const auto known = images_.find(value);
    return known != images_.end() ? known->second : add({.op = Op::Input}, value);
  }

  Node* add(Node node, ts::Value* value) {
    Node* image = result_.graph.add(std::move(node));
    if (value) images_[value] = image;
    result_.kinds.push_back(value ? valueKindOf(*value) : ValueKind::Other);
    result_.values.push_back(value);
    result_.statements.emplace_back();
    return image;
  }

  ts::Block& block_;
  BlockTranscription result_;
  std::unordered_map<const ts::Value*, Node*> images_;
  // The nodes that are part of another's statement.
  std::unordered_set<const ts::Node*> attached_;
};

}  // namespace

BlockTranscription transcribe(ts::Block& block) { return Transcriber(block).run(); }

bool mayWriteTensors(const ts::Node& node) {
  const c10::FunctionSchema* schema = node.maybeSchema();
  if (!schema) {
    return node.kind() == prim::CallMethod || node.kind() == prim::CallFunction ||
           node.kind() == prim::PythonOp || node.kind() == prim::fork;
  }
  return std::ranges::any_of(schema->arguments(), [](const c10::Argument& argument) {
    // TorchScript's own list operations are generic, and write the list alone.
    return argument.alias_info() && argument.alias_info()->isWrite() &&
           !argument.type()->hasFreeVariables();
  });
}

}  // namespace gk::jit
