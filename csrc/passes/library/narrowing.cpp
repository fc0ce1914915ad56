#include "passes/library/narrowing.h"

#include <algorithm>
#include <unordered_map>

#include "passes/library/calls.h"
#include "passes/library/freezing.h"
#include "passes/rewrite.h"

namespace gk {
namespace {

using namespace library;  // NOLINT(google-build-using-namespace)

// The CPU's micro-kernels read nibbles in steps of this many: cpu::kTermsOfAStep.
constexpr int64_t kStep = 32, kHalfStep = kStep / 2;

using Users = std::vector<std::vector<Node*>>;

// Whether all that reads it, past plain views, is a conversion that `accepts` takes.
bool isOnlyConverted(const Node* node, const Graph& graph, const Users& users,
                     const auto& accepts) {
  const auto converts = [&](const Node* user) -> bool {
    if (isCallOf(*user, "aten._to_copy.default")) return accepts(user);
    const bool isPlainView =
        isCallOf(*user, "aten.view.default") || isCallOf(*user, "aten.t.default");
    return isPlainView && isOnlyConverted(user, graph, users, accepts);
  };
  return !users[node->id].empty() && std::ranges::all_of(users[node->id], converts) &&
         std::ranges::count(graph.outputs, node) == 0;
}

// Any other tensor of zeros is more likely state, such as a KV cache, that is yet to be written.
bool isZeroPoint(const Node* input, const Graph& graph, const Users& users) {
  return isOnlyConverted(input, graph, users, [&](const Node* converted) {
    return std::ranges::all_of(users[converted->id], [&](const Node* user) {
      return isCallOf(*user, "aten.sub.Tensor") && user->input(0) != converted;
    });
  });
}

bool fillsSteps(const Type& type) {
  return type.rank() == 2 && mod(type.shape[1], kStep) == 0 &&
         hasStrides(type, contiguousStrides(type.shape));
}

// The weight again, by way of a frozen copy with the first half of each step in its low bits.
Node* throughNibbles(Builder& builder, Node* weight) {
  const Size rows = weight->shape()[0], steps = floorDiv(weight->shape()[1], kStep);
  Node* halves = emit(builder, "aten.reshape.default", {weight, Sizes{rows, steps, 2, kHalfStep}});
  const auto half = [&](int64_t which) {
    return emit(builder, "aten.select.int", {halves, Size(2), Size(which)});
  };
  Node* low = emit(builder, "aten.bitwise_and.Scalar", {half(0), Size(15)});
  Node* packed = emit(builder, "aten.add.Tensor", {low, half(1), Size(16)},
                      Type::tensor(DType::I8, {rows, steps, kHalfStep}));
  packed->frozen = true;

  Node* bytes = builder.cast(builder.unsqueeze(packed, 2), DType::I32);
  Node* which = builder.cast(builder.unsqueeze(builder.iota(2), 1), DType::I32);
  return builder.reshape(builder.pointwise(Op::Nibble, {bytes, which}), weight->shape());
}

}  // namespace

std::vector<int> findNarrowable(const Graph& graph) {
  const auto isCandidate = [](const Node* input) {
    return input->frozen && input->dtype() == DType::I8 && input->type.device == Device{} &&
           provablyAtMost(1, input->type.numel());
  };
  if (std::ranges::none_of(graph.inputs(), isCandidate)) return {};
  const std::vector<bool> isFrozen = findFrozen(graph);
  const auto users = graph.users();
  std::vector<int> positions;
  for (int i = 0; i < std::ssize(graph.inputs()); ++i) {
    const Node* input = graph.inputs()[i];
    if (!isCandidate(input) || !isFrozen[input->id]) continue;
    const bool isWeight = fillsSteps(input->type) &&
                          isOnlyConverted(input, graph, users, [](const Node*) { return true; });
    if (isWeight || isZeroPoint(input, graph, users)) positions.push_back(i);
  }
  return positions;
}

bool narrowIntegers(Graph& graph, const std::vector<Assumption>& assumptions) {
  // By id, which inputs keep since they come first.
  std::unordered_map<int, Range> ranges;
  const Users users = graph.users();
  for (const auto& [position, range] : assumptions) {
    const Node* input = graph.inputs()[position];
    if (range == kZeroes ? isZeroPoint(input, graph, users) : fillsSteps(input->type))
      ranges[position] = range;
  }
  std::unordered_map<const Node*, Node*> unpacked;
  return !ranges.empty() && rewrite(graph, [&](Builder& builder, Node node) -> Node* {
    if (node.inputs.empty() || node.input(0)->op != Op::Input) return nullptr;
    Node* input = node.input(0);
    const auto range = ranges.find(input->id);
    if (range == ranges.end()) return nullptr;
    Node*& values = unpacked[input];
    if (!values) {
      values = range->second == kZeroes
                   ? builder.broadcast(builder.constant(int64_t{0}, DType::I8), input->shape())
                   : throughNibbles(builder, input);
    }
    node.inputs[0] = builder.copy(builder.cast(values, DType::I8), input->type.layout->strides);
    return builder.graph().add(std::move(node));
  });
}

}  // namespace gk
