#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace gk {

// The part of a region that computes one of its outputs, from its inputs and its other outputs.
// Autograd gets a node for each, so that outputs depend on each other as they do in eager.
struct Derivation {
  struct Source {
    // The position of an input, or the number of inputs plus the position of an output.
    size_t value;
    // False if it is only compared, say, or lends its dtype.
    bool getsGradient;
  };

  size_t output;
  // In the saved format. It takes the sources and returns the output.
  std::string transcription;
  std::vector<Source> sources;
};

// One for each output, and each after those that it reads. Nothing if they share so many calls that
// repeating those would cost more than not fusing.
std::optional<std::vector<Derivation>> findDerivations(const Graph& region);

}  // namespace gk
