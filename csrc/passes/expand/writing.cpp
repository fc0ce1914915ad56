#include "passes/expand/writing.h"

#include <algorithm>

namespace gk::expanders {
namespace {

// A write in place is a kernel of its own, and stands between those on either side. That pays once
// the rest of a stored tensor is this many times as large, and not tiny.
constexpr int64_t kSmallShare = 8, kFewestElements = 1024;

bool comesFromWrite(const Node* node) {
  while (node->kind() == OpKind::View || node->op == Op::Copy) node = node->input(0);
  return isWrite(node);
}

// The strides under which the write could take over the memory of `x`.
std::optional<Sizes> stridesToTakeOver(Node* x) {
  if (x->op == Op::Copy && isWrite(x->input(0))) x = x->input(0);
  const bool isWhole = x->type.numel() == baseOf(x)->type.numel() && hasDistinctAddresses(x->type);
  return isWhole ? std::optional(x->type.layout->strides) : std::nullopt;
}

}  // namespace

Value writable(const Site& s, Value x) {
  if (s.destination() == Destination::Input) {
    if (const auto strides = stridesToTakeOver(x.node())) return laidOut(x, *strides);
  }
  const Type* result = s.expected();
  if (result && result->shape == x.shape() && hasDistinctAddresses(*result))
    return laidOut(x, result->layout->strides);
  return laidOut(x, denseStrides(x.shape(), dimensionOrder(x.shape(), {&x.node()->type})));
}

Value scatter(Op op, Value destination, const Landing& landing, Value values) {
  require(destination.node()->type.layout.has_value(), "strides cannot express what it writes");
  std::vector<Node*> indices;
  for (const Value& index : landing.indices) indices.push_back(index.node());
  return destination.wrap(destination.builder().scatter(
      op, destination.node(), broadcast(values.to(destination.dtype()), landing.shape).node(),
      landing.dims, indices));
}

Value scatterInto(const Site& s, Op op, Value x, const Landing& landing, Value values) {
  const DType wide = x.dtype() == DType::Bool ? DType::I32 : computeType(x.dtype());
  const bool widens = op != Op::Scatter && wide != x.dtype();
  require(!widens || s.destination() != Destination::Input,
          "it accumulates in a narrow dtype, in place");
  values = broadcast(values.to(widens ? wide : x.dtype()), landing.shape);
  Value destination = writable(s, widens ? x.to(wide) : x);
  if (x.rank() == 0) destination = unsqueeze(destination, 0);
  return scatter(op, destination, landing, values).to(x.dtype());
}

Value countArrivals(const Sizes& shape, Landing landing) {
  Sizes counted = shape;
  for (size_t d = 0; d < shape.size(); ++d) {
    const int dim = landing.dims[d];
    const auto variesAlong = [&](Value index) {
      const int own = dim + index.rank() - static_cast<int>(landing.shape.size());
      return own >= 0 && index.size(own) != 1;
    };
    if (dim >= 0 && landing.shape[dim] == shape[d] &&
        std::ranges::none_of(landing.indices, variesAlong))
      counted[d] = landing.shape[dim] = 1;
  }
  const Value index = landing.indices.at(0);
  const Value zeros = laidOut(broadcast(index.like(0.0), counted), contiguousStrides(counted));
  return scatter(Op::ScatterSum, zeros, landing, index.like(1.0));
}

bool isWorthWritingInPlace(const Site& s, Value base, Value values) {
  const int64_t whole = base.numel().hint();
  const bool isSmall = whole >= kFewestElements && values.numel().hint() <= whole / kSmallShare;
  // Most of a new tensor, as a circular pad's middle is, is copied faster without a choice.
  const bool isBulk = whole >= kFewestElements && values.numel().hint() > whole / 2;
  if (s.destination() == Destination::Unset && isBulk) return true;
  return s.destination() == Destination::Input || comesFromWrite(values.node()) ||
         (s.destination() == Destination::Stored && isSmall);
}

}  // namespace gk::expanders
