#pragma once

#include "passes/expand/expand.h"
#include "passes/library/freezing.h"
#include "passes/optimizer.h"

namespace gk {

// What the installed PyTorch offers on this processor.
struct Libraries {
  bool hasOneDnn = false;
  LibraryStrengths strengths = {};
  // The width of the panels that gk's own micro-kernels read.
  int64_t panelBytes = 0;
};

// The stage that gives convolutions their library kernel and layout, and prepares frozen weights.
// It turns a typed ATen transcription into another. With freeze_weights it also fills
// `preparation`.
PassManager makeLibraryStage(const Options& options, const Libraries& libraries,
                             Preparation& preparation);

}  // namespace gk
