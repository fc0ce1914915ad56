#include "regions/outline.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "aten/facts.h"
#include "aten/flag_names.h"
#include "regions/format.h"
#include "support/text.h"

namespace gk {
namespace {

constexpr size_t kMaxOpsInName = 6;

Node* addCall(Graph& region, std::string target, Argument::List arguments,
              std::vector<Node*> operands) {
  auto call = std::make_shared<const Call>(Call{std::move(target), std::move(arguments)});
  return region.add({.op = Op::Call, .inputs = std::move(operands), .call = std::move(call)});
}

Node* addMember(Graph& region, const Node& node, const std::vector<Node*>& operands) {
  if (!node.call) return region.add({.op = Op::Item, .inputs = operands, .dims = node.dims});
  const std::optional<std::string> twin = outOfPlaceTwin(node.call->target);
  Node* result = addCall(region, twin.value_or(node.call->target), node.call->arguments, operands);
  if (!twin) return result;
  // An in-place op keeps the dtype of what it writes.
  return addCall(region, "aten.type_as.default", {{Argument::Operand{0}}, {Argument::Operand{1}}},
                 {result, operands[0]});
}

std::string nameOf(const Graph& graph, std::span<const Role> roles, std::span<const int> members) {
  std::vector<std::string> words{"fused"};
  for (const int id : members) {
    const Node& node = *graph.nodes()[id];
    if (roles[id] != Role::Computed || !node.call || words.size() > kMaxOpsInName) continue;
    std::string word = flagNameOf(node.call->target);
    if (std::ranges::count(words, word) == 0) words.push_back(std::move(word));
  }
  return join(words, "_");
}

}  // namespace

std::vector<int> Outline::inputs() const {
  std::vector<int> all = tensors;
  all.insert(all.end(), integers.begin(), integers.end());
  all.insert(all.end(), reals.begin(), reals.end());
  return all;
}

void findInputs(const Graph& graph, std::span<const ValueKind> kinds, Outline& outline) {
  std::unordered_set<int> seen(outline.members.begin(), outline.members.end());
  for (const int id : outline.members) {
    for (const Node* operand : graph.nodes()[id]->inputs) {
      if (!seen.insert(operand->id).second) continue;
      const ValueKind kind = kinds[operand->id];
      (kind == ValueKind::Tensor    ? outline.tensors
       : kind == ValueKind::Integer ? outline.integers
                                    : outline.reals)
          .push_back(operand->id);
    }
  }
}

void transcribe(const Graph& graph, std::span<const Role> roles, Outline& outline) {
  Graph region;
  std::unordered_map<int, Node*> images;
  for (const int id : outline.inputs()) images[id] = region.addInput({});
  for (const int id : outline.members) {
    const Node& node = *graph.nodes()[id];
    std::vector<Node*> operands;
    for (const Node* operand : node.inputs) operands.push_back(images.at(operand->id));
    images[id] = addMember(region, node, operands);
  }
  for (const int id : outline.outputs) region.outputs.push_back(images.at(id));
  outline.name = nameOf(graph, roles, outline.members);
  outline.transcription = writeTranscription(region);
}

}  // namespace gk
