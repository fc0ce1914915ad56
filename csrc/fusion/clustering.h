#pragma once

#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "fusion/dag.h"
#include "fusion/roots.h"

namespace gk {

// A graph's roots, grouped into launches, and the moves that regroup them. A move takes effect only
// if it makes no cycle, the result lowers to loops, and the cost model gains by it.
//
// A unit is a root or a node that is no primitive. Any root stands for its whole cluster.
class Clustering {
 public:
  using Nodes = std::vector<Node*>;

  Clustering(const Graph& graph, int sizeLimit, bool stitches);

  bool isRoot(const Node* node) const { return roots_.isRoot[node->id]; }
  // The units that read a unit's result.
  const Nodes& readersOf(const Node* unit) const { return units_[unit->id].readers; }
  bool together(const Node* a, const Node* b) const { return dag_.find(a->id) == dag_.find(b->id); }
  // Its place in the running order.
  int place(const Node* unit) const { return dag_.place(unit->id); }
  // One unit per cluster and every other unit, in running order.
  Nodes schedule() const;
  // The roots that each of a cluster's loop nests stores.
  std::vector<Nodes> resultsOf(const Node* root) const;
  double timeOf(const Node* root);
  bool reduces(const Node* root) const;
  bool contracts(const Node* root) const;
  // Why a root is not in one kernel with a root that reads it.
  std::string_view whyApart(const Node* root, const Node* reader) const;

  // Puts two clusters into one loop nest, if that saves `leastShare` of the smaller one's time.
  bool merge(const Node* a, const Node* b, double leastShare = 0);
  // Makes every reader of a stored root compute it instead.
  bool recompute(Node* root);
  // Puts two independent clusters into one launch. They take no other move afterwards.
  bool launchTogether(const Node* a, const Node* b, size_t mostNests);

 private:
  struct Unit {
    Nodes reads, readers;
    // Of a root: its ops, inlined ones too.
    int size = 0;
    // Whether some values of its operands make it raise.
    bool mayRaise = false;
  };
  struct Cluster {
    // Each nest's roots, in the graph's order.
    std::vector<Nodes> nests;
    std::optional<double> time;
    // Changes whenever the cluster does.
    int version = 0;
  };

  Cluster& clusterOf(const Node* root) { return clusters_[dag_.find(root->id)]; }
  const Cluster& clusterOf(const Node* root) const { return clusters_[dag_.find(root->id)]; }
  bool isUnit(const Node* node) const { return isRoot(node) || !isPrimitive(node); }
  void findReads(Node* unit);
  void forgetReads(Node* unit);
  void setRoot(Node* node, bool isRoot, const Nodes& readers);
  void orderAfterReads(const Node* unit);
  void orderEffects();
  int sizeOf(const Node* root) const;
  // These two give the reason against, or nothing.
  std::string_view findLaunchObstacle(const Node* a, const Node* b) const;
  std::string_view findWriteObstacle(const Nodes& roots) const;
  bool canShareLaunch(const Node* a, const Node* b) const;
  Nodes storedAmong(const Nodes& roots) const;
  int64_t factorsAmong(const Nodes& roots) const;
  bool readsAliasOfOverwritten(const Nodes& roots) const;
  bool writesInputAndMayRaise(const Nodes& roots) const;
  double estimate(const Nodes& roots) const;
  void replace(const Dag::Merge& plan, Cluster merged);

  const Graph& graph_;
  int sizeLimit_;
  bool stitches_;
  Roots roots_;
  Dag dag_;
  std::vector<Unit> units_;
  std::vector<Cluster> clusters_;
  // By id: the Assign or write that overwrites a node, if any.
  std::vector<const Node*> overwriters_;
  // Those that overwrite the graph's inputs.
  Nodes inputWrites_;
  // Why merges were refused: by the clusters' versions, and the latest by the roots' ids.
  std::map<std::pair<int, int>, std::string_view> refused_, lastRefusals_;
  int versions_;
};

}  // namespace gk
