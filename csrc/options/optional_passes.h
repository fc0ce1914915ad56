#pragma once

#include <string_view>

namespace gk {

// All that enable_pass and disable_pass can name, as "stage.pass". Any other pass always runs.
inline constexpr std::string_view kOptionalPasses[] = {
    // These two are in torch_gk/_pregrad, since they must run before AOTAutograd differentiates.
    "pregrad.simplify_masks",
    "pregrad.split_log_softmax",
    "library.fold_batch_norm",
    "library.channels_last",
    "library.route",
    "library.pack",
    "expand.drop_copies",
    "simplify.relax_precision",
    "simplify.simplify",
    "simplify.cse",
    "fusion.merge",
    "fusion.stitch",
    "fusion.recompute",
    "fusion.horizontal",
    "fusion.parallel",
};

}  // namespace gk
