#pragma once

#include <initializer_list>

#include "ir/graph.h"

namespace gk {

// Appends primitives to a graph and works out their types. Operands must already have the dtypes
// that the op wants. Shapes that cannot fit throw BadInput; shapes that may fit add a Requirement.
// An op that would change nothing returns its operand. Dimensions are never negative.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}
  Graph& graph() const { return graph_; }

  // The device and origin of the nodes that follow.
  Device device;
  std::shared_ptr<const Origin> origin;

  Node* constant(Scalar value, DType dtype);
  Node* sizeValue(const Size& size);
  Node* iota(const Size& length);

  Node* pointwise(Op op, std::vector<Node*> operands);
  Node* cast(Node* x, DType dtype);
  Node* check(Node* x, Node* holds, Fault fault);
  Node* copy(Node* x, Sizes strides);
  Node* assign(Node* destination, Node* x);

  Node* reduce(Op op, Node* x, std::vector<int> dims);
  Node* scan(Op op, Node* x, int dim);
  // Over the last `termRank` dimensions of operands of one rank.
  Node* contract(Node* a, Node* b, int termRank);

  // The general View; the six after it are its common cases.
  Node* view(Node* x, Sizes shape, std::vector<int> dims, Sizes steps, Sizes starts);
  Node* permute(Node* x, const std::vector<int>& order);
  Node* slice(Node* x, int dim, const Size& start, const Size& length, const Size& step = 1);
  Node* select(Node* x, int dim, const Size& index);
  Node* unsqueeze(Node* x, int dim);
  Node* broadcast(Node* x, const Sizes& shape);
  // `x` with its sizes spelled as in `shape`, which the caller knows to be equal.
  Node* respell(Node* x, const Sizes& shape);
  Node* reshape(Node* x, Sizes shape);

  Node* concat(std::vector<Node*> parts, int dim);
  Node* pad(Node* x, Node* fill, Sizes before, Sizes shape);
  Node* gather(Node* x, std::vector<int> dims, const std::vector<Node*>& indices, Sizes shape);

  Node* scatter(Op op, Node* destination, Node* values, std::vector<int> dims,
                const std::vector<Node*>& indices = {});
  // Overwrites all of `destination`.
  Node* overwrite(Node* destination, Node* values);
  // The View or Reshape `view`, of another operand of the same shape.
  Node* viewLike(const Node& view, Node* x);

  Node* call(Call call, std::vector<Node*> operands, Type type);
  Node* item(Node* tuple, int index, Type type);

  Sizes broadcastShapes(const Sizes& a, const Sizes& b);
  // Requires a[aDim] == b[bDim].
  void requireEqual(const Sizes& a, int aDim, const Sizes& b, int bDim);

 private:
  Node* add(Node node);
  Type resultType(DType dtype, Sizes shape, const std::vector<Node*>& operands) const;
  Node* addView(Node node);
  Node* respellToBroadcast(Node* x, const Sizes& shape);
  // `a` and `b` are the shapes to blame.
  void require(const Size& left, const Size& right, const Sizes& a, const Sizes& b);

  Graph& graph_;
};

}  // namespace gk
