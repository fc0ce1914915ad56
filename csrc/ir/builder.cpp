#include "ir/builder.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace gk {
namespace {

std::vector<int> identityDims(int rank) {
  std::vector<int> dims(rank);
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

// A view of `x` that changes nothing, for the caller to edit.
struct ViewParts {
  explicit ViewParts(const Node* x)
      : shape(x->shape()), dims(identityDims(x->rank())), steps(x->rank(), 1), starts(x->rank()) {}

  Node* build(Builder& builder, Node* x) {
    return builder.view(x, std::move(shape), std::move(dims), std::move(steps), std::move(starts));
  }
  void insert(int dim, const Size& size) {
    shape.insert(shape.begin() + dim, size);
    dims.insert(dims.begin() + dim, -1);
    steps.insert(steps.begin() + dim, 0);
  }

  Sizes shape;
  std::vector<int> dims;
  Sizes steps, starts;
};

}  // namespace

Node* Builder::add(Node node) {
  node.origin = origin;
  return graph_.add(std::move(node));
}

Type Builder::resultType(DType dtype, Sizes shape, const std::vector<Node*>& operands) const {
  std::vector<const Type*> types;
  for (const Node* operand : operands) types.push_back(&operand->type);
  Layout layout{denseStrides(shape, dimensionOrder(shape, types))};
  return {Type::Kind::Tensor, dtype, device, std::move(shape), std::move(layout)};
}

Node* Builder::constant(Scalar value, DType dtype) {
  return add({.op = Op::Constant,
              .type = Type::tensor(dtype, {}, device),
              .value = convert(value, dtype)});
}

Node* Builder::sizeValue(const Size& size) {
  if (size.isConstant()) return constant(size.constant(), DType::I64);
  return add({.op = Op::SizeValue, .type = Type::tensor(DType::I64, {}, device), .starts = {size}});
}

Node* Builder::iota(const Size& length) {
  return add({.op = Op::Iota, .type = Type::tensor(DType::I64, {length}, device)});
}

Node* Builder::respellToBroadcast(Node* x, const Sizes& shape) {
  Sizes spelled(shape.end() - x->rank(), shape.end());
  for (int d = 0; d < x->rank(); ++d) {
    if (x->shape()[d] == 1) spelled[d] = 1;
  }
  return respell(x, spelled);
}

Node* Builder::pointwise(Op op, std::vector<Node*> operands) {
  Sizes shape;
  for (const Node* operand : operands) shape = broadcastShapes(shape, operand->shape());
  for (Node*& operand : operands) operand = respellToBroadcast(operand, shape);
  DType dtype = operands[op == Op::Where ? 1 : 0]->dtype();
  if (defOf(op).predicate) dtype = DType::Bool;
  if (op == Op::Uniform) dtype = DType::F32;
  Type type = resultType(dtype, std::move(shape), operands);
  return add({.op = op, .type = std::move(type), .inputs = std::move(operands)});
}

Node* Builder::cast(Node* x, DType dtype) {
  if (x->dtype() == dtype) return x;
  return add({.op = Op::Cast, .type = resultType(dtype, x->shape(), {x}), .inputs = {x}});
}

Node* Builder::check(Node* x, Node* holds, Fault fault) {
  Node* checked = pointwise(Op::Check, {x, holds});
  checked->fault = fault;
  return checked;
}

Node* Builder::copy(Node* x, Sizes strides) {
  Type type{Type::Kind::Tensor, x->dtype(), device, x->shape(), Layout{std::move(strides)}};
  return add({.op = Op::Copy, .type = std::move(type), .inputs = {x}});
}

Node* Builder::assign(Node* destination, Node* x) {
  x = broadcast(x, destination->shape());
  return add({.op = Op::Assign, .type = destination->type, .inputs = {destination, x}});
}

Node* Builder::reduce(Op op, Node* x, std::vector<int> dims) {
  if (dims.empty()) return x;
  std::ranges::sort(dims);
  Sizes shape = x->shape();
  for (const int dim : dims) shape[dim] = 1;
  Type type = Type::tensor(x->dtype(), std::move(shape), device);
  return add({.op = op, .type = std::move(type), .inputs = {x}, .dims = std::move(dims)});
}

Node* Builder::scan(Op op, Node* x, int dim) {
  return add({.op = op,
              .type = Type::tensor(x->dtype(), x->shape(), device),
              .inputs = {x},
              .dims = {dim}});
}

Node* Builder::contract(Node* a, Node* b, int termRank) {
  const int rank = a->rank() - termRank;
  for (int d = rank; d < a->rank(); ++d) requireEqual(a->shape(), d, b->shape(), d);
  Sizes shape = broadcastShapes(a->shape(), b->shape());
  std::vector<Node*> operands{a, b};
  for (Node*& operand : operands) operand = respellToBroadcast(operand, shape);
  shape.resize(rank);
  return add({.op = Op::Contract,
              .type = Type::tensor(computeType(a->dtype()), std::move(shape), device),
              .inputs = std::move(operands)});
}

Node* Builder::addView(Node node) {
  node.type.kind = Type::Kind::Tensor;
  node.type.dtype = node.input(0)->dtype();
  node.type.device = node.input(0)->type.device;
  node.type.layout = derivedLayout(node);
  return add(std::move(node));
}

Node* Builder::view(Node* x, Sizes shape, std::vector<int> dims, Sizes steps, Sizes starts) {
  const ViewParts same(x);
  if (shape == same.shape && dims == same.dims && steps == same.steps && starts == same.starts) {
    return x;
  }
  return addView({.op = Op::View,
                  .type = {.shape = std::move(shape)},
                  .inputs = {x},
                  .dims = std::move(dims),
                  .starts = std::move(starts),
                  .steps = std::move(steps)});
}

Node* Builder::permute(Node* x, const std::vector<int>& order) {
  ViewParts parts(x);
  parts.dims = order;
  for (int d = 0; d < x->rank(); ++d) parts.shape[d] = x->shape()[order[d]];
  return parts.build(*this, x);
}

Node* Builder::slice(Node* x, int dim, const Size& start, const Size& length, const Size& step) {
  ViewParts parts(x);
  parts.shape[dim] = length;
  parts.starts[dim] = start;
  parts.steps[dim] = step;
  return parts.build(*this, x);
}

Node* Builder::select(Node* x, int dim, const Size& index) {
  ViewParts parts(x);
  parts.starts[dim] = index;
  parts.shape.erase(parts.shape.begin() + dim);
  parts.dims.erase(parts.dims.begin() + dim);
  parts.steps.pop_back();
  return parts.build(*this, x);
}

Node* Builder::unsqueeze(Node* x, int dim) {
  ViewParts parts(x);
  parts.insert(dim, 1);
  return parts.build(*this, x);
}

Node* Builder::broadcast(Node* x, const Sizes& shape) {
  const int missing = static_cast<int>(shape.size()) - x->rank();
  if (missing < 0) {
    throw BadInput(origin ? origin->op : "broadcast", ": shape [", join(x->shape()),
                   "] has more dimensions than [", join(shape), "]");
  }
  ViewParts parts(x);
  for (int d = 0; d < x->rank(); ++d) {
    if (x->shape()[d] == 1 && shape[missing + d] != 1) {
      parts.dims[d] = -1;
      parts.steps[d] = 0;
    } else {
      requireEqual(x->shape(), d, shape, missing + d);
    }
  }
  for (int d = 0; d < missing; ++d) parts.insert(0, 1);
  parts.shape = shape;
  return parts.build(*this, x);
}

Node* Builder::respell(Node* x, const Sizes& shape) {
  if (shape == x->shape()) return x;
  ViewParts parts(x);
  parts.shape = shape;
  return parts.build(*this, x);
}

Node* Builder::reshape(Node* x, Sizes shape) {
  if (shape == x->shape()) return x;
  require(x->type.numel(), product(shape), x->shape(), shape);
  return addView({.op = Op::Reshape, .type = {.shape = std::move(shape)}, .inputs = {x}});
}

Node* Builder::concat(std::vector<Node*> parts, int dim) {
  if (parts.size() == 1) return parts[0];
  const Sizes first = parts[0]->shape();
  Sizes shape = first;
  Size length = 0;
  for (Node*& part : parts) {
    require(part->rank(), std::ssize(first), first, part->shape());
    for (int d = 0; d < part->rank(); ++d) {
      if (d != dim) requireEqual(first, d, part->shape(), d);
    }
    shape[dim] = part->shape()[dim];
    length = length + shape[dim];
    part = respell(part, shape);
  }
  shape[dim] = length;
  Type type = Type::tensor(parts[0]->dtype(), std::move(shape), device);
  return add(
      {.op = Op::Concat, .type = std::move(type), .inputs = std::move(parts), .dims = {dim}});
}

Node* Builder::pad(Node* x, Node* fill, Sizes before, Sizes shape) {
  if (shape == x->shape() && before == Sizes(shape.size())) return x;
  return add({.op = Op::Pad,
              .type = resultType(x->dtype(), std::move(shape), {x}),
              .inputs = {x, fill},
              .starts = std::move(before)});
}

Node* Builder::gather(Node* x, std::vector<int> dims, const std::vector<Node*>& indices,
                      Sizes shape) {
  std::vector<Node*> operands{x};
  for (Node* index : indices) operands.push_back(broadcast(index, shape));
  return add({.op = Op::Gather,
              .type = Type::tensor(x->dtype(), std::move(shape), device),
              .inputs = std::move(operands),
              .dims = std::move(dims)});
}

Node* Builder::scatter(Op op, Node* destination, Node* values, std::vector<int> dims,
                       const std::vector<Node*>& indices) {
  std::vector<Node*> operands{destination, values};
  for (Node* index : indices) operands.push_back(broadcast(index, values->shape()));
  return add({.op = op,
              .type = baseOf(destination)->type,
              .inputs = std::move(operands),
              .dims = std::move(dims)});
}

Node* Builder::overwrite(Node* destination, Node* values) {
  return scatter(Op::Scatter, destination, broadcast(values, destination->shape()),
                 identityDims(destination->rank()));
}

Node* Builder::viewLike(const Node& view, Node* x) {
  Node copy = view;
  copy.inputs = {x};
  return addView(std::move(copy));
}

Node* Builder::call(Call call, std::vector<Node*> operands, Type type) {
  return add({.op = Op::Call,
              .type = std::move(type),
              .inputs = std::move(operands),
              .call = std::make_shared<const Call>(std::move(call))});
}

Node* Builder::item(Node* tuple, int index, Type type) {
  return add({.op = Op::Item, .type = std::move(type), .inputs = {tuple}, .dims = {index}});
}

Sizes Builder::broadcastShapes(const Sizes& a, const Sizes& b) {
  Sizes shape = a.size() >= b.size() ? a : b;
  for (int back = 1; back <= std::min(std::ssize(a), std::ssize(b)); ++back) {
    const int aDim = static_cast<int>(a.size()) - back;
    const int bDim = static_cast<int>(b.size()) - back;
    if (a[aDim] != 1 && b[bDim] != 1) requireEqual(a, aDim, b, bDim);
    const bool takesB = a[aDim] == 1 || (b[bDim] != 1 && b[bDim].isConstant());
    shape[shape.size() - back] = takesB ? b[bDim] : a[aDim];
  }
  return shape;
}

void Builder::requireEqual(const Sizes& a, int aDim, const Sizes& b, int bDim) {
  require(a[aDim], b[bDim], a, b);
}

void Builder::require(const Size& left, const Size& right, const Sizes& a, const Sizes& b) {
  if (left == right) return;
  const std::string op = origin ? origin->op : "a primitive";
  if (provablyAtMost(left + 1, right) || provablyAtMost(right + 1, left)) {
    throw BadInput(op, ": shapes [", join(a), "] and [", join(b), "] do not fit together");
  }
  const bool isKnown = std::ranges::any_of(graph_.requirements, [&](const Requirement& known) {
    return known.left == left && known.right == right;
  });
  if (!isKnown) graph_.requirements.push_back({left, right, op, a, b});
}

}  // namespace gk
