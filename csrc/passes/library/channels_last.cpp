#include "passes/library/channels_last.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "aten/facts.h"
#include "passes/expand/table.h"
#include "passes/library/calls.h"
#include "passes/rewrite.h"

namespace gk {
namespace {

using namespace library;  // NOLINT(google-build-using-namespace)

// Whether a copy can give it its layout back.
bool isContiguousImage(const Type& type) {
  return type.rank() == 4 && type.dtype != DType::Other &&
         hasStrides(type, contiguousStrides(type.shape));
}

bool wantsChannelsLast(const Node& node) {
  if (!isImageConvolution(node) || !isContiguousImage(node.type) ||
      hasStrides(node.type, channelsLast(node.type).layout->strides))
    return false;
  if (node.type.device.kind == Device::Kind::Cuda) return isHalf(node.dtype());
  // oneDNN reads halves in pairs, so a pixel's last channel would meet its neighbour's NaN.
  if (isHalf(node.dtype()) && mod(operandAt(node, 0)->shape()[1], 2) != 0) return false;
  return node.type.device.kind == Device::Kind::Cpu && node.dtype() != DType::F64;
}

// Training saves activations in the layout that the backward graph was traced with, and a mutation
// would reach only one of a tensor's two layouts.
bool mayChangeLayouts(const Graph& graph) {
  std::unordered_set<const Node*> returned;
  for (Node* output : graph.outputs) returned.insert(storageOf(output));
  return std::ranges::none_of(graph.nodes(), [&](const Node* node) {
    if (isImageConvolution(*node)) return returned.contains(storageOf(operandAt(*node, 1)));
    if (node->effect() != Effect::Barrier)
      return isCallOf(*node, "aten.convolution_backward.default");
    if (node->call->target == "aten.copy_.default")
      return node->inputs.empty() || node->input(0)->op != Op::Input;
    return std::ranges::any_of(node->inputs,
                               [](const Node* operand) { return operand->rank() == 4; });
  });
}

// An expander is a formula of its operands' values, unless it makes views or lays its result out.
bool computesFromValues(const std::string& target) {
  const expanders::Expander* expander = expanders::table().find(target);
  return expander && expander->traits.result != expanders::Traits::Result::AsIs;
}

bool takesAnyLayout(const Node& node) {
  const Call* call = node.call.get();
  return call && call->effect == Effect::None && !call->aliases && !call->keep &&
         (acceptsAnyLayout(call->target) || computesFromValues(call->target));
}

// By node id: whether a call may read operands in a new layout. Its results may then take that
// layout on, so each must be one that can be restored, or have no layout to speak of.
std::vector<bool> findFollowers(const Graph& graph) {
  const auto users = graph.users();
  const auto isRestorableItem = [](const Node* user) {
    return user->op == Op::Item && user->type.isTensor() &&
           (user->rank() <= 1 || isContiguousImage(user->type));
  };
  std::vector<bool> mayFollow;
  for (const Node* node : graph.nodes()) {
    const bool isRestorableTuple = !users[node->id].empty() &&
                                   std::ranges::all_of(users[node->id], isRestorableItem) &&
                                   std::ranges::count(graph.outputs, node) == 0;
    mayFollow.push_back(takesAnyLayout(*node) &&
                        (isContiguousImage(node->type) || isRestorableTuple));
  }
  return mayFollow;
}

// Each converted tensor is replaced by a copy in its old layout. Calls that take any layout read
// past that copy, which then dies unless something else needs it.
class Converter {
 public:
  explicit Converter(const Graph& graph) : mayFollow_(findFollowers(graph)) {}

  Node* operator()(Builder& builder, Node node) {
    const bool isConvolution = wantsChannelsLast(node);
    bool follows = node.op == Op::Item && convertedTuples_.contains(node.input(0));
    if (isConvolution || mayFollow_[node.id]) {
      for (Node*& operand : node.inputs) {
        if (const auto found = converted_.find(operand); found != converted_.end()) {
          operand = found->second;
          follows = true;
        } else if (isConvolution && operand->rank() == 4) {
          operand = emitCopy(builder, operand, channelsLast(operand->type));
        }
      }
    }
    if (!isConvolution && !follows) return nullptr;

    const Type original = node.type;
    const bool converts = isContiguousImage(original);
    if (converts) node.type = channelsLast(original);
    Node* result = builder.graph().add(std::move(node));
    if (original.kind == Type::Kind::Opaque) convertedTuples_.insert(result);
    if (!converts) return result;
    Node* restored = emitCopy(builder, result, original);
    converted_[restored] = result;
    return restored;
  }

 private:
  std::vector<bool> mayFollow_;
  std::unordered_map<const Node*, Node*> converted_;
  std::unordered_set<const Node*> convertedTuples_;
};

}  // namespace

bool convolveChannelsLast(Graph& graph, const Options& options, const LibraryStrengths& libraries) {
  // In transpositions. Converting costs two, which a library would spend on each convolution, and
  // gk's own kernels take about as long as one to pack an image.
  constexpr int kCost = 2;
  int gain = 0;
  for (const Node* node : graph.nodes()) {
    if (wantsChannelsLast(*node)) gain += isOwnWork(*node, options, libraries) ? 1 : kCost;
  }
  return gain >= kCost && mayChangeLayouts(graph) && rewrite(graph, Converter(graph));
}

}  // namespace gk
