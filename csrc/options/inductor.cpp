#include "options/inductor.h"

#include "support/error.h"

namespace gk {
namespace {

struct Twin {
  std::string_view prefix;  // of Inductor's names
  std::string_view flag;    // empty where gk has none
};

// The first that matches counts.
constexpr Twin kTwins[] = {
    {"freezing", "freeze_weights"},
    {"cpp.weight_prepack", "freeze_weights"},
    {"max_autotune", "mode=max-autotune"},
    {"coordinate_descent", "mode=max-autotune"},
    {"triton.autotune", "mode=max-autotune"},
    {"triton.cudagraph", "mode=reduce-overhead"},
    {"emulate_precision_casts", "precision"},
    {"use_fast_math", "precision=fast"},
    {"cpp.enable_unsafe_math", "precision=fast"},
    {"cpp.enable_floating_point_contract", "precision=fast"},
    {"max_fusion_size", "composite_op_limit_size"},
    {"aggressive_fusion", "enable_horizontal_fusion"},
    {"combo_kernel", "enable_parallel_fusion"},
    {"inplace_buffers", "enable_auto_tensor_inplace"},
    {"layout_optimization", "disable_pass=library.channels_last"},
    {"trace.", "dump_as_text"},
    {"debug", "dump_as_text"},
    {"allow_buffer_reuse", ""},
    {"aot_inductor.", ""},
    {"benchmark_", ""},
    {"comprehensive_padding", ""},
    {"cpp.", ""},
    {"cpp_wrapper", ""},
    {"cuda.", ""},
    {"epilogue_fusion", ""},
    {"force_disable_caches", ""},
    {"fx_graph_", ""},
    {"memory_planning", ""},
    {"pattern_matcher", ""},
    {"shape_padding", ""},
    {"size_asserts", ""},
    {"triton.", ""},
};

}  // namespace

void refuseInductorOption(std::string_view key) {
  for (const auto& [prefix, flag] : kTwins) {
    if (!key.starts_with(prefix)) continue;
    throw BadInput("unknown flag '", key, "', which is Inductor's; ",
                   flag.empty() ? "gk has none like it" : str("did you mean '", flag, "'?"));
  }
}

}  // namespace gk
