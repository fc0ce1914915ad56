#include "passes/simplify.h"

#include <algorithm>
#include <cmath>

#include "ir/fold.h"
#include "passes/rewrite.h"

namespace gk {
namespace {

// The value of a tensor whose elements are all one constant.
std::optional<Scalar> splatOf(Node* node) {
  const Node* base = baseOf(node);
  return base->op == Op::Constant ? std::optional(base->value) : std::nullopt;
}

bool isSplat(Node* node, double value) {
  const auto splat = splatOf(node);
  return splat && bitsOf(*splat) == bitsOf(convert(value, node->dtype()));
}

Node* foldConstants(Builder& b, const Node& node) {
  std::vector<Scalar> operands;
  for (Node* input : node.inputs) {
    const auto splat = splatOf(input);
    if (!splat) return nullptr;
    operands.push_back(*splat);
  }
  const auto value = node.op == Op::Cast ? convert(operands[0], node.dtype())
                                         : fold(node.op, node.dtype(), operands);
  return value ? b.constant(*value, node.dtype()) : nullptr;
}

// Whether every value of `node` is one of the narrower `dtype`, as after a negation or a relu.
bool fitsIn(Node* node, DType dtype, int depth = 3) {
  if (const auto splat = splatOf(node)) return bitsOf(convert(*splat, dtype)) == bitsOf(*splat);
  if (node->op == Op::Cast) return widens(node->input(0)->dtype(), dtype);
  const Op op = node->op;
  const bool selects = op == Op::Maximum || op == Op::Minimum || op == Op::Where;
  const bool changesSign = isFloat(dtype) && (op == Op::Neg || op == Op::Abs);
  if (depth == 0 || !(selects || changesSign)) return false;
  return std::all_of(node->inputs.begin() + (op == Op::Where), node->inputs.end(),
                     [&](Node* input) { return fitsIn(input, dtype, depth - 1); });
}

Node* foldCastChain(Builder& b, const Node& outer) {
  const Node* inner = outer.input(0);
  if (inner->op != Op::Cast) return nullptr;
  Node* source = inner->input(0);
  const DType from = source->dtype(), via = inner->dtype(), to = outer.dtype();
  // An integer that is out of range wraps, but not by way of a float.
  if (isInteger(from) && isFloat(via) && isInteger(to) && !widens(from, to)) return nullptr;
  const bool isExact = widens(from, via) || (computeType(via) == from && fitsIn(source, via));
  return isExact ? b.cast(source, to) : nullptr;
}

// Looks only at short formulas, since CSE has yet to merge them.
bool isSameValue(Node* a, Node* b, int depth = 4) {
  if (a == b) return true;
  const bool isFormula =
      a->kind() == OpKind::Pointwise || a->kind() == OpKind::Reduce || a->op == Op::Constant;
  return isFormula && depth > 0 && a->op == b->op && a->type == b->type && a->dims == b->dims &&
         bitsOf(a->value) == bitsOf(b->value) && a->op != Op::Copy &&
         std::ranges::equal(a->inputs, b->inputs,
                            [&](Node* x, Node* y) { return isSameValue(x, y, depth - 1); });
}

// The other operand of a commutative op, if one is `identity`.
Node* otherOperand(const Node& node, double identity) {
  if (isSplat(node.input(1), identity)) return node.input(0);
  return isSplat(node.input(0), identity) ? node.input(1) : nullptr;
}

Node* multiplyByReciprocal(Builder& b, const Node& division, double divisor) {
  return b.pointwise(Op::Mul, {division.input(0), b.constant(1 / divisor, division.dtype())});
}

bool hasExactReciprocal(double value) {
  int exponent = 0;
  return std::fabs(std::frexp(value, &exponent)) == 0.5 && std::abs(exponent) < 100;
}

Node* foldIdentity(Builder& b, const Node& node) {
  Node* x = node.input(0);
  switch (node.op) {
    case Op::Cast:
      return foldCastChain(b, node);
    case Op::Add:
      return otherOperand(node, -0.0);
    case Op::Sub:
      if (isInteger(node.dtype()) && x->op == Op::Add && isSameValue(x->input(1), node.input(1)))
        return x->input(0);
      return isSplat(node.input(1), 0.0) ? x : nullptr;
    case Op::Mul:
      return otherOperand(node, 1);
    case Op::Div: {
      if (isSplat(node.input(1), 1)) return x;
      const double divisor = std::get<double>(splatOf(node.input(1)).value_or(0.0));
      return hasExactReciprocal(divisor) ? multiplyByReciprocal(b, node, divisor) : nullptr;
    }
    case Op::Fma: {
      Node* factor = otherOperand(node, 1);
      return factor ? b.pointwise(Op::Add, {factor, node.input(2)}) : nullptr;
    }
    case Op::And:
      return otherOperand(node, -1);
    case Op::Or:
    case Op::Xor:
      return otherOperand(node, 0);
    case Op::Neg:
    case Op::Not:
      return x->op == node.op ? x->input(0) : nullptr;
    case Op::Check:
      return isSplat(node.input(1), 1) ? x : nullptr;
    case Op::Where:
      if (splatOf(x)) return node.input(isSplat(x, 1) ? 1 : 2);
      if (node.input(1) == node.input(2)) return node.input(1);
      if (x->op != Op::Not) return nullptr;
      return b.pointwise(Op::Where, {x->input(0), node.input(2), node.input(1)});
    default:
      return nullptr;
  }
}

// Gives a rule's answer the shape of the node that it replaces.
Node* standIn(Builder& b, const Node& node, Node* replacement) {
  if (!replacement || replacement->type.device != node.type.device) return nullptr;
  return b.broadcast(replacement, node.shape());
}

Node* composeViews(Builder& b, const Node& outer) {
  const Node& inner = *outer.input(0);
  if (inner.op != outer.op) return nullptr;
  if (outer.op == Op::Reshape) {
    const bool losesLayout =
        outer.type.layout && !reshapedLayout(inner.input(0)->type, outer.shape());
    return losesLayout ? nullptr : b.reshape(inner.input(0), outer.shape());
  }
  Sizes starts = inner.starts;
  for (int d = 0; d < inner.rank(); ++d) {
    const int source = inner.dims[d];
    if (source >= 0) starts[source] = starts[source] + inner.steps[d] * outer.starts[d];
  }
  std::vector<int> dims = outer.dims;
  Sizes steps = outer.steps;
  for (int j = 0; j < outer.rank(); ++j) {
    const int d = outer.dims[j];
    if (d < 0) continue;
    dims[j] = inner.dims[d];
    steps[j] = dims[j] < 0 ? 0 : steps[j] * inner.steps[d];
  }
  return b.view(inner.input(0), outer.shape(), dims, steps, starts);
}

// Whether `node`, broadcast to `shape`, is each element's coordinate along `dim`.
bool isCoordinate(const Node& node, const Sizes& shape, int dim) {
  if (node.rank() != std::ssize(shape) - dim || node.type.numel() != shape[dim]) return false;
  return node.op == Op::Iota ||
         (node.op == Op::View && node.input(0)->op == Op::Iota && node.dims[0] == 0 &&
          node.starts[0] == 0 && node.steps[0] == 1 && node.shape()[0] == shape[dim]);
}

// A sum over where(coordinate == index, value, 0) has one term. A cross entropy's gradient has one.
Node* foldOneHotSum(Builder& b, const Node& sum) {
  const Node* row = sum.input(0)->op == Op::Cast ? sum.input(0)->input(0) : sum.input(0);
  if (sum.dims.size() != 1 || row->op != Op::Where || row->input(0)->op != Op::Eq) return nullptr;
  const int dim = sum.dims[0];
  Node *index = row->input(0)->input(1), *value = row->input(1);
  if (!isCoordinate(*row->input(0)->input(0), row->shape(), dim) || !isSplat(row->input(2), 0.0) ||
      index->shape() != sum.shape() || value->shape() != sum.shape()) {
    return nullptr;
  }
  Node* isInRow =
      b.pointwise(Op::And, {b.pointwise(Op::Le, {b.constant(int64_t{0}, DType::I64), index}),
                            b.pointwise(Op::Lt, {index, b.sizeValue(row->shape()[dim])})});
  Node* zero = b.constant(0.0, sum.dtype());
  Node* term = b.pointwise(Op::Where, {isInRow, b.cast(value, sum.dtype()), zero});
  // The sum turned -0.0 into 0.0.
  return b.pointwise(Op::Add, {term, zero});
}

Node* simplifyNode(Builder& b, const Node& node) {
  if (node.op == Op::Sum) return foldOneHotSum(b, node);
  if (node.kind() == OpKind::View) return composeViews(b, node);
  if (node.kind() != OpKind::Pointwise || node.op == Op::Copy) return nullptr;
  Node* folded = foldConstants(b, node);
  return standIn(b, node, folded ? folded : foldIdentity(b, node));
}

Node* contract(Builder& b, const Node& sum) {
  for (const int side : {0, 1}) {
    const Node* product = sum.input(side);
    if (product->op != Op::Mul) continue;
    return b.pointwise(Op::Fma, {product->input(0), product->input(1), sum.input(1 - side)});
  }
  return nullptr;
}

Node* relaxNode(Builder& b, const Node& node) {
  if (!isFloat(node.dtype())) return nullptr;
  if (node.op == Op::Add) return contract(b, node);
  if (node.op == Op::Div) {
    const double divisor = std::get<double>(splatOf(node.input(1)).value_or(0.0));
    const bool isNormal = std::isnormal(static_cast<float>(1 / divisor));
    return isNormal ? multiplyByReciprocal(b, node, divisor) : nullptr;
  }
  if (node.op != Op::Cast) return nullptr;
  const Node* inner = node.input(0);
  const bool roundTrips =
      inner->op == Op::Cast && isHalf(inner->dtype()) && inner->input(0)->dtype() == node.dtype();
  return roundTrips ? inner->input(0) : nullptr;
}

}  // namespace

bool simplify(Graph& graph) { return rewrite(graph, simplifyNode); }

bool relaxPrecision(Graph& graph) {
  return rewrite(graph,
                 [](Builder& b, const Node& node) { return standIn(b, node, relaxNode(b, node)); });
}

}  // namespace gk
