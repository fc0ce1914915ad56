#pragma once

#include <optional>
#include <span>
#include <vector>

#include "codegen/cpu/contraction/blocking.h"
#include "codegen/cpu/contraction/placed.h"
#include "codegen/cpu/contraction/windowed_nest.h"

namespace gk::cpu {

// For a factor that is computed, the load is its largest, and serves only to fetch that ahead.
struct BoundFactor : PlacedLoad {
  bool isNarrow() const { return encoding.format != Format::Plain; }

  Encoding encoding = {};
  std::optional<WindowedNest> producer = std::nullopt;
};

// What one thread works with.
struct Workbench {
  // The dissected kernel's, tiles included.
  std::span<void*> buffers;
  int spareTile;
  std::byte *packedLanes, *packedRows, *walkerScratch;
  Fault fault = Fault::None;

  void run(const WindowedNest& nest, const Window& window) {
    if (const Fault raised = nest.run(window, buffers, walkerScratch); raised != Fault::None)
      fault = raised;
  }

  // What `packedLanes` holds.
  struct Contents {
    bool operator==(const Contents&) const = default;
    const BoundFactor* factor = nullptr;
    int64_t batch = 0;
    Interval lanes = {}, terms = {};
  } packed = {};
  // For gathering: the offsets of a factor's terms, which `listed` describes, and of its other
  // side.
  int64_t *termOffsets = nullptr, *outerOffsets = nullptr;
  Contents listed = {};
};

// Contractions of one shape, which feed the micro-kernels together so as to share what is packed.
struct Product {
  // The strides, in elements, along a factor's own side and along the terms once it is packed.
  std::array<int64_t, 2> packedStrides(Side side) const;
  // The most that is packed at a time, along the same two.
  std::array<int64_t, 2> packedExtents(Side side) const;
  int64_t packedBytes(Side side) const;
  // The strides along the batch, the left and the right of a tile of these extents.
  Triple tileStrides(int64_t left, int64_t right) const;

  // Leaves the sums of some terms in tiles, given as the addresses of the box's first results.
  void multiply(Workbench& bench, const Window& box, Interval terms,
                std::span<std::byte* const> tiles, const Triple& strides) const;

  ProductShape shape;
  // Of a factor in memory. The shape counts the micro-kernels' elements, which may hold several.
  int64_t storedTerms;
  Blocking blocking;
  const MicroKernels* kernels;
  const Routines* routines;
  std::vector<BoundFactor> factors;
  // By contraction and side.
  std::vector<std::array<int, 2>> contractions;
};

// The address that a tile has in a WindowedNest, if the first position of `window` is at `first`.
void* originOf(std::byte* first, const Window& window, const Triple& strides, int width);

}  // namespace gk::cpu
