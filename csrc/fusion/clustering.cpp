#include "fusion/clustering.h"

#include <algorithm>
#include <limits>
#include <unordered_set>
#include <utility>

#include "aten/facts.h"
#include "fusion/cost.h"
#include "loops/fragment.h"
#include "loops/sweeps.h"
#include "passes/rewrite.h"

namespace gk {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
// Stops a chain of stencils or concatenations from growing exponentially.
constexpr size_t kEvaluationsPerOp = 16;
constexpr size_t kLeastBudget = 256;
constexpr size_t kMostRecomputations = 8;

// The graph's order, but with assignments after all else in their epoch, since all else may read
// what they overwrite.
std::vector<int> initialPlaces(const Graph& graph, const Roots& roots) {
  std::vector<Node*> order = graph.nodes();
  std::ranges::stable_sort(order, {}, [&](const Node* node) {
    return std::pair(roots.epoch[node->id], node->op == Op::Assign);
  });
  std::vector<int> places(graph.size());
  for (size_t place = 0; place < order.size(); ++place)
    places[order[place]->id] = static_cast<int>(place);
  return places;
}

// On a GPU, a failed check ends all work on the device.
bool mayRaise(const Node* node) {
  if (node->op == Op::Check) return node->type.device.kind == Device::Kind::Cpu;
  const Call* call = node->call.get();
  return call && !call->standsIn && !acceptsAnyValues(call->target);
}

// Such as an attention mask of positions, which would take memory by the square of their number.
bool isMaskOfLittle(const Node* root, const Clustering::Nodes& reads) {
  constexpr int64_t kLeastElements = 1 << 22, kLeastGrowth = 64;
  const int64_t elements = root->type.numel().hint();
  return root->dtype() == DType::Bool && elements >= kLeastElements &&
         std::ranges::all_of(reads, [&](const Node* read) {
           return read->type.numel().hint() <= elements / kLeastGrowth;
         });
}

bool holds(const Clustering::Nodes& sorted, const Node* node) {
  return std::ranges::binary_search(sorted, node->id, {}, &Node::id);
}

}  // namespace

Clustering::Clustering(const Graph& graph, int sizeLimit, bool stitches)
    : graph_(graph),
      sizeLimit_(sizeLimit),
      stitches_(stitches),
      roots_(chooseRoots(graph, sizeLimit)),
      dag_(initialPlaces(graph, roots_)),
      units_(graph.size()),
      clusters_(graph.size()),
      overwriters_(graph.size()),
      versions_(static_cast<int>(graph.size())) {
  for (Node* node : graph.nodes()) {
    if (isRoot(node)) clusters_[node->id] = {.nests = {{node}}, .version = node->id};
    if (!isUnit(node)) continue;
    findReads(node);
    orderAfterReads(node);
  }
  orderEffects();
}

void Clustering::findReads(Node* unit) {
  Unit& facts = units_[unit->id];
  facts.size = isFreeToRepeat(unit) || unit->op == Op::Assign ? 0 : 1;
  facts.mayRaise = mayRaise(unit);
  Nodes pending = unit->inputs;
  std::unordered_set<const Node*> seen;
  while (!pending.empty()) {
    Node* node = pending.back();
    pending.pop_back();
    if (!seen.insert(node).second) continue;
    if (isUnit(node)) {
      facts.reads.push_back(node);
      units_[node->id].readers.push_back(unit);
    } else {
      facts.size += isFreeToRepeat(node) ? 0 : 1;
      facts.mayRaise |= mayRaise(node);
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
    }
  }
}

void Clustering::orderAfterReads(const Node* unit) {
  for (const Node* read : units_[unit->id].reads) dag_.addEdge(read->id, unit->id);
}

void Clustering::forgetReads(Node* unit) {
  for (const Node* read : std::exchange(units_[unit->id].reads, {})) {
    std::erase(units_[read->id].readers, unit);
  }
}

// Barriers need no edges, because no move leaves its epoch. A call that raises must leave its
// inputs alone, so what overwrites one waits for all before it that may raise.
void Clustering::orderEffects() {
  for (Node* node : graph_.nodes()) {
    if (!overwrites(node)) continue;
    overwriters_[destinationOf(node)->id] = node;
    if (overwritesInput(node)) inputWrites_.push_back(node);
  }
  const Node* lastOrdered = nullptr;
  for (const Node* unit : graph_.nodes()) {
    if (unit->effect() == Effect::Ordered) {
      if (lastOrdered) dag_.addEdge(lastOrdered->id, unit->id);
      lastOrdered = unit;
    }
    for (Node* read : units_[unit->id].reads) {
      if (const Node* write = overwriters_[storageOf(read)->id]) dag_.addEdge(unit->id, write->id);
    }
    if (!units_[unit->id].mayRaise) continue;
    for (const Node* write : inputWrites_) {
      if (roots_.epoch[write->id] == roots_.epoch[unit->id] && place(unit) < place(write))
        dag_.addEdge(unit->id, write->id);
    }
  }
}

Clustering::Nodes Clustering::schedule() const {
  Nodes order;
  for (Node* node : graph_.nodes()) {
    if (!isPrimitive(node) || (isRoot(node) && clusterOf(node).nests[0][0] == node))
      order.push_back(node);
  }
  std::ranges::sort(order, {}, [&](const Node* unit) { return place(unit); });
  return order;
}

Clustering::Nodes Clustering::storedAmong(const Nodes& roots) const {
  Nodes stored;
  std::ranges::copy_if(roots, std::back_inserter(stored), [&](const Node* root) {
    return overwrites(root) || roots_.isObserved[root->id] ||
           std::ranges::any_of(readersOf(root),
                               [&](const Node* reader) { return !holds(roots, reader); });
  });
  return stored;
}

std::vector<Clustering::Nodes> Clustering::resultsOf(const Node* root) const {
  std::vector<Nodes> results;
  for (const Nodes& nest : clusterOf(root).nests) results.push_back(storedAmong(nest));
  return results;
}

int Clustering::sizeOf(const Node* root) const {
  int size = 0;
  for (const Nodes& nest : clusterOf(root).nests) {
    for (const Node* member : nest) size += units_[member->id].size;
  }
  return size;
}

bool Clustering::reduces(const Node* root) const {
  return std::ranges::any_of(clusterOf(root).nests, [](const Nodes& nest) {
    return std::ranges::any_of(nest, needsRows);
  });
}

bool Clustering::contracts(const Node* root) const {
  return std::ranges::any_of(clusterOf(root).nests, [](const Nodes& nest) {
    return std::ranges::count(nest, Op::Contract, &Node::op) > 0;
  });
}

// How many of them their own contractions read.
int64_t Clustering::factorsAmong(const Nodes& roots) const {
  int64_t factors = 0;
  for (const Node* root : roots) {
    if (root->op != Op::Contract) continue;
    factors += std::ranges::count_if(units_[root->id].reads,
                                     [&](const Node* read) { return holds(roots, read); });
  }
  return factors;
}

// The loops can tell which elements of a destination they read, but not through another name.
bool Clustering::readsAliasOfOverwritten(const Nodes& roots) const {
  if (std::ranges::none_of(roots, overwrites)) return false;
  return std::ranges::any_of(roots, [&](const Node* root) {
    return std::ranges::any_of(units_[root->id].reads, [&](Node* read) {
      return storageOf(read) != read && overwriters_[storageOf(read)->id];
    });
  });
}

// A kernel stores its results before it reports a fault.
bool Clustering::writesInputAndMayRaise(const Nodes& roots) const {
  return std::ranges::any_of(roots, [&](const Node* root) { return holds(inputWrites_, root); }) &&
         std::ranges::any_of(roots, [&](const Node* root) { return units_[root->id].mayRaise; });
}

double Clustering::estimate(const Nodes& roots) const {
  if (roots.empty()) return 0;
  if (writesInputAndMayRaise(roots)) return kNever;
  for (const Node* root : roots) {
    const auto isMember = [&](const Node* reader) { return holds(roots, reader); };
    if (isStaged(root) && std::ranges::any_of(readersOf(root), isMember)) return kNever;
  }
  const Nodes stored = storedAmong(roots);
  size_t budget = kLeastBudget;
  for (const Node* root : roots)
    budget += kEvaluationsPerOp * (units_[root->id].size + root->inputs.size());
  const auto nests =
      lowerFragment({{stored.begin(), stored.end()},
                     [&](const Node* node) { return isUnit(node) && !holds(roots, node); },
                     budget});
  if (!nests || (!stitches_ && std::ranges::any_of(*nests, revisitsRows))) return kNever;
  // Only recompute() moves a root into a factor, once it has had its chance in an epilogue.
  const bool contractsRows = nests->size() == 1 && nests->front().has(Instr::Kind::ContractRow);
  if (factorsAmong(roots) != (contractsRows ? 1 : 0)) return kNever;
  return estimateTime(*nests, graph_, machineOf(roots[0]->type.device));
}

double Clustering::timeOf(const Node* root) {
  Cluster& cluster = clusterOf(root);
  if (!cluster.time) cluster.time = estimate(cluster.nests[0]);
  return *cluster.time;
}

std::string_view Clustering::findLaunchObstacle(const Node* a, const Node* b) const {
  if (a->type.device != b->type.device) return "they are on different devices";
  if (roots_.epoch[a->id] != roots_.epoch[b->id])
    return "a call that mutates, asserts or defines a size lies between them";
  if (sizeOf(a) + sizeOf(b) > sizeLimit_) return "together they exceed composite_op_limit_size";
  return {};
}

std::string_view Clustering::findWriteObstacle(const Nodes& roots) const {
  if (readsAliasOfOverwritten(roots)) return "one overwrites what the other reads";
  if (writesInputAndMayRaise(roots)) return "one may raise, which must leave the inputs unwritten";
  return {};
}

bool Clustering::canShareLaunch(const Node* a, const Node* b) const {
  return isRoot(a) && isRoot(b) && !together(a, b) && findLaunchObstacle(a, b).empty();
}

std::string_view Clustering::whyApart(const Node* root, const Node* reader) const {
  if (const auto obstacle = findLaunchObstacle(root, reader); !obstacle.empty()) return obstacle;
  const auto refusal = lastRefusals_.find(std::minmax(root->id, reader->id));
  return refusal != lastRefusals_.end() ? refusal->second
                                        : "the pass fusion.merge did not try them";
}

void Clustering::replace(const Dag::Merge& plan, Cluster merged) {
  dag_.merge(plan);
  merged.version = versions_++;
  clusters_[plan.first] = std::move(merged);
  clusters_[plan.second] = {};
}

bool Clustering::merge(const Node* a, const Node* b, double leastShare) {
  if (!canShareLaunch(a, b)) return false;
  const std::pair<int, int> versions = std::minmax(clusterOf(a).version, clusterOf(b).version);
  const auto refuse = [&](std::string_view reason) {
    lastRefusals_[std::minmax(a->id, b->id)] = reason;
    return false;
  };
  if (refused_.contains(versions)) return refuse(refused_.at(versions));
  const auto plan = dag_.planMerge(a->id, b->id);
  if (!plan) return refuse("another step must run between them");

  Nodes roots;
  std::ranges::merge(clusterOf(a).nests[0], clusterOf(b).nests[0], std::back_inserter(roots), {},
                     &Node::id, &Node::id);
  if (const auto obstacle = findWriteObstacle(roots); !obstacle.empty())
    return refuse(refused_[versions] = obstacle);
  const double time = estimate(roots);
  if (time == kNever) return refuse(refused_[versions] = "no one loop nest suits both");
  if (timeOf(a) + timeOf(b) - time <= leastShare * std::min(timeOf(a), timeOf(b)))
    return refuse(refused_[versions] = "one kernel is estimated to be slower");
  replace(*plan, {.nests = {std::move(roots)}, .time = time});
  return true;
}

bool Clustering::launchTogether(const Node* a, const Node* b, size_t mostNests) {
  if (!canShareLaunch(a, b) || dag_.hasEdge(a->id, b->id) || dag_.hasEdge(b->id, a->id))
    return false;
  Cluster both{.nests = clusterOf(a).nests, .time = timeOf(a) + timeOf(b)};
  both.nests.insert(both.nests.end(), clusterOf(b).nests.begin(), clusterOf(b).nests.end());
  const auto plan = both.nests.size() <= mostNests ? dag_.planMerge(a->id, b->id) : std::nullopt;
  if (plan) replace(*plan, std::move(both));
  return plan.has_value();
}

bool Clustering::recompute(Node* root) {
  const bool isElementwise = root->kind() == OpKind::Pointwise || root->kind() == OpKind::Movement;
  if (!isRoot(root) || !isElementwise || roots_.isObserved[root->id]) return false;
  if (units_[root->id].mayRaise && !inputWrites_.empty()) return false;
  const Nodes readers = readersOf(root);
  const Nodes& reads = units_[root->id].reads;
  if (std::ranges::any_of(reads, [&](Node* read) { return overwriters_[storageOf(read)->id]; }))
    return false;

  Nodes affected{root};
  for (Node* reader : readers) {
    if (std::ranges::any_of(affected, [&](const Node* other) { return together(other, reader); }))
      continue;
    const bool fits = reader->type.device == root->type.device &&
                      roots_.epoch[reader->id] == roots_.epoch[root->id] &&
                      sizeOf(reader) + units_[root->id].size <= sizeLimit_;
    if (!fits || affected.size() > kMostRecomputations) return false;
    affected.push_back(reader);
  }
  // A scatter's nest cannot store what a gather in it reads. Inlined, that can leave with the
  // gather.
  const bool staysHome = affected.size() == 1;
  if (staysHome && std::ranges::none_of(clusterOf(root).nests[0], isWrite)) return false;

  const double leastGain = isMaskOfLittle(root, reads) ? -kNever : 0;
  double gain = 0;
  std::vector<Cluster*> clusters;
  for (const Node* member : affected) {
    gain += timeOf(member);
    clusters.push_back(&clusterOf(member));
  }
  const Nodes home = clusters[0]->nests[0];
  setRoot(root, false, readers);
  std::erase(clusters[0]->nests[0], root);
  std::vector<double> times;
  for (const Cluster* cluster : clusters) gain -= times.emplace_back(estimate(cluster->nests[0]));
  if (!(gain > leastGain || (staysHome && gain == 0))) {
    setRoot(root, true, readers);
    clusters[0]->nests[0] = home;
    return false;
  }
  for (const Node* reader : readers) orderAfterReads(reader);
  if (home.size() == 1) dag_.isolate(root->id);
  for (size_t i = 0; i < clusters.size(); ++i) {
    clusters[i]->time = times[i];
    clusters[i]->version = versions_++;
  }
  return true;
}

void Clustering::setRoot(Node* node, bool isRoot, const Nodes& readers) {
  roots_.isRoot[node->id] = isRoot;
  isRoot ? findReads(node) : forgetReads(node);
  for (Node* reader : readers) {
    forgetReads(reader);
    findReads(reader);
  }
}

}  // namespace gk
