#include "ir/verify.h"

#include <algorithm>

#include "support/text.h"

namespace gk {
namespace {

struct Defect {
  std::string message;
};

void expect(bool holds, const char* message) {
  if (!holds) throw Defect{message};
}

bool isIn(int value, int begin, size_t end) {
  return value >= begin && value < static_cast<int>(end);
}

bool broadcastsTo(const Sizes& from, const Sizes& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](const Size& a, const Size& b) { return a == 1 || a == b; });
}

void verifyDomain(Op op, DType dtype) {
  expect(dtype == computeType(dtype), "it needs operands of a compute type");
  const Domain domain = dtype == DType::Bool ? kBools : isFloat(dtype) ? kFloats : kIntegers;
  expect((defOf(op).domain & domain) != 0, "it does not take this dtype");
}

void verifyArgument(const Argument& argument, const Node& call) {
  if (const auto* operand = argument.as<Argument::Operand>()) {
    expect(isIn(operand->index, 0, call.inputs.size()), "an argument names no operand");
  } else if (const auto* list = argument.as<Argument::List>()) {
    for (const Argument& item : *list) verifyArgument(item, call);
  }
}

void verifyFused(const Node& node) {
  expect(node.body != nullptr, "it has no body");
  const Graph& body = *node.body;
  if (auto defect = findDefect(body)) throw Defect{"in its body, " + *defect};
  expect(node.dims.size() == body.outputs.size(), "each result needs a loop nest");
  expect(std::ranges::equal(node.inputs, body.inputs(), {}, &Node::type, &Node::type),
         "its operands differ from its body's inputs");
  for (const Node* inner : body.nodes()) {
    expect(inner->op == Op::Input || inner->kind() != OpKind::Structure, "it holds a call");
  }
}

void verifyStructure(const Node& node) {
  if (node.op == Op::Call) {
    expect(node.call != nullptr, "it has no target");
    for (const Argument& argument : node.call->arguments) verifyArgument(argument, node);
  } else if (node.op == Op::Item) {
    expect(node.dims.size() == 1 && node.dims[0] >= 0, "it needs one position");
    const Node* tuple = node.input(0);
    expect(tuple->type.kind == Type::Kind::Opaque, "its operand is no tuple");
    expect(!tuple->body || isIn(node.dims[0], 0, tuple->body->outputs.size()), "no such result");
  } else if (node.op == Op::HostSize) {
    expect(node.type.kind == Type::Kind::Int, "it must be an integer");
  } else if (node.op == Op::Fused) {
    verifyFused(node);
  }
}

void verifySource(const Node& node) {
  expect(node.rank() == (node.op == Op::Iota ? 1 : 0), "its rank is wrong");
  if (node.op == Op::Constant) {
    expect(std::holds_alternative<double>(node.value) == isFloat(node.dtype()),
           "its value is not of its dtype");
  } else {
    expect(node.dtype() == DType::I64, "it must be an i64");
    expect(node.op == Op::Iota || node.starts.size() == 1, "it needs one size");
  }
}

void verifyPointwise(const Node& node) {
  for (const Node* input : node.inputs) {
    expect(broadcastsTo(input->shape(), node.shape()), "an operand does not broadcast to it");
  }
  const auto dtypeOf = [&](int i) { return node.input(i)->dtype(); };
  switch (node.op) {
    case Op::Cast:
      return;
    case Op::Copy:
      return expect(dtypeOf(0) == node.dtype(), "it changes the dtype");
    case Op::Where:
      expect(dtypeOf(0) == DType::Bool, "its condition must be a bool");
      return expect(dtypeOf(1) == node.dtype() && dtypeOf(2) == node.dtype(), "its dtypes differ");
    case Op::Check:
      expect(dtypeOf(1) == DType::Bool, "its condition must be a bool");
      return expect(dtypeOf(0) == node.dtype(), "it changes the dtype");
    case Op::Uniform:
      return expect(
          dtypeOf(0) == DType::I64 && dtypeOf(1) == DType::I64 && node.dtype() == DType::F32,
          "it makes an f32 of two i64s");
    default:
      for (const Node* input : node.inputs)
        expect(input->dtype() == dtypeOf(0), "its dtypes differ");
      expect(node.dtype() == (defOf(node.op).predicate ? DType::Bool : dtypeOf(0)),
             "its result has the wrong dtype");
      verifyDomain(node.op, dtypeOf(0));
  }
}

void verifyConcat(const Node& node) {
  expect(node.dims.size() == 1 && isIn(node.dims[0], 0, node.rank()), "it needs one dimension");
  const int dim = node.dims[0];
  Sizes shape = node.shape();
  for (const Node* part : node.inputs) {
    expect(part->rank() == node.rank() && part->dtype() == node.dtype(), "its parts differ");
    shape[dim] = part->shape()[dim];
    expect(part->shape() == shape, "its parts do not line up");
  }
}

// Of a Gather or a Scatter that runs over `shape`.
void verifyIndices(const Node& node, int firstIndex, const Sizes& shape) {
  const std::span indices = std::span(node.inputs).subspan(firstIndex);
  expect(std::ssize(node.dims) == node.input(0)->rank(), "it needs a dim per source dimension");
  for (const int dim : node.dims) expect(isIn(dim, -1, shape.size()), "a dim is out of range");
  expect(std::ranges::count(node.dims, -1) == std::ssize(indices), "an index is missing");
  for (const Node* index : indices) {
    expect(index->dtype() == DType::I64 && broadcastsTo(index->shape(), shape),
           "an index must be an i64 that broadcasts to it");
  }
}

void verifyIndexMap(const Node& node) {
  expect(!node.inputs.empty(), "it needs an operand");
  const Node& source = *node.input(0);
  const size_t rank = node.rank();
  const size_t sourceRank = source.rank();
  expect(source.dtype() == node.dtype(), "it changes the dtype");
  if (node.op == Op::View) {
    expect(
        node.dims.size() == rank && node.steps.size() == rank && node.starts.size() == sourceRank,
        "it needs a dim and a step per dimension, and a start per source dimension");
    for (const int dim : node.dims) expect(isIn(dim, -1, sourceRank), "a dim is out of range");
  } else if (node.op == Op::Reshape) {
    const Size difference = source.type.numel() - node.type.numel();
    expect(difference == 0 || !difference.isConstant(), "it changes the number of elements");
  } else if (node.op == Op::Concat) {
    verifyConcat(node);
  } else if (node.op == Op::Pad) {
    expect(rank == sourceRank && node.starts.size() == rank, "it needs a start per dimension");
    expect(node.input(1)->rank() == 0 && node.input(1)->dtype() == node.dtype(),
           "its fill is wrong");
  } else {
    verifyIndices(node, 1, node.shape());
  }
}

void verifyWrite(const Node& node) {
  expect(!node.inputs.empty() && node.input(0)->type.layout, "its destination has no strides");
  expect(node.type == destinationOf(&node)->type, "its type is not that of its base");
}

void verifyScatter(const Node& node) {
  expect(node.inputs.size() >= 2, "it needs a destination and values");
  verifyWrite(node);
  const Node& values = *node.input(1);
  expect(values.dtype() == node.dtype(), "it changes the dtype");
  verifyIndices(node, 2, values.shape());
  if (node.op != Op::Scatter) verifyDomain(node.op, node.dtype());
  if (node.inputs.size() > 2) return;
  expect(node.op == Op::Scatter, "it combines, and needs an index");
  for (int dim = 0; dim < values.rank(); ++dim)
    expect(std::ranges::count(node.dims, dim) > 0, "its values meet, and it needs an index");
}

void verifyReduction(const Node& node) {
  const Node& source = *node.input(0);
  verifyDomain(node.op, node.dtype());
  expect(source.dtype() == node.dtype(), "it changes the dtype");
  expect(node.kind() == OpKind::Reduce ? !node.dims.empty() : node.dims.size() == 1,
         "it has the wrong number of dims");
  expect(std::ranges::adjacent_find(node.dims, std::greater_equal<>()) == node.dims.end(),
         "its dims must ascend");
  Sizes shape = source.shape();
  for (const int dim : node.dims) {
    expect(isIn(dim, 0, shape.size()), "a dim is out of range");
    if (node.kind() == OpKind::Reduce) shape[dim] = 1;
  }
  expect(shape == node.shape(), "its shape is wrong");
}

void verifyContraction(const Node& node) {
  const bool isOfBytes = node.dtype() == DType::I32;
  if (!isOfBytes) verifyDomain(node.op, node.dtype());
  const Sizes& left = node.input(0)->shape();
  expect(std::ssize(left) > node.rank(), "it has no terms");
  Sizes whole = node.shape();
  whole.insert(whole.end(), left.begin() + node.rank(), left.end());
  for (const Node* factor : node.inputs) {
    const Sizes& shape = factor->shape();
    expect(factor->dtype() == (isOfBytes ? DType::I8 : node.dtype()), "it changes the dtype");
    expect(shape.size() == whole.size() && broadcastsTo(shape, whole) &&
               std::equal(shape.begin() + node.rank(), shape.end(), left.begin() + node.rank()),
           "its operands do not line up");
  }
}

void verifyNode(const Node& node) {
  const OpDef& def = defOf(node.op);
  expect(def.arity < 0 || def.arity == std::ssize(node.inputs), "it has the wrong operand count");
  expect(!node.type.layout || node.type.layout->strides.size() == node.shape().size(),
         "it needs one stride per dimension");
  expect(!node.type.isTensor() || node.type.layout || def.kind == OpKind::View, "it has no layout");
  if (node.call && node.call->writes) verifyWrite(node);
  if (def.kind == OpKind::Structure) return verifyStructure(node);

  expect(node.type.isTensor(), "a primitive must be a tensor");
  expect(node.dtype() < DType::Other || def.kind == OpKind::View, "no kernel takes its dtype");
  for (const Node* input : node.inputs) expect(input->type.isTensor(), "an operand is no tensor");
  switch (def.kind) {
    case OpKind::Source:
      return verifySource(node);
    case OpKind::Pointwise:
      return verifyPointwise(node);
    case OpKind::Reduce:
    case OpKind::Scan:
      return verifyReduction(node);
    case OpKind::Contraction:
      return verifyContraction(node);
    case OpKind::Scatter:
      return verifyScatter(node);
    case OpKind::Write:
      expect(node.input(0)->op == Op::Input, "its destination must be an input");
      return expect(node.input(1)->dtype() == node.input(0)->dtype() &&
                        broadcastsTo(node.input(1)->shape(), node.input(0)->shape()),
                    "its value does not fit its destination");
    default:
      return verifyIndexMap(node);
  }
}

bool isAmongFirst(const Graph& graph, const Node* node, size_t count) {
  return node && isIn(node->id, 0, count) && graph.nodes()[node->id] == node;
}

}  // namespace

std::optional<std::string> findDefect(const Graph& graph) {
  for (size_t position = 0; position < graph.size(); ++position) {
    const Node& node = *graph.nodes()[position];
    try {
      for (const Node* input : node.inputs) {
        expect(isAmongFirst(graph, input, position), "an operand is not defined before it");
      }
      verifyNode(node);
    } catch (const Defect& defect) {
      return str("node ", position, " (", node.name.empty() ? "" : "%" + node.name + " = ", node.op,
                 node.origin ? " from " + node.origin->op : "", "): ", defect.message);
    }
  }
  for (const Node* output : graph.outputs) {
    if (!isAmongFirst(graph, output, graph.size())) return "an output is not in the graph";
  }
  return std::nullopt;
}

}  // namespace gk
