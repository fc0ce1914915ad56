#include "passes/expand/policy.h"

#include <algorithm>

#include "aten/facts.h"

namespace gk::expanders {
namespace {

bool isDynamic(const Node* node) {
  std::vector<Symbol> symbols;
  node->type.collectSymbols(symbols);
  return !symbols.empty();
}

std::optional<std::string> findOpFlagVeto(const Expander& expander, const Options& options) {
  const std::string& op = expander.flagName;
  const OpFlags &cluster = options.clusterOps, &expand = options.expandOps;
  if (!cluster.allows(op, true)) {
    return cluster.only.empty() ? "disable_cluster_ops names it"
                                : "enable_cluster_ops_only does not name it";
  }
  if (expander.traits.composite && !expand.only.empty()) {
    if (!expand.allows(op, true)) return "enable_expand_ops_only does not name it";
  } else if (std::ranges::count(expand.disable, op) > 0) {
    return "disable_expand_ops names it";
  }
  const int level = expander.traits.level;
  if (level > options.fusionOpsLevel && !cluster.asksFor(op) && !expand.asksFor(op)) {
    return str("it needs fusion_ops_level=", level);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> findVeto(const Node& call, const Expander& expander,
                                    const Options& options) {
  if (options.optLevel == 0) return "opt_level is 0";
  if (call.call->keep) return "it is annotated gk_keep";
  if (expander.traits.random && options.fallbackRandom) return "fallback_random is set";
  if (!options.isOn(options.dynamicShapeFusion) &&
      (isDynamic(&call) || std::ranges::any_of(call.inputs, isDynamic))) {
    return "its sizes are dynamic and enable_dynamic_shape_fusion is off";
  }
  return findOpFlagVeto(expander, options);
}

std::string explainMissingExpander(const Call& call) {
  if (isLibraryOp(call.target)) return "it is a library op";
  if (call.effect == Effect::Barrier) return "it mutates, asserts or gives a data-dependent size";
  if (call.target.starts_with("py.")) return "it is arithmetic on the host";
  if (call.target.starts_with("python.")) return "it is Python code";
  if (call.aliases) return "it is a view that ATen makes without a kernel";
  return "gk has no expansion for it";
}

}  // namespace gk::expanders
