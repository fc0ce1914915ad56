#pragma once

#include <string_view>

namespace gk {

// All that enable_pass and disable_pass can name, as "stage.pass". Any other pass always runs.
inline constexpr std::string_view kOptionalPasses[] = {
    // These are in torch_gk/_pregrad, since they must run before AOTAutograd differentiates.
    "pregrad.simplify_masks",
    "pregrad.gather_attention",
    "pregrad.keep_byte_resizing",
    "pregrad.correct_pool_strides",
    "pregrad.split_log_softmax",
    "pregrad.recompute_gathers",
    // This is in torch_gk/_mutations.py, since it reads the arguments of a Python operator.
    "transcribe.undo_copies",
    // And this in torch_gk/_flex.py, since it traces the user's functions.
    "transcribe.expand_flex_attention",
    "library.narrow_integers",
    "library.fold_batch_norm",
    "library.channels_last",
    "library.route",
    "library.pack",
    "expand.guard_bounds",
    "expand.compose_writes",
    "expand.drop_copies",
    "simplify.relax_precision",
    "simplify.simplify",
    "simplify.cse",
    "simplify.write_in_place",
    "fusion.merge",
    "fusion.stitch",
    "fusion.recompute",
    "fusion.horizontal",
    "fusion.parallel",
};

}  // namespace gk
