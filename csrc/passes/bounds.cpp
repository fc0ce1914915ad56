#include "passes/bounds.h"

#include <algorithm>
#include <span>
#include <unordered_set>

#include "passes/rewrite.h"

namespace gk {
namespace {

// More than any memory holds, and far enough from overflow for the back ends' arithmetic.
constexpr int64_t kMostElements = int64_t{1} << 48;

struct SizeHash {
  size_t operator()(const Size& size) const { return size.hash(); }
};

// Of a Gather or a Scatter.
size_t firstIndexOf(const Node& node) { return node.op == Op::Gather ? 1 : 2; }
const Sizes& pointsOf(const Node& node) {
  return node.op == Op::Gather ? node.shape() : node.input(1)->shape();
}
bool isIndexing(const Node& node) {
  return node.op == Op::Gather || node.kind() == OpKind::Scatter;
}

class SizeGuard {
 public:
  explicit SizeGuard(std::vector<Requirement>& requirements) : requirements_(requirements) {}

  void guard(const Node& node) {
    if (!node.type.isTensor()) return;
    node_ = &node;
    for (const Size& size : node.shape()) requireAtMost(0, size);
    // A pointwise op of one operand has the shape of that.
    if (node.kind() != OpKind::Pointwise || node.inputs.size() > 1) guardCount(node.type.numel());
    if (node.op == Op::View) guardView(node);
    if (isIndexing(node)) guardIndexing(node);
    if (node.kind() == OpKind::Structure || node.op == Op::Copy) guardStrides(node.type);
  }

 private:
  void guardCount(const Size& count) {
    if (counts_.insert(count).second) requireAtMost(count, kMostElements);
  }

  // An empty dimension with a stride of 0 would not stop a kernel from loading ahead of its loop.
  void guardStrides(const Type& type) {
    for (int dim = 0; dim < type.rank(); ++dim) {
      const Size& stride = type.layout->strides[dim];
      requireAtMost(0, stride);
      requireAtMost(1, stride + type.shape[dim]);
    }
  }

  void guardView(const Node& view) {
    const Sizes& bounds = view.input(0)->shape();
    for (int source = 0; source < std::ssize(bounds); ++source) {
      Size lowest = view.starts[source], highest = lowest;
      Sizes extents;
      for (int dim = 0; dim < view.rank(); ++dim) {
        if (view.dims[dim] != source) continue;
        const Size &step = view.steps[dim], reach = step * (view.shape()[dim] - 1);
        const bool ascends = provablyAtMost(0, step);
        if (!ascends) lowest = lowest + min(reach, 0);
        highest = highest + (ascends ? reach : max(reach, 0));
        extents.push_back(view.shape()[dim]);
      }
      requireAtMost(0, lowest, extents);
      requireAtMost(highest + 1, bounds[source], extents);
    }
  }

  // An index that fails its check stands for 0.
  void guardIndexing(const Node& node) {
    for (size_t source = 0; source < node.dims.size(); ++source) {
      const int dim = node.dims[source];
      requireAtMost(dim < 0 ? 1 : pointsOf(node)[dim], node.input(0)->shape()[source]);
    }
  }

  // It need not hold where one of `extents` is 0.
  void requireAtMost(const Size& a, const Size& b, std::span<const Size> extents = {}) {
    if (provablyAtMost(a, b)) return;
    Size excess = max(a - b, 0);
    for (const Size& extent : extents) excess = min(excess, extent);
    if (excess == 0 || !known_.insert(excess).second) return;
    requirements_.push_back({.left = excess,
                             .right = 0,
                             .op = node_->origin ? node_->origin->op : "an input",
                             .otherwise = Requirement::Otherwise::RunUnfused});
  }

  std::vector<Requirement>& requirements_;
  std::unordered_set<Size, SizeHash> known_, counts_;
  const Node* node_ = nullptr;
};

bool isChecked(Node* index) { return baseOf(index)->op == Op::Check; }

bool hasUncheckedIndex(const Node* node) {
  return isIndexing(*node) &&
         !std::ranges::all_of(std::span(node->inputs).subspan(firstIndexOf(*node)), isChecked);
}

// The check runs once per distinct index, not once per element that it is broadcast to.
Node* checked(Builder& builder, Node* index, const Size& size) {
  Node* distinct = index;
  for (int dim = 0; index->type.layout && dim < index->rank(); ++dim) {
    if (index->type.layout->strides[dim] == 0 && provablyAtMost(2, index->shape()[dim]))
      distinct = builder.slice(distinct, dim, 0, 1);
  }
  Node* isWithin =
      builder.pointwise(Op::And, {builder.pointwise(Op::Le, {builder.sizeValue(0), distinct}),
                                  builder.pointwise(Op::Lt, {distinct, builder.sizeValue(size)})});
  return builder.broadcast(builder.check(distinct, isWithin, Fault::Index), index->shape());
}

// Expanders check the indices that they are given, but not those that they compute from sizes.
Node* checkIndices(Builder& builder, Node node) {
  if (!hasUncheckedIndex(&node)) return nullptr;
  size_t position = firstIndexOf(node);
  for (size_t source = 0; source < node.dims.size(); ++source) {
    if (node.dims[source] >= 0) continue;
    Node*& index = node.inputs[position++];
    if (!isChecked(index)) index = checked(builder, index, node.input(0)->shape()[source]);
  }
  return builder.graph().add(std::move(node));
}

}  // namespace

bool guardBounds(Graph& graph) {
  SizeGuard sizes(graph.requirements);
  for (const Node* node : graph.nodes()) sizes.guard(*node);
  return std::ranges::any_of(graph.nodes(), hasUncheckedIndex) && rewrite(graph, checkIndices);
}

}  // namespace gk
