#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "loops/kernel.h"

// A nest that contracts falls into parts, which a back end runs one after another on each tile:
//
//   factors -> Contract -> epilogue [-> ContractRow -> finish]
//
// A *factor* is an operand of a contraction, with the pointwise instructions behind it. The
// *epilogue* is an ordinary nest, reductions and all, whose loads include the contractions'
// results. In attention its rows are the queries and its elements the keys; the weights that it
// gives are contracted with the values, and the *finish* stores that.
namespace gk {

using AxisMask = uint64_t;

// By instruction: the axes along which it varies.
template <typename Number>
std::vector<AxisMask> axesOfValues(const LoopNest& nest, const BasicGeometry<Number>& geometry) {
  const auto below = [](int axis) { return axis < 64 ? (AxisMask{1} << axis) - 1 : ~AxisMask{0}; };
  const AxisMask reduced = below(geometry.rank()) & ~below(geometry.keptRank);
  std::vector<AxisMask> axes;
  for (const Instr& instr : nest.body) {
    AxisMask mask = 0;
    for (int axis = 0; instr.index >= 0 && axis < geometry.axisCount(); ++axis)
      mask |= AxisMask{geometry.indices[instr.index].strides[axis] != 0} << axis;
    for (const ValueId operand : instr.operands) mask |= operand != kNoValue ? axes[operand] : 0;
    if (instr.kind == Instr::Kind::Contract) mask &= below(geometry.rank());
    if (instr.kind == Instr::Kind::Reduce || instr.kind == Instr::Kind::ContractRow)
      mask &= ~reduced;
    axes.push_back(mask);
  }
  return axes;
}

constexpr bool isContraction(const Instr& instr) {
  return instr.kind == Instr::Kind::Contract || instr.kind == Instr::Kind::ContractRow;
}

// By instruction: whether `roots` need it, not counting what lies behind a contraction.
std::vector<bool> findNeeded(const LoopNest& nest, const std::vector<ValueId>& roots);

// By instruction: whether it is a ContractRow or follows one.
std::vector<bool> findFinish(const LoopNest& nest);

// Whether its contractions have nothing to add up, or no results, at these sizes.
bool isHollow(const Geometry& geometry);
// The ordinary nest that such a one comes to. Its geometry changes to suit.
LoopNest withoutContractions(const LoopNest& nest, Geometry& geometry);

// The first and end positions outside of which nothing needs a row's elements, if Within says so.
std::optional<std::array<ValueId, 2>> findRowBounds(const LoopNest& nest);

// A factor that is (load - zero) * scale, in float32, of a narrower load. Only that must be there.
struct NarrowFormula {
  ValueId load = kNoValue, zero = kNoValue, scale = kNoValue;
  // The Index that picks one of the load's nibbles.
  ValueId half = kNoValue;
};
// All that it names are plain loads, but for `half`.
std::optional<NarrowFormula> findNarrowFormula(const LoopNest& nest, ValueId factor);

// Whether it falls into those parts, and has any bounds of its rows before it starts on them.
bool hasSeparableContractions(const LoopNest& nest);

}  // namespace gk
