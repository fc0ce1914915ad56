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
      : options_(options), libraries_(libraries), packs_(graph.size()) {
    const std::vector<bool> isFrozen = findFrozen(graph);
    for (const Node* node : graph.nodes()) {
      Node* weight = weightOf(*node);
      packs_[node->id] = weight && isFrozen[weight->id] && !isFrozen[node->id] &&
                         storageOf(weight)->op == Op::Input && isContracted(*node, weight->type);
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
      Node* copy = isTransposed ? transposed(builder, pack(builder, transposed(builder, weight)))
                                : pack(builder, weight);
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
    const bool isSecond =
        isCallOf(node, "aten.mm.default") || isCallOf(node, "aten.linear.default");
    return isSecond ? operandAt(node, 1) : nullptr;
  }

  bool isContracted(const Node& node, const Type& weight) const {
    const expanders::Expander& expander = *expanders::table().find(node.call->target);
    return weight.rank() == 2 && !isHalf(weight.dtype) && provablyAtMost(1, weight.numel()) &&
           !expanders::findVeto(node, expander, options_) &&
           !expanders::findBetterLibrary(expander, weight, options_, libraries_.strengths);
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

  // Columns that fill no whole panels lie as a linear layer's do, and gain only the pool's pages.
  Node* pack(Builder& builder, Node* weight) const {
    const DType dtype = weight->dtype();
    const int64_t terms = weight->shape()[0].constant(), columns = weight->shape()[1].constant();
    const int64_t panel = libraries_.panelBytes / byteWidth(dtype);
    if (columns % panel != 0) {
      Node* rows = transposed(builder, weight);
      return transposed(builder, storedOnce(builder, rows, rows->type));
    }
    const auto swapped = [&](Node* x) {
      return emit(builder, "aten.permute.default", {x, Sizes{1, 0, 2}});
    };
    Node* cut =
        emit(builder, "aten.reshape.default", {weight, Sizes{terms, columns / panel, panel}});
    Node* panels =
        storedOnce(builder, swapped(cut), Type::tensor(dtype, {columns / panel, terms, panel}));
    return emit(builder, "aten.reshape.default", {swapped(panels), weight->shape()},
                contiguous(weight->type));
  }

  const Options& options_;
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
