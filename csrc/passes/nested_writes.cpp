#include "passes/nested_writes.h"

#include <algorithm>
#include <optional>

#include "passes/rewrite.h"

namespace gk {
namespace {

// The Views and Reshapes that lead from one tensor to another, the last first.
using Path = std::vector<const Node*>;

// The path to `node` from the nearest tensor that `isStart` accepts. A Copy changes no value, so it
// is no step, unless either side may have been mutated since.
template <typename IsStart>
std::optional<std::pair<Node*, Path>> traceBack(Node* node, int lastBarrier, IsStart isStart) {
  Path path;
  for (; !isStart(node); node = node->input(0)) {
    if (node->kind() == OpKind::View) {
      path.push_back(node);
    } else if (node->op != Op::Copy || node->id < lastBarrier) {
      return std::nullopt;
    }
  }
  return std::pair(node, std::move(path));
}

Node* follow(Builder& builder, const Path& path, Node* x) {
  for (auto view = path.rbegin(); view != path.rend(); ++view) x = builder.viewLike(**view, x);
  return x;
}

class Composer {
 public:
  Composer(Builder& builder, const Node& outer, int lastBarrier)
      : builder_(builder), outer_(outer), base_(destinationOf(&outer)), lastBarrier_(lastBarrier) {}

  Node* compose() const {
    if (const Node* values = onBase(outer_.input(1)); values && isDestination(values)) return base_;
    const auto written = traceBack(outer_.input(1), lastBarrier_, isWrite);
    if (!written || written->first->id < lastBarrier_) return nullptr;
    const auto& [inner, back] = *written;
    Node* innerBase = destinationOf(inner);
    Node* part = onBase(innerBase);
    if (!part || !isDestination(follow(builder_, back, part)) ||
        part->type.numel() != outer_.input(0)->type.numel()) {
      return nullptr;
    }
    const Path window = traceBack(inner->input(0), lastBarrier_, [&](const Node* node) {
                          return node == innerBase;
                        })->second;
    Node write = *inner;
    write.inputs[0] = follow(builder_, window, part);
    write.type = base_->type;
    return write.input(0)->type.layout ? builder_.graph().add(std::move(write)) : nullptr;
  }

 private:
  // The same view of the outer write's base, if `node` is a view of what that was copied from.
  Node* onBase(Node* node) const {
    Node* source = base_->input(0);
    const auto traced = traceBack(node, lastBarrier_, [&](Node* start) {
      return start == source ||
             (baseOf(start) == baseOf(source) && liesAlike(start->type, source->type));
    });
    return traced ? follow(builder_, traced->second, base_) : nullptr;
  }

  bool isDestination(const Node* view) const {
    return liesAlike(view->type, outer_.input(0)->type);
  }

  Builder& builder_;
  const Node& outer_;
  Node* base_;
  int lastBarrier_;
};

bool fillsItsDestination(const Node& write) {
  return write.op == Op::Scatter && write.inputs.size() == 2 &&
         write.input(0)->shape() == write.input(1)->shape() && std::ranges::is_sorted(write.dims) &&
         destinationOf(&write)->op == Op::Copy;
}

}  // namespace

bool composeWrites(Graph& graph) {
  int lastBarrier = -1;
  return std::ranges::any_of(graph.nodes(), isWrite) &&
         rewrite(graph, [&](Builder& builder, const Node& node) -> Node* {
           const size_t size = builder.graph().size();
           if (node.effect() == Effect::Barrier) lastBarrier = static_cast<int>(size);
           if (!fillsItsDestination(node)) return nullptr;
           Node* composed = Composer(builder, node, lastBarrier).compose();
           if (!composed) builder.graph().truncate(size);
           return composed;
         });
}

}  // namespace gk
