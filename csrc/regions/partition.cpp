#include "regions/partition.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "regions/vocabulary.h"

namespace gk {
namespace {

// Keeps a region's text far below the format's limits.
constexpr size_t kMaxOperandsPerStretch = 8192;

// A stretch runs from one barrier to the next. Within it, a level starts after each outside node
// that reads the level before. A path between two nodes of one level therefore never leaves that
// level, which makes its connected parts convex.
struct Place {
  int stretch = 0;
  // The first level that can hold the node or, if it stays outside, read it.
  int level = 0;
  // The level of an outside node that reads it.
  int levelOfReader = 0;
};

std::vector<Place> findPlaces(const Graph& graph, std::span<const Role> roles) {
  std::vector<Place> places(graph.size());
  int stretch = 0;
  size_t operands = 0;
  for (const Node* node : graph.nodes()) {
    const Role role = roles[node->id];
    operands += node->inputs.size() + 1;
    if (role == Role::Barrier || (operands > kMaxOperandsPerStretch && node->op != Op::Item)) {
      ++stretch;
      operands = 0;
    }
    Place& place = places[node->id] = {stretch};
    for (const Node* input : node->inputs) {
      const Place& source = places[input->id];
      if (source.stretch != stretch) continue;
      place.level = std::max(place.level, source.level);
      place.levelOfReader = std::max(place.levelOfReader, source.levelOfReader);
    }
    if (role == Role::Computed) place.levelOfReader = place.level + 1;
    if (role == Role::Outside) place.level = place.levelOfReader;
  }
  return places;
}

class DisjointSets {
 public:
  explicit DisjointSets(size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }
  int find(int x) {
    while (parents_[x] != x) x = parents_[x] = parents_[parents_[x]];
    return x;
  }
  void merge(int a, int b) { parents_[find(a)] = find(b); }

 private:
  std::vector<int> parents_;
};

class Partitioner {
 public:
  Partitioner(const Graph& graph, std::span<const ValueKind> kinds, std::vector<Role> roles)
      : graph_(graph),
        kinds_(kinds),
        count_(static_cast<int>(graph.size())),
        roles_(std::move(roles)),
        places_(findPlaces(graph, roles_)),
        entryOf_(count_) {
    std::iota(entryOf_.begin(), entryOf_.end(), 0);
  }

  Partition run() && {
    for (const auto& [root, members] : findMembers()) addRegion(members);
    const std::vector<bool> needed = findNeeded();
    for (Outline& region : regions_) {
      std::ranges::copy_if(region.members, std::back_inserter(region.outputs),
                           [&](int id) { return needed[id] && roles_[id] == Role::Computed; });
      transcribe(graph_, roles_, region);
    }
    std::vector<int> order = schedule(needed);
    const auto writesUndeclared = [](const Node* x) {
      return x->call && hasUndeclaredWrite(*x->call);
    };
    return {std::move(regions_), std::move(order),
            std::ranges::any_of(graph_.nodes(), writesUndeclared)};
  }

 private:
  std::map<int, std::set<int>> findMembers() const {
    DisjointSets sets(count_);
    std::map<int, std::set<int>> copies;
    for (const Node* work : graph_.nodes()) {
      if (roles_[work->id] != Role::Computed) continue;
      const Place& place = places_[work->id];
      std::set<int>& reached = copies[work->id] = {work->id};
      for (std::vector<Node*> pending = work->inputs; !pending.empty();) {
        const Node* source = pending.back();
        pending.pop_back();
        const int id = source->id;
        if (places_[id].stretch != place.stretch) continue;
        if (roles_[id] == Role::Computed && places_[id].level == place.level)
          sets.merge(id, work->id);
        if (roles_[id] == Role::Copied && reached.insert(id).second) {
          pending.insert(pending.end(), source->inputs.begin(), source->inputs.end());
          addItemsOf(*source, reached);
        }
      }
    }
    std::map<int, std::set<int>> members;
    for (auto& [work, reached] : copies) members[sets.find(work)].merge(reached);
    return members;
  }

  // Even the unused ones, since they say how long a list must be.
  void addItemsOf(const Node& tuple, std::set<int>& members) const {
    for (const Node* next : std::span(graph_.nodes()).subspan(tuple.id + 1)) {
      if (next->op != Op::Item || next->input(0) != &tuple) return;
      members.insert(next->id);
    }
  }

  void addRegion(const std::set<int>& members) {
    Outline region{.members = {members.begin(), members.end()}};
    findInputs(graph_, kinds_, region);
    // The dispatcher picks an operator's kernel by its tensors.
    if (region.tensors.empty()) return;
    for (const int id : members) {
      if (roles_[id] == Role::Computed) entryOf_[id] = count_ + static_cast<int>(regions_.size());
    }
    regions_.push_back(std::move(region));
  }

  // The nodes that stay, and the values that regions must return.
  std::vector<bool> findNeeded() const {
    std::vector<bool> needed(count_);
    for (const Node* output : graph_.outputs) needed[output->id] = true;
    for (const Outline& region : regions_) {
      for (const int id : region.inputs()) needed[id] = true;
    }
    for (int id = count_ - 1; id >= 0; --id) {
      if (entryOf_[id] != id || (roles_[id] == Role::Copied && !needed[id])) continue;
      needed[id] = true;
      for (const Node* input : graph_.nodes()[id]->inputs) needed[input->id] = true;
    }
    return needed;
  }

  std::vector<int> readsOf(int entry) const {
    if (entry >= count_) return regions_[entry - count_].inputs();
    std::vector<int> reads;
    for (const Node* input : graph_.nodes()[entry]->inputs) reads.push_back(input->id);
    return reads;
  }

  // Of the entries that are ready, takes the one that came first. No entry waits for one of a later
  // stretch, so barriers keep their places.
  std::vector<int> schedule(const std::vector<bool>& needed) const {
    std::set<int> entries;
    for (int id = 0; id < count_; ++id) {
      if (needed[id]) entries.insert(entryOf_[id]);
    }
    std::vector<std::vector<int>> readers(count_ + regions_.size());
    std::vector<size_t> waits(readers.size());
    std::set<std::pair<int, int>> ready;
    const auto release = [&](int entry) {
      ready.emplace(entry < count_ ? entry : regions_[entry - count_].members.back(), entry);
    };
    for (const int entry : entries) {
      const std::vector<int> reads = readsOf(entry);
      for (const int id : reads) readers[entryOf_[id]].push_back(entry);
      waits[entry] = reads.size();
      if (reads.empty()) release(entry);
    }
    std::vector<int> order;
    while (!ready.empty()) {
      order.push_back(ready.extract(ready.begin()).value().second);
      for (const int reader : readers[order.back()]) {
        if (--waits[reader] == 0) release(reader);
      }
    }
    return order;
  }

  const Graph& graph_;
  const std::span<const ValueKind> kinds_;
  const int count_;
  const std::vector<Role> roles_;
  const std::vector<Place> places_;
  // By node id: the entry of Partition::order that makes the value.
  std::vector<int> entryOf_;
  std::vector<Outline> regions_;
};

}  // namespace

Partition partition(const Graph& graph, std::span<const ValueKind> kinds, Scope scope,
                    const Options& options) {
  return Partitioner(graph, kinds, assignRoles(graph, kinds, scope, options)).run();
}

}  // namespace gk
