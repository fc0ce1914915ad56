#pragma once

#include <optional>
#include <span>

#include "codegen/cpu/contraction/axes.h"
#include "kernels/cpu/products.h"
#include "loops/contraction.h"

// Where the factors of a product lie in memory, and in what format.
namespace gk::cpu {

// The batch, a factor's own side, and the terms.
using FactorGroups = std::array<Group, 3>;

// A load with its numbers filled in.
struct PlacedLoad {
  static PlacedLoad of(const Instr& load, const Geometry& geometry, const FactorGroups& groups);

  const char* originIn(std::span<void* const> buffers, int64_t batchNumber) const {
    return static_cast<const char*>(buffers[buffer]) + offset + batch.offsetOf(batchNumber);
  }

  int buffer = 0;
  int64_t offset = 0;
  int width = 0;
  Walk batch{1, 0}, outer{1, 0}, terms{1, 0};
};

// What the micro-kernels need, besides its load, to read a factor that lies along its terms.
struct Encoding {
  // Nothing if they have no reader for it as it lies.
  static std::optional<Encoding> of(const NarrowFormula& formula, const LoopNest& nest,
                                    const Geometry& geometry, const FactorGroups& groups);

  // The start of `outer`, as far as it is evenly spaced in memory.
  Rows firstRowsOf(const PlacedLoad& load, std::span<void* const> buffers, int64_t batch,
                   Interval outer, Interval terms) const;

  Format format = Format::Plain;
  std::optional<PlacedLoad> scales = std::nullopt, zeros = std::nullopt;
  // All its terms, if they form one group.
  int64_t termsOfAGroup = INT64_MAX;
};

}  // namespace gk::cpu
