// Which moves to try, and in what order. Clustering says whether each is legal and pays.
#include "fusion/fuse.h"

#include <algorithm>
#include <deque>
#include <functional>

#include "fusion/cost.h"
#include "fusion/outline.h"
#include "passes/pass.h"
#include "passes/rewrite.h"

namespace gk {
namespace {

// Lowering recurses once per op of a cluster.
constexpr int kLargestCluster = 1000;
constexpr int kMostRounds = 16;
// Joining unrelated work makes its results live longer, so it must lie close together.
constexpr int kFarthestSibling = 256;
constexpr size_t kSiblingsTried = 4;
// More streams cost registers and prefetchers, so siblings must share more than a trifle.
constexpr double kLeastSiblingGain = 0.05;
constexpr size_t kMostNestsInLaunch = 16;
// In launches: the most time that a kernel may take and still gain from sharing one. Reductions
// lose their own block shape by sharing, so only tiny ones do.
constexpr double kSmallKernel = 32, kSmallReduction = 3;

int64_t bytesOf(const Node* node) {
  return node->type.isTensor()
             ? std::min(node->type.numel().hint(), int64_t{1} << 59) * byteWidth(node->dtype())
             : 0;
}

// The largest first, since a merge saves about the bytes of the tensor that it is about.
std::vector<Node*> bySize(const Graph& graph) {
  std::vector<std::pair<int64_t, int>> keys;
  for (const Node* node : graph.nodes()) keys.emplace_back(-bytesOf(node), node->id);
  std::ranges::sort(keys);
  std::vector<Node*> nodes;
  for (const auto& [bytes, id] : keys) nodes.push_back(graph.nodes()[id]);
  return nodes;
}

bool mergeWithReaders(Clustering& clustering, const Node* producer) {
  bool changed = false;
  for (const Node* reader : clustering.readersOf(producer))
    changed |= clustering.merge(producer, reader);
  return changed;
}

bool isScaledExponential(Node* node) {
  node = baseOf(node);
  const Op op = node->op;
  const bool keepsWeights = op == Op::Within || op == Op::Cast || op == Op::Mul || op == Op::Div;
  return op == Op::Exp || (keepsWeights && isScaledExponential(node->input(0)));
}

bool contractsSoftmax(const Node* node) {
  return node->op == Op::Contract && isScaledExponential(node->input(0));
}

// Such as a mask. Two attentions that it joined would leave no room for both second products.
bool isSharedByBroadcast(const Clustering& clustering, const Node* node) {
  const std::vector<Node*> readers = clustering.readersOf(node);
  return std::ranges::any_of(readers, [&](const Node* reader) {
    return reader->rank() > node->rank() && !clustering.together(reader, readers[0]);
  });
}

void gatherParts(Clustering& clustering, const Node* concat, const Node* whole) {
  if (concat->op != Op::Concat) return;
  clustering.merge(concat, whole);
  for (const Node* part : concat->inputs) gatherParts(clustering, part, whole);
}

// Offers each root to the few before it that are still close, and keeps those that none took.
template <typename Join>
bool joinNeighbours(const Clustering& clustering, const std::vector<Node*>& roots, Join join) {
  bool changed = false;
  std::deque<const Node*> recent;
  for (const Node* root : roots) {
    if (!clustering.isRoot(root)) continue;
    const bool isTaken = std::ranges::any_of(recent, [&](const Node* other) {
      if (clustering.together(other, root)) return true;
      const bool isClose =
          std::abs(clustering.place(root) - clustering.place(other)) <= kFarthestSibling;
      const bool joined = isClose && join(other, root);
      changed |= joined;
      return joined;
    });
    if (!isTaken) recent.push_front(root);
    if (recent.size() > kSiblingsTried) recent.pop_back();
  }
  return changed;
}

bool mergeSiblings(Clustering& clustering, const Node* shared) {
  return joinNeighbours(clustering, clustering.readersOf(shared),
                        [&](const Node* a, const Node* b) {
                          const bool sharePacking = a->op == Op::Contract && b->op == Op::Contract;
                          return clustering.merge(a, b, sharePacking ? 0 : kLeastSiblingGain);
                        });
}

// Contractions of one factor that fit no one nest, such as grouped attention's Q and K, can still
// meet their threads once and find that factor in cache.
bool launchSiblings(Clustering& clustering, const Node* shared) {
  std::vector<Node*> contractions = clustering.readersOf(shared);
  std::erase_if(contractions, [](const Node* reader) { return reader->op != Op::Contract; });
  return joinNeighbours(clustering, contractions, [&](const Node* a, const Node* b) {
    return clustering.launchTogether(a, b, kMostNestsInLaunch);
  });
}

void shareLaunches(Clustering& clustering) {
  std::vector<Node*> small = clustering.schedule();
  std::erase_if(small, [&](const Node* unit) {
    if (!clustering.isRoot(unit) || clustering.contracts(unit)) return true;
    const double launches =
        clustering.timeOf(unit) / machineOf(unit->type.device).launchNanoseconds;
    return launches > (clustering.reduces(unit) ? kSmallReduction : kSmallKernel);
  });
  joinNeighbours(clustering, small, [&](const Node* a, const Node* b) {
    return clustering.launchTogether(a, b, kMostNestsInLaunch);
  });
}

}  // namespace

bool fuse(Graph& graph, const Options& options) {
  graph.removeDeadNodes();
  if (std::ranges::none_of(graph.nodes(), isPrimitive)) return false;
  const auto isOn = [&](const char* step, std::optional<bool> flag) {
    return isPassEnabled(options, "fusion", step, options.isOn(flag));
  };
  const bool merges = isOn("merge", true);
  const bool mergesSiblings = isOn("horizontal", options.horizontalFusion);
  const bool recomputes = isOn("recompute", options.recomputeFusion);

  Clustering clustering(graph, std::min(options.compositeOpLimitSize, kLargestCluster),
                        isOn("stitch", options.stitchFusion));
  const std::vector<Node*> nodes = bySize(graph);
  const auto sweep = [&](auto move) {
    bool changed = false;
    for (Node* node : nodes) changed |= std::invoke(move, clustering, node);
    return changed;
  };
  // A scatter shares its nest with no reduction, so it must claim its values before one does.
  for (const Node* write : merges ? graph.writes() : std::vector<Node*>{}) {
    if (write->kind() == OpKind::Scatter) clustering.merge(baseOf(write->input(1)), write);
  }
  // Likewise a concatenation is stored in parts only while no reader has joined it.
  for (const Node* copy : merges ? graph.nodesOf(Op::Copy) : std::vector<Node*>{}) {
    if (isStaged(copy)) gatherParts(clustering, copy->input(0), copy);
  }
  // Nor may the readers of attention's result claim its second product before its softmax is whole.
  const auto mergeUpToAttention = [](Clustering& clusters, const Node* node) {
    return !contractsSoftmax(node) && !isSharedByBroadcast(clusters, node) &&
           mergeWithReaders(clusters, node);
  };
  for (int round = 0; merges && std::ranges::any_of(nodes, contractsSoftmax) && round < kMostRounds;
       ++round) {
    if (!sweep(mergeUpToAttention)) break;
  }
  // Each kind of move waits until the surer ones before it have nothing left to do.
  for (int round = 0; round < kMostRounds; ++round) {
    const bool changed = (merges && sweep(mergeWithReaders)) ||
                         (mergesSiblings && sweep(mergeSiblings)) ||
                         (recomputes && sweep(&Clustering::recompute));
    if (!changed) break;
  }
  if (mergesSiblings) sweep(launchSiblings);
  if (isOn("parallel", options.parallelFusion)) shareLaunches(clustering);
  graph = outline(graph, clustering);
  return true;
}

}  // namespace gk
