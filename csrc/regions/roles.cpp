#include "regions/roles.h"

#include <algorithm>

#include "aten/facts.h"
#include "passes/expand/policy.h"
#include "regions/vocabulary.h"

namespace gk {
namespace {

class RoleAssigner {
 public:
  RoleAssigner(const Graph& graph, std::span<const ValueKind> kinds, Scope scope,
               const Options& options)
      : kinds_(kinds),
        scope_(scope),
        options_(options),
        users_(graph.users()),
        isOutput_(graph.size()),
        escapes_(graph.size()) {
    for (const Node* output : graph.outputs) isOutput_[output->id] = true;
    for (size_t id = graph.size(); id-- > 0;) escapes_[id] = escapes(*graph.nodes()[id]);
    for (const Node* node : graph.nodes()) {
      if (roles.emplace_back(roleOf(*node)) == Role::Barrier) lastBarrier_ = node->id;
    }
  }

  std::vector<Role> roles;

 private:
  Role roleOf(const Node& node) const {
    if (node.op == Op::Item) {
      const Role tuple = roles[node.input(0)->id];
      return tuple == Role::Barrier ? Role::Outside : tuple;
    }
    if (!node.call) return Role::Outside;
    if (writesTemporary(node)) return Role::Computed;
    if (node.effect() != Effect::None || hasUndeclaredWrite(*node.call)) return Role::Barrier;
    if (!isAllowed(node, *node.call) || !canPassOperands(node)) return Role::Outside;
    if (hasKind(node, ValueKind::Integer)) return readsTensor(node) ? Role::Copied : Role::Outside;
    if (!givesTensors(node)) return Role::Outside;
    if (isConversion(node.call->target) && readsTensor(node))
      return convertsTemporary(node) ? Role::Computed : roleOfView(node);
    if (mayAlias(node)) return takesIndex(node) ? Role::Outside : roleOfView(node);
    return readsTensor(node) ? Role::Computed : Role::Copied;
  }

  // A caller who holds a view may ask for the gradient by it, which would miss what a region does
  // with a copy.
  Role roleOfView(const Node& view) const {
    return scope_.mayNeedGradients && escapes_[view.id] ? Role::Outside : Role::Copied;
  }

  // Whether this very tensor may reach the caller, or code other than ATen's.
  bool escapes(const Node& node) const {
    return isOutput_[node.id] || std::ranges::any_of(users_[node.id], [&](const Node* user) {
             if (!user->call) return static_cast<bool>(escapes_[user->id]);
             const Call& call = *user->call;
             if (!call.target.starts_with("aten.")) {
               return call.effect != Effect::None || escapes_[user->id];
             }
             return (isConversion(call.target) || isIdleDropout(call)) && escapes_[user->id];
           });
  }

  bool isAllowed(const Node& node, const Call& call) const {
    if (!isRegionCall(call)) return false;
    if (isMatmul(call.target)) {
      return scope_.takesMatmuls && options_.optLevel > 0 && !call.keep;
    }
    return !expanders::findVeto(node, *expanders::table().find(call.target), options_);
  }

  // Whether it is an in-place op on a fresh tensor that nothing else reads.
  bool writesTemporary(const Node& node) const {
    const std::optional<std::string> twin = outOfPlaceTwin(node.call->target);
    if (!twin || node.inputs.empty() || !canPassOperands(node)) return false;
    const Node& written = *node.input(0);
    const bool isLibraryResult =
        written.call && roles[written.id] == Role::Outside && isLibraryOp(written.call->target);
    return (roles[written.id] == Role::Computed || isLibraryResult) && hasOneReader(written) &&
           isAllowed(node, {*twin});
  }

  // Then nothing can tell whether it returns its operand or a copy.
  bool convertsTemporary(const Node& node) const {
    const Node& operand = *node.input(0);
    return roles[operand.id] == Role::Computed && hasOneReader(operand) &&
           operand.id > lastBarrier_;
  }

  bool hasOneReader(const Node& node) const {
    return !isOutput_[node.id] && users_[node.id].size() == 1;
  }

  static bool mayAlias(const Node& node) {
    return node.call->aliases || hasUndeclaredAlias(node.call->target);
  }

  // A position that changes from call to call, such as a loop's counter, cannot be proven in
  // range, so a region that held it would be compiled once for each value.
  bool takesIndex(const Node& node) const {
    return std::ranges::any_of(node.call->arguments, [&](const Argument& argument) {
      const auto* operand = argument.as<Argument::Operand>();
      return operand && hasKind(*node.input(operand->index), ValueKind::Integer);
    });
  }

  bool givesTensors(const Node& node) const {
    if (hasKind(node, ValueKind::Tensor)) return true;
    const auto isTensorItem = [&](const Node* user) {
      return user->op == Op::Item && hasKind(*user, ValueKind::Tensor);
    };
    const std::vector<Node*>& users = users_[node.id];
    return !isOutput_[node.id] && !users.empty() && std::ranges::all_of(users, isTensorItem);
  }

  bool canPassOperands(const Node& node) const {
    return std::ranges::none_of(node.inputs,
                                [&](Node* x) { return hasKind(*x, ValueKind::Other); });
  }
  bool readsTensor(const Node& node) const {
    return std::ranges::any_of(node.inputs,
                               [&](Node* x) { return hasKind(*x, ValueKind::Tensor); });
  }
  bool hasKind(const Node& node, ValueKind kind) const { return kinds_[node.id] == kind; }

  const std::span<const ValueKind> kinds_;
  const Scope scope_;
  const Options& options_;
  const std::vector<std::vector<Node*>> users_;
  // By node id.
  std::vector<bool> isOutput_, escapes_;
  int lastBarrier_ = -1;
};

}  // namespace

std::vector<Role> assignRoles(const Graph& graph, std::span<const ValueKind> kinds, Scope scope,
                              const Options& options) {
  return RoleAssigner(graph, kinds, scope, options).roles;
}

}  // namespace gk
