#pragma once

#include <vector>

#include "options/options.h"
#include "passes/library/freezing.h"
#include "runtime/misfit.h"
#include "runtime/program.h"
#include "support/lru_cache.h"

namespace gk {

// Remembers what a Preparation makes of each module's weights. It prepares them again after a
// change that a WeightStamp shows, and forgets them once the module is gone.
class FrozenWeights {
 public:
  FrozenWeights(const Graph& main, Preparation preparation, const Options& options);

  // Takes the main graph's own inputs. Weights that break an assumption are a misfit.
  Misfit appendPrepared(Stack& stack) const;

 private:
  struct ModuleWeights;
  // The storage and the address of each watched weight.
  using Addresses = std::vector<uintptr_t>;

  std::shared_ptr<const ModuleWeights> prepare(const Stack& stack) const;

  const Graph& main_;
  // Positions among the main graph's inputs: those that the program takes, and those that it reads.
  const std::vector<int> sources_, watched_;
  const std::vector<Assumption> assumptions_;
  const Program program_;
  mutable LruCache<Addresses, ModuleWeights> modules_;
};

// The assumptions that hold of the inputs at these positions, which are int8s.
std::vector<Assumption> observeRanges(const Stack& inputs, const std::vector<int>& positions);

}  // namespace gk
