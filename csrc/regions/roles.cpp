#include "regions/roles.h"

#include <algorithm>

#include "aten/facts.h"
#include "passes/expand/policy.h"
#include "regions/vocabulary.h"

namespace gk {
namespace {

class Casting {
 public:
  Casting(const Graph& graph, std::span<const Carrier> carriers, Scope scope,
          const Options& options)
      : carriers_(carriers),
        scope_(scope),
        options_(options),
        users_(graph.users()),
        isOutput_(graph.size()) {
    for (const Node* output : graph.outputs) isOutput_[output->id] = true;
    for (const Node* node : graph.nodes()) {
      if (roles.emplace_back(roleOf(*node)) == Role::Barrier) lastBarrier_ = node->id;
    }
  }

  std::vector<Role> roles;

 private:
  Role roleOf(const Node& node) const {
    if (node.op == Op::Item) {
      const Role tuple = roles[node.input(0)->id];
      return tuple == Role::Barrier ? Role::Foreign : tuple;
    }
    if (!node.call) return Role::Foreign;
    if (writesTemporary(node)) return Role::Work;
    if (node.effect() != Effect::None || secretlyMutates(*node.call)) return Role::Barrier;
    if (!isAllowed(node, *node.call) || !operandsTravel(node)) return Role::Foreign;
    if (carries(node, Carrier::Integer)) return readsTensor(node) ? Role::Light : Role::Foreign;
    if (!givesTensors(node)) return Role::Foreign;
    if (isConversion(node.call->target) && readsTensor(node))
      return convertsTemporary(node) ? Role::Work : Role::Light;
    if (mayAlias(node)) return takesIndex(node) ? Role::Foreign : Role::Light;
    return readsTensor(node) ? Role::Work : Role::Light;
  }

  bool isAllowed(const Node& node, const Call& call) const {
    if (!isRegionCall(call)) return false;
    if (isMatmul(call.target)) {
      return scope_ == Scope::ClustersAndMatmuls && options_.optLevel > 0 && !call.keep;
    }
    return !expanders::findVeto(node, *expanders::table().find(call.target), options_);
  }

  // Whether it is an in-place op on a fresh tensor that nothing else reads.
  bool writesTemporary(const Node& node) const {
    const std::optional<std::string> twin = outOfPlaceTwin(node.call->target);
    if (!twin || node.inputs.empty() || !operandsTravel(node)) return false;
    const Node& written = *node.input(0);
    const bool isLibraryResult =
        written.call && roles[written.id] == Role::Foreign && isLibraryOp(written.call->target);
    return (roles[written.id] == Role::Work || isLibraryResult) && hasOneReader(written) &&
           isAllowed(node, {*twin});
  }

  // Then nothing can tell whether it returns its operand or a copy.
  bool convertsTemporary(const Node& node) const {
    const Node& operand = *node.input(0);
    return roles[operand.id] == Role::Work && hasOneReader(operand) && operand.id > lastBarrier_;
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
      return operand && carries(*node.input(operand->index), Carrier::Integer);
    });
  }

  bool givesTensors(const Node& node) const {
    if (carries(node, Carrier::Tensor)) return true;
    const auto isTensorItem = [&](const Node* user) {
      return user->op == Op::Item && carries(*user, Carrier::Tensor);
    };
    const std::vector<Node*>& users = users_[node.id];
    return !isOutput_[node.id] && !users.empty() && std::ranges::all_of(users, isTensorItem);
  }

  bool operandsTravel(const Node& node) const {
    return std::ranges::none_of(node.inputs, [&](Node* x) { return carries(*x, Carrier::None); });
  }
  bool readsTensor(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](Node* x) { return carries(*x, Carrier::Tensor); });
  }
  bool carries(const Node& node, Carrier carrier) const { return carriers_[node.id] == carrier; }

  const std::span<const Carrier> carriers_;
  const Scope scope_;
  const Options& options_;
  const std::vector<std::vector<Node*>> users_;
  std::vector<bool> isOutput_;
  int lastBarrier_ = -1;
};

}  // namespace

std::vector<Role> assignRoles(const Graph& graph, std::span<const Carrier> carriers, Scope scope,
                              const Options& options) {
  return Casting(graph, carriers, scope, options).roles;
}

}  // namespace gk
