#pragma once

#include <memory>

#include "options/options.h"
#include "passes/library/freezing.h"
#include "runtime/program.h"

namespace gk {

// Remembers what a Preparation makes of each module's weights. It prepares them again after an
// update that PyTorch's version counters show, and forgets them once the module is gone.
class FrozenWeights {
 public:
  FrozenWeights(Preparation preparation, const Options& options);
  ~FrozenWeights();

  // Takes the main graph's own inputs.
  void appendPrepared(Stack& stack);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gk
