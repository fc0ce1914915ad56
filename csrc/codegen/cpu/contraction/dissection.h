#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "loops/contraction.h"

namespace gk::cpu {

// Some of a nest's instructions as an ordinary nest, which meets the micro-kernels in *tiles*.
struct Excerpt {
  // Its geometry is left empty.
  LoopNest nest;
  // The whole nest's number for each of its indices. One more index follows, that of the tiles.
  std::vector<int> indices;
  std::string signature;
};

// The parts of a nest that contracts, as loops/contraction.h describes them, for any sizes.
struct Dissection {
  Dissection(const Kernel& whole, const LoopNest& nest);

  struct Factor {
    ValueId value;
    // Stores it into the tile `spareTile`. A factor that is a plain load has none.
    std::optional<Excerpt> producer;
    // Where the sizes let the micro-kernels decode it, the producer goes unused.
    std::optional<NarrowFormula> formula;
  };
  struct Finish {
    // What the epilogue leaves in the first tile is contracted with this factor.
    int factor;
    // Reads the result in `spareTile`.
    Excerpt excerpt;
  };

  // The whole kernel's buffers, then a tile for each contraction, then the spare.
  Kernel kernel;
  int firstTile, spareTile;
  DType dtype;
  std::vector<Factor> factors;
  // The left and the right factor of each Contract.
  std::vector<std::array<int, 2>> contractions;
  Excerpt epilogue;
  std::optional<Finish> finish;
  // These store the rows' first and end positions into `spareTile`. There are two or none.
  std::vector<Excerpt> bounds;
};

}  // namespace gk::cpu
