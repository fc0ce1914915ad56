#pragma once

#include "passes/expand/expand.h"
#include "passes/library/freezing.h"
#include "passes/optimizer.h"

namespace gk {

// What the installed PyTorch offers on this processor.
struct Libraries {
  bool hasOneDnn = false;
  LibraryStrengths strengths = {};
};

// The stage that gives convolutions their fastest library kernel and layout. It turns
// a typed ATen transcription into another. With freeze_weights it also fills `preparation`.
PassManager makeLibraryStage(const Options& options, const Libraries& libraries,
                             Preparation& preparation);

}  // namespace gk
