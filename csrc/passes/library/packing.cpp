#include "passes/library/packing.h"

#include <algorithm>

#include "passes/expand/policy.h"
#include "passes/library/calls.h"
#include "passes/rewrite.h"

namespace gk {
namespace {

using namespace library;  // NOLINT(google-build-using-namespace)

// Types do not tell, as they leave out where a view starts.
bool isSameView(const Node* a, const Node* b) {
  if (a == b || a->op != b->op || a->op == Op::Input) return a == b;
  const bool isSameCall =
      !a->call || (a->call->target == b->call->target && a->call->arguments == b->call->arguments);
  return isSameCall && a->dims == b->dims && std::ranges::equal(a->inputs, b->inputs, isSameView);
}

class Packer {
 public:
  Packer(const Graph& graph, const Options& options, const Libraries& libraries)
      : libraries_(libraries), packs_(graph.size()) {
    const std::vector<bool> isFrozen = findFrozen(graph);
    for (const Node* node : graph.nodes()) {
      Node* weight = weightOf(*node);
      packs_[node->id] = weight && isFrozen[weight->id] && !isFrozen[node->id] &&
                         gains(*node, weight) && isOwnWork(*node, options, libraries.strengths);
    }
  }

  Node* operator()(Builder& builder, Node node) {
    if (!packs_[node.id]) return nullptr;
    Node* weight = weightOf(node);
    const bool isTransposed = isCallOf(node, "aten.linear.default");
    auto found = std::ranges::find_if(packed_, [&](const Packed& known) {
      return known.isTransposed == isTransposed && isSameView(known.weight, weight);
    });
    if (found == packed_.end()) {
      Node* copy = isImageConvolution(node) ? packFilters(builder, node, weight)
                   : isTransposed
                       ? transposed(builder, packMatrix(builder, node, transposed(builder, weight)))
                       : packMatrix(builder, node, weight);
      found = packed_.insert(found, {weight, isTransposed, copy});
    }
    std::ranges::replace(node.inputs, weight, found->copy);
    return builder.graph().add(std::move(node));
  }

 private:
  struct Packed {
    Node* weight;
    bool isTransposed;
    Node* copy;
  };

  static Node* weightOf(const Node& node) {
    if (isCallOf(node, "aten.addmm.default")) return operandAt(node, 2);
    const bool isSecond = isCallOf(node, "aten.mm.default") ||
                          isCallOf(node, "aten.linear.default") || isImageConvolution(node);
    return isSecond ? operandAt(node, 1) : nullptr;
  }

  // The micro-kernels then read a weight fastest along its terms.
  static bool hasFewRows(const Node& node) {
    if (node.rank() == 0) return false;
    const Size& columns = node.shape()[isImageConvolution(node) ? 1 : node.rank() - 1];
    return provablyAtMost(node.type.numel(), columns * expanders::kFewRows);
  }

  static bool gains(const Node& node, Node* weight) {
    if (isHalf(weight->dtype()) || !provablyAtMost(1, weight->type.numel())) return false;
    if (isImageConvolution(node)) {
      const bool isGrouped = !argumentIs(node, 8, {int64_t{1}}) && weight->shape()[1] != 1;
      return !isGrouped && !hasFewRows(node) && node.type.layout->strides[1] == 1;
    }
    if (weight->rank() != 2 || storageOf(weight)->op != Op::Input) return false;
    const int terms = isCallOf(node, "aten.linear.default") ? 1 : 0;
    return !hasFewRows(node) || weight->type.layout->strides[terms] != 1;
  }

  static Node* transposed(Builder& builder, Node* x) {
    Type type = x->type;
    std::ranges::reverse(type.shape);
    std::ranges::reverse(type.layout->strides);
    return emit(builder, "aten.t.default", {x}, type);
  }

  static Node* storedOnce(Builder& builder, Node* x, const Type& type) {
    Node* copy = emitCopy(builder, x, contiguous(type));
    copy->frozen = true;
    return copy;
  }

  int64_t panelOf(const Type& matrix) const {
    return libraries_.panelBytes / byteWidth(matrix.dtype);
  }
  bool fillsPanels(const Type& matrix) const { return mod(matrix.shape[1], panelOf(matrix)) == 0; }

  // `matrix` has the type of `x`, which is [terms, columns].
  Node* inPanels(Builder& builder, Node* x, const Type& matrix) const {
    const Size terms = matrix.shape[0], panel = panelOf(matrix),
               panels = floorDiv(matrix.shape[1], panel);
    const auto swapped = [&](Node* y) {
      return emit(builder, "aten.permute.default", {y, Sizes{1, 0, 2}});
    };
    Node* cut = emit(builder, "aten.reshape.default", {x, Sizes{terms, panels, panel}});
    Node* copy =
        storedOnce(builder, swapped(cut), Type::tensor(matrix.dtype, {panels, terms, panel}));
    return emit(builder, "aten.reshape.default", {swapped(copy), matrix.shape}, contiguous(matrix));
  }

  // Columns that fill no whole panels lie as a linear layer's do, and gain only the pool's pages.
  Node* packMatrix(Builder& builder, const Node& node, Node* weight) const {
    if (fillsPanels(weight->type) && !hasFewRows(node))
      return inPanels(builder, weight, weight->type);
    Node* rows = transposed(builder, weight);
    return transposed(builder, storedOnce(builder, rows, rows->type));
  }

  // As a matrix whose terms are the taps and, within them, the channels.
  Node* packFilters(Builder& builder, const Node& node, Node* weight) const {
    const Sizes& shape = weight->shape();
    const Type matrix = Type::tensor(weight->dtype(), {shape[2] * shape[3] * shape[1], shape[0]});
    Node* byTap = emit(builder, "aten.permute.default", {weight, Sizes{2, 3, 1, 0}});
    Node* flat = emit(builder, "aten.reshape.default", {byTap, matrix.shape});
    const bool isDense = argumentIs(node, 8, {int64_t{1}});
    flat = isDense && fillsPanels(matrix) ? inPanels(builder, flat, matrix)
                                          : storedOnce(builder, flat, matrix);
    byTap = emit(builder, "aten.reshape.default",
                 {flat, Sizes{shape[2], shape[3], shape[1], shape[0]}});
    Type type = weight->type;
    type.layout = Layout{denseStrides(shape, {2, 3, 1, 0})};
    return emit(builder, "aten.permute.default", {byTap, Sizes{3, 2, 0, 1}}, type);
  }

  const Libraries& libraries_;
  std::vector<bool> packs_;
  std::vector<Packed> packed_;
};

}  // namespace

bool packFrozenWeights(Graph& graph, const Options& options, const Libraries& libraries) {
  return libraries.panelBytes > 0 && std::ranges::any_of(graph.inputs(), &Node::frozen) &&
         rewrite(graph, Packer(graph, options, libraries));
}

}  // namespace gk
