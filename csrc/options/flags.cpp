#include "options/flags.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <set>
#include <sstream>

#include "options/inductor.h"
#include "options/nearest.h"
#include "options/optional_passes.h"

namespace gk {
namespace {

// A flag, bound to its field of one Options.
struct Binding {
  std::string key;
  std::function<void(const std::string&)> set;
  std::function<std::string()> show;
};

bool parseBool(const std::string& text) {
  if (text == "true" || text == "True" || text == "on" || text == "1") return true;
  if (text == "false" || text == "False" || text == "off" || text == "0") return false;
  throw BadInput("expected true or false, got '", text, "'");
}

Binding boolean(std::string key, bool& field) {
  return {std::move(key), [&field](const std::string& text) { field = parseBool(text); },
          [&field] { return field ? "true" : "false"; }};
}

Binding boolean(std::string key, std::optional<bool>& field) {
  return {std::move(key), [&field](const std::string& text) { field = parseBool(text); },
          [&field] { return field ? (*field ? "true" : "false") : ""; }};
}

int parseInteger(const std::string& text) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) throw BadInput("expected an integer, got '", text, "'");
  return value;
}

Binding level(std::string key, int& field, int highest) {
  const auto set = [&field, highest](const std::string& text) {
    field = std::clamp(parseInteger(text), 0, highest);
  };
  return {std::move(key), set, [&field] { return str(field); }};
}

Binding count(std::string key, int& field) {
  const auto set = [&field](const std::string& text) {
    field = parseInteger(text);
    if (field < 1) throw BadInput("expected at least 1, got ", field);
  };
  return {std::move(key), set, [&field] { return str(field); }};
}

// Of several spellings of one value, the first is canonical.
template <typename Enum>
Binding choice(std::string key, Enum& field, std::vector<std::pair<std::string, Enum>> choices) {
  using Choice = std::pair<std::string, Enum>;
  const auto set = [&field, choices](const std::string& text) {
    const auto found = std::ranges::find(choices, text, &Choice::first);
    if (found == choices.end()) {
      throw BadInput("expected one of ",
                     join(choices, ", ", [](const Choice& c) { return c.first; }), "; got '", text,
                     "'");
    }
    field = found->second;
  };
  return {std::move(key), set,
          [&field, choices] { return std::ranges::find(choices, field, &Choice::second)->first; }};
}

Binding names(std::string key, std::vector<std::string>& field, NameResolver resolve) {
  const auto set = [&field, resolve](std::string text) {
    std::ranges::replace(text, ',', ' ');
    std::istringstream words(text);
    std::set<std::string> resolved;
    for (std::string word; words >> word;) resolved.insert(resolve(word));
    field.assign(resolved.begin(), resolved.end());
  };
  return {std::move(key), set, [&field] { return join(field, ","); }};
}

Binding opNames(std::string key, std::vector<std::string>& field, NameResolver resolve) {
  // A custom operator is told from a misspelling by its colons.
  const auto show = [](std::string name) {
    const size_t dot = name.find('.');
    return dot == std::string::npos ? name : name.replace(dot, 1, "::");
  };
  Binding binding = names(std::move(key), field, resolve);
  binding.show = [&field, show] { return join(field, ",", show); };
  return binding;
}

// Accepts "stage.pass", or the pass alone.
std::string resolvePassName(std::string_view typed) {
  for (const std::string_view pass : kOptionalPasses) {
    if (typed == pass || typed == pass.substr(pass.find('.') + 1)) return std::string(pass);
  }
  throw unknownName("pass", typed, {std::begin(kOptionalPasses), std::end(kOptionalPasses)});
}

// Only setting an op flag needs `resolveOp`.
std::vector<Binding> bindingsOf(Options& o, NameResolver resolveOp = nullptr) {
  using Mode = Options::Mode;
  using Generator = Options::KernelGenerator;
  return {
      level("opt_level", o.optLevel, 3),
      level("fusion_ops_level", o.fusionOpsLevel, 2),
      opNames("enable_cluster_ops", o.clusterOps.enable, resolveOp),
      opNames("enable_cluster_ops_only", o.clusterOps.only, resolveOp),
      opNames("disable_cluster_ops", o.clusterOps.disable, resolveOp),
      opNames("enable_expand_ops", o.expandOps.enable, resolveOp),
      opNames("enable_expand_ops_only", o.expandOps.only, resolveOp),
      opNames("disable_expand_ops", o.expandOps.disable, resolveOp),
      boolean("enable_kernel_packet", o.kernelPacket),
      opNames("enable_packet_ops_only", o.packetOps.only, resolveOp),
      opNames("disable_packet_ops", o.packetOps.disable, resolveOp),
      boolean("enable_stitch_fusion", o.stitchFusion),
      boolean("enable_recompute_fusion", o.recomputeFusion),
      boolean("enable_parallel_fusion", o.parallelFusion),
      boolean("enable_horizontal_fusion", o.horizontalFusion),
      boolean("enable_dynamic_shape_fusion", o.dynamicShapeFusion),
      boolean("enable_auto_tensor_inplace", o.autoTensorInplace),
      boolean("enable_atomic_add", o.atomicAdd),
      count("composite_op_limit_size", o.compositeOpLimitSize),
      names("enable_pass", o.enablePass, resolvePassName),
      names("disable_pass", o.disablePass, resolvePassName),
      choice("mode", o.mode,
             {{"default", Mode::Default},
              {"reduce-overhead", Mode::ReduceOverhead},
              {"max-autotune", Mode::MaxAutotune},
              {"max-autotune-no-cudagraphs", Mode::MaxAutotuneNoCudaGraphs},
              {"lite", Mode::Default}}),
      choice("precision", o.precision,
             {{"eager", Options::Precision::Eager}, {"fast", Options::Precision::Fast}}),
      choice("kernel_generator", o.kernelGenerator,
             {{"auto", Generator::Auto},
              {"vm", Generator::Vm},
              {"AKG", Generator::Auto},
              {"AKG_V2", Generator::Auto},
              {"DVM", Generator::Vm}}),
      choice(
          "executor", o.executor,
          {{"program", Options::Executor::Program}, {"operators", Options::Executor::Operators}}),
      boolean("fallback_random", o.fallbackRandom),
      boolean("freeze_weights", o.freezeWeights),
      boolean("memory_pool", o.memoryPool),
      boolean("strict", o.strict),
      boolean("verify", o.verify),
      boolean("dump_as_text", o.dumpAsText),
  };
}

}  // namespace

std::vector<Flag> splitFlags(std::string_view text) {
  std::vector<Flag> flags;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    if (word.starts_with("--")) {
      const size_t equals = word.find('=');
      flags.push_back(equals == std::string::npos
                          ? Flag{word.substr(2), "true"}
                          : Flag{word.substr(2, equals - 2), word.substr(equals + 1)});
    } else if (!flags.empty() && flags.back().value.ends_with(',')) {
      flags.back().value += word;
    } else {
      throw BadInput("malformed flag '", word, "'; write --key=value");
    }
  }
  return flags;
}

Options parseOptions(const std::vector<Flag>& flags, NameResolver resolveOp) {
  Options options;
  const std::vector<Binding> bindings = bindingsOf(options, resolveOp);
  for (const auto& [key, value] : flags) {
    const auto binding = std::ranges::find(bindings, key, &Binding::key);
    if (binding == bindings.end()) {
      refuseInductorOption(key);
      throw unknownName("flag", key, flagNames());
    }
    try {
      binding->set(value);
    } catch (const BadInput& error) {
      throw BadInput(key, ": ", error.what());
    }
  }
  // Comparing with ATen needs ATen's random numbers.
  options.fallbackRandom |= options.verify;
  return options;
}

std::string toText(const Options& options) {
  Options given = options, defaults;
  const std::vector<Binding> bindings = bindingsOf(given), defaultBindings = bindingsOf(defaults);
  std::vector<std::string> flags;
  for (size_t i = 0; i < bindings.size(); ++i) {
    const std::string value = bindings[i].show();
    if (value != defaultBindings[i].show()) flags.push_back(str("--", bindings[i].key, "=", value));
  }
  return join(flags, " ");
}

std::vector<std::string> flagNames() {
  Options options;
  std::vector<std::string> keys;
  for (const Binding& binding : bindingsOf(options)) keys.push_back(binding.key);
  return keys;
}

}  // namespace gk
