#include "codegen/cpu/contraction/placed.h"

namespace gk::cpu {
namespace {

constexpr int64_t kHalfStep = kTermsOfAStep / 2;

std::optional<Format> formatOf(DType dtype, const NarrowFormula& formula) {
  const bool hasZero = formula.zero != kNoValue, hasScale = formula.scale != kNoValue;
  if (dtype == DType::I8 && formula.half != kNoValue)
    return hasZero ? Format::AffineNibbles : Format::ScaledNibbles;
  if (formula.half != kNoValue) return std::nullopt;
  if (dtype == DType::I8) return hasZero || hasScale ? Format::AffineInt8 : Format::Int8;
  if (dtype == DType::U8) return Format::AffineUInt8;
  if (hasZero) return std::nullopt;
  if (isFloat8(dtype)) return dtype == DType::E4M3 ? Format::ScaledE4M3 : Format::ScaledE5M2;
  if (!isHalf(dtype) || hasScale) return std::nullopt;
  return dtype == DType::F16 ? Format::Float16 : Format::BFloat16;
}

// Whether the terms are stored in order: with `half`, as Format::ScaledNibbles says.
bool isInOrder(const Geometry& geometry, const FactorGroups& groups, const Index& stored,
               const Index* half) {
  const Group& terms = groups[2];
  Index wanted = positionIn(geometry, terms), wantedHalf = positionIn(geometry, {});
  for (const int axis : half ? terms : Group{}) {
    int64_t& stride = wanted.strides[axis];
    if (stride == kHalfStep && geometry.extent(axis) == 2)
      std::swap(stride = 1, wantedHalf.strides[axis]);
    if (stride > kHalfStep) stride /= 2;
  }
  if (half && (*half != wantedHalf || *half == positionIn(geometry, {}))) return false;
  return std::ranges::all_of(
      terms, [&](int axis) { return stored.strides[axis] == wanted.strides[axis]; });
}

}  // namespace

PlacedLoad PlacedLoad::of(const Instr& load, const Geometry& geometry, const FactorGroups& groups) {
  const Index& index = geometry.indices[load.index];
  const int width = byteWidth(load.dtype);
  const auto along = [&](const Group& group) { return Walk(geometry, group, index, width); };
  return {load.buffer,      index.offset * width, width,
          along(groups[0]), along(groups[1]),     along(groups[2])};
}

std::optional<Encoding> Encoding::of(const NarrowFormula& formula, const LoopNest& nest,
                                     const Geometry& geometry, const FactorGroups& groups) {
  const Instr& load = nest.body[formula.load];
  const auto format = formatOf(load.dtype, formula);
  const Index* half =
      formula.half == kNoValue ? nullptr : &geometry.indices[nest.body[formula.half].index];
  if (!format || !isInOrder(geometry, groups, geometry.indices[load.index], half))
    return std::nullopt;

  Encoding encoding{*format};
  const int64_t terms = volumeOf(geometry, groups[2]);
  const auto place = [&](ValueId value, DType dtype, std::optional<PlacedLoad>& placed) {
    if (value == kNoValue) return true;
    const Walk& walk = placed.emplace(PlacedLoad::of(nest.body[value], geometry, groups)).terms;
    if (nest.body[value].dtype != dtype || walk.step() != 0) return false;
    if (walk.run() == terms) return true;
    encoding.termsOfAGroup = std::min(encoding.termsOfAGroup, walk.run());
    return walk.hasEvenlySpacedRuns() && walk.run() % kTermsOfAStep == 0;
  };
  if (!place(formula.scale, DType::F32, encoding.scales) ||
      !place(formula.zero, load.dtype, encoding.zeros))
    return std::nullopt;
  const auto sharesGroups = [&](const std::optional<PlacedLoad>& placed) {
    return !placed || placed->terms.run() == terms || placed->terms.run() == encoding.termsOfAGroup;
  };
  if (!sharesGroups(encoding.scales) || !sharesGroups(encoding.zeros)) return std::nullopt;
  return encoding;
}

Rows Encoding::firstRowsOf(const PlacedLoad& load, std::span<void* const> buffers, int64_t batch,
                           Interval outer, Interval terms) const {
  static constexpr float kOne = 1, kZero = 0;
  const auto at = [&](const PlacedLoad& placed) {
    outer = placed.outer.firstRunOf(outer);
    return placed.originIn(buffers, batch) + placed.outer.offsetOf(outer.begin) +
           placed.terms.offsetOf(terms.begin);
  };
  const auto byGroup = [&](const std::optional<PlacedLoad>& placed, const float& otherwise) {
    if (!placed) return Rows::ByGroup{reinterpret_cast<const char*>(&otherwise), 0, 0};
    return Rows::ByGroup{at(*placed), placed->outer.step(),
                         placed->terms.offsetOf(placed->terms.run())};
  };
  Rows rows{.data = at(load),
            .step = load.outer.step(),
            .terms = terms.size(),
            .scales = byGroup(scales, kOne),
            .zeros = byGroup(zeros, kZero),
            .termsOfFirstGroup = termsOfAGroup - terms.begin % termsOfAGroup,
            .termsOfAGroup = termsOfAGroup};
  rows.count = outer.size();
  return rows;
}

}  // namespace gk::cpu
