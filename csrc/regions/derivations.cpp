#include "regions/derivations.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "regions/format.h"
#include "regions/vocabulary.h"

namespace gk {
namespace {

// All derivations together may hold this many times the region's values.
constexpr size_t kMaxRepetition = 4;

class Deriver {
 public:
  explicit Deriver(const Graph& region) : region_(region) {
    for (size_t i = 0; i < region.inputs().size(); ++i) known_[region.inputs()[i]->id] = i;
    for (const Node* item : region.nodesOf(Op::Item)) {
      int& last = lastItems_.try_emplace(item->input(0)->id, item->id).first->second;
      if (item->dims[0] > nodeAt(last).dims[0]) last = item->id;
    }
  }

  // Later derivations take this output as a source.
  Derivation derive(size_t output) {
    const int root = region_.outputs[output]->id;
    const std::map<int, bool> reached = findAncestors(root);
    valuesUsed += reached.size();

    Derivation derivation{output};
    Graph part;
    std::unordered_map<int, Node*> images;
    for (const auto& [id, getsGradient] : reached) {
      if (!known_.contains(id)) continue;
      derivation.sources.push_back({known_.at(id), getsGradient});
      images[id] = part.addInput({});
    }
    for (const auto& [id, getsGradient] : reached) {
      if (known_.contains(id)) continue;
      images[id] = addBare(part, nodeAt(id), images);
      // The last item says how long a list must be.
      if (lastItems_.contains(id)) addBare(part, nodeAt(lastItems_.at(id)), images);
    }
    part.outputs = {images.at(root)};
    derivation.transcription = writeTranscription(part);
    known_.try_emplace(root, region_.inputs().size() + output);
    return derivation;
  }

  size_t valuesUsed = 0;

 private:
  // Back to the values that are known. Says of each whether the root's gradient flows to it.
  std::map<int, bool> findAncestors(int root) const {
    std::map<int, bool> reached{{root, true}};
    // Operands come before their readers, so what is inserted lies ahead of the iterator.
    for (auto entry = reached.end(); entry != reached.begin();) {
      const auto [id, getsGradient] = *--entry;
      if (known_.contains(id)) continue;
      const Node& node = nodeAt(id);
      const size_t count = node.inputs.size();
      const size_t differentiable = node.call ? differentiableOperands(*node.call, count) : count;
      for (size_t i = 0; i < count; ++i) {
        reached[node.input(i)->id] |= getsGradient && i < differentiable;
      }
    }
    return reached;
  }

  // With no more than the saved format holds.
  static Node* addBare(Graph& part, const Node& node,
                       const std::unordered_map<int, Node*>& images) {
    Node copy{.op = node.op, .dims = node.dims};
    for (const Node* operand : node.inputs) copy.inputs.push_back(images.at(operand->id));
    if (node.call) {
      copy.call = std::make_shared<const Call>(Call{node.call->target, node.call->arguments});
    }
    return part.add(std::move(copy));
  }

  const Node& nodeAt(int id) const { return *region_.nodes()[id]; }

  const Graph& region_;
  // By node id: what a Source calls it.
  std::unordered_map<int, size_t> known_;
  // By the id of a tuple.
  std::unordered_map<int, int> lastItems_;
};

}  // namespace

std::optional<std::vector<Derivation>> findDerivations(const Graph& region) {
  std::vector<size_t> order(region.outputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t output) { return region.outputs[output]->id; });

  Deriver deriver(region);
  std::vector<Derivation> derivations;
  for (const size_t output : order) {
    derivations.push_back(deriver.derive(output));
    if (deriver.valuesUsed > kMaxRepetition * region.size()) return std::nullopt;
  }
  return derivations;
}

}  // namespace gk
