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

// A contraction goes by its family's name, unless a list has its own.
std::string nameInLists(const Expander& expander, const Options& options) {
  const auto hasOwnName = [&](const OpFlags& flags) {
    return flags.asksFor(expander.flagName) ||
           std::ranges::count(flags.disable, expander.flagName) > 0;
  };
  const bool usesOwn = expander.traits.family.empty() || hasOwnName(options.clusterOps) ||
                       hasOwnName(options.expandOps);
  return usesOwn ? expander.flagName : std::string(expander.traits.family);
}

std::optional<std::string> findOpFlagVeto(const Expander& expander, const Options& options) {
  const std::string op = nameInLists(expander, options);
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

// At every size that the graph serves.
bool waitsForMemory(const Node& call, const Expander& expander, const Type& operand) {
  const std::string_view family = expander.traits.family;
  // Of attention's several results, the first has the shape of its queries.
  const Type& result = expander.returnsTuple ? operand : call.type;
  if (!result.isTensor() || (family != "mm" && family != "bmm")) return false;
  if (result.rank() < 2) return true;
  return family == "bmm" ? provablyAtMost(result.shape[result.rank() - 2], kFewRows)
                         : provablyAtMost(result.numel(), result.shape.back() * kFewRows);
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

std::optional<std::string> findBetterLibrary(const Node& call, const Expander& expander,
                                             const Type& operand, const Options& options,
                                             const LibraryStrengths& libraries) {
  const bool hasKernel = isFloat(operand.dtype) || expander.flagName == "int_mm";
  if (operand.device.kind != Device::Kind::Cpu || !hasKernel) return "it is a library op";
  if (options.clusterOps.asksFor(nameInLists(expander, options))) return std::nullopt;
  if (libraries.always) return "it is a library op, for which gk has no kernel on this processor";
  const bool isInHardware = (operand.dtype == DType::BF16 && libraries.bfloat16) ||
                            (operand.dtype == DType::F16 && libraries.float16);
  if (isInHardware && !waitsForMemory(call, expander, operand))
    return "it is a library op, and this processor multiplies halves";
  if (operand.dtype == DType::F32 && libraries.float32)
    return "it is a library op, which PyTorch's precision switches let run in fewer bits";
  return std::nullopt;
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
