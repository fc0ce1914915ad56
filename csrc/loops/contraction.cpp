#include "loops/contraction.h"

#include <algorithm>
#include <tuple>

namespace gk {
namespace {

using Kind = Instr::Kind;

// By instruction: whether it matches or follows one that does.
template <typename Matches>
std::vector<bool> findFollowers(const LoopNest& nest, Matches matches) {
  std::vector<bool> follows;
  for (const Instr& instr : nest.body) {
    follows.push_back(matches(instr) || std::ranges::any_of(instr.operands, [&](ValueId operand) {
                        return operand != kNoValue && follows[operand];
                      }));
  }
  return follows;
}

bool combines(const Instr& instr) {
  return isContraction(instr) || instr.kind == Kind::Reduce || instr.kind == Kind::Scan;
}

bool computes(const Instr& instr, Op op) { return instr.kind == Kind::Compute && instr.op == op; }

// What `value` is an exact widening of.
ValueId beforeWidening(const std::vector<Instr>& body, ValueId value) {
  const auto isExact = [&](const Instr& cast) {
    const Instr& source = body[cast.operands[0]];
    return widens(source.dtype, cast.dtype) || computes(source, Op::Nibble);
  };
  while (computes(body[value], Op::Cast) && isExact(body[value])) value = body[value].operands[0];
  return value;
}

}  // namespace

std::vector<bool> findNeeded(const LoopNest& nest, const std::vector<ValueId>& roots) {
  std::vector<bool> isNeeded(nest.body.size());
  for (const ValueId root : roots) isNeeded[root] = true;
  for (auto id = std::ssize(nest.body) - 1; id >= 0; --id) {
    if (!isNeeded[id] || isContraction(nest.body[id])) continue;
    for (const ValueId operand : nest.body[id].operands) {
      if (operand != kNoValue) isNeeded[operand] = true;
    }
  }
  return isNeeded;
}

std::vector<bool> findFinish(const LoopNest& nest) {
  return findFollowers(nest, [](const Instr& instr) { return instr.kind == Kind::ContractRow; });
}

bool isHollow(const Geometry& geometry) {
  return geometry.volume(geometry.keptRank, geometry.axisCount()) == 0;
}

LoopNest withoutContractions(const LoopNest& nest, Geometry& geometry) {
  const bool hasTerms = geometry.volume(geometry.rank(), geometry.axisCount()) > 0;
  const std::vector<bool> isFinish = findFinish(nest);
  std::vector<ValueId> stores;
  for (ValueId id = 0; id < std::ssize(nest.body); ++id) {
    if (nest.body[id].kind == Kind::Store) stores.push_back(id);
  }
  const std::vector<bool> isNeeded = findNeeded(nest, stores);
  LoopNest plain;
  for (size_t id = 0; id < nest.body.size(); ++id) {
    const Instr& instr = nest.body[id];
    const bool vanishes = !isNeeded[id] || isContraction(instr) || (isFinish[id] && !hasTerms);
    const Instr zero{
        .kind = Kind::Constant, .dtype = instr.dtype, .value = convert(0.0, instr.dtype)};
    plain.body.push_back(vanishes ? zero : instr);
  }
  // A finish stores along the term axes, which become the outermost kept ones.
  const auto kept = hasTerms && nest.has(Kind::ContractRow) ? std::ssize(geometry.terms) : 0;
  for (Index& index : geometry.indices) {
    index.strides.resize(geometry.rank() + kept);
    std::rotate(index.strides.begin(), index.strides.end() - kept, index.strides.end());
  }
  geometry.extents.insert(geometry.extents.begin(), geometry.terms.begin(),
                          geometry.terms.begin() + kept);
  geometry.keptRank += static_cast<int>(kept);
  geometry.terms.clear();
  return plain;
}

std::optional<std::array<ValueId, 2>> findRowBounds(const LoopNest& nest) {
  std::optional<std::array<ValueId, 2>> bounds;
  for (const Instr& instr : nest.body) {
    if (instr.kind == Kind::Scan || (instr.isStore() && instr.perElement)) return std::nullopt;
    if (instr.kind != Kind::Reduce && instr.kind != Kind::ContractRow) continue;
    const Instr& promise = nest.body[instr.operands[0]];
    const std::array promised{promise.operands[1], promise.operands[2]};
    if (!computes(promise, Op::Within) || bounds.value_or(promised) != promised)
      return std::nullopt;
    bounds = promised;
  }
  return bounds;
}

std::optional<NarrowFormula> findNarrowFormula(const LoopNest& nest, ValueId factor) {
  const std::vector<Instr>& body = nest.body;
  NarrowFormula formula{.load = factor};
  if (body[factor].dtype != DType::F32 && body[factor].dtype != DType::I8) return std::nullopt;
  if (computes(body[factor], Op::Mul)) {
    const auto [a, b, c] = body[factor].operands;
    std::tie(formula.load, formula.scale) =
        body[a].isPlainLoad() ? std::pair(b, a) : std::pair(a, b);
  }
  if (const Instr& difference = body[formula.load]; computes(difference, Op::Sub)) {
    formula.zero = beforeWidening(body, difference.operands[1]);
    formula.load = difference.operands[0];
  }
  formula.load = beforeWidening(body, formula.load);
  if (const Instr& nibble = body[formula.load]; computes(nibble, Op::Nibble)) {
    const Instr& half = body[nibble.operands[1]];
    if (!computes(half, Op::Cast) || body[half.operands[0]].kind != Kind::Index)
      return std::nullopt;
    formula.half = half.operands[0];
    formula.load = beforeWidening(body, nibble.operands[0]);
  }
  const auto isLoaded = [&](ValueId value) {
    return value == kNoValue || body[value].isPlainLoad();
  };
  const bool fits = byteWidth(body[formula.load].dtype) < byteWidth(DType::F32) &&
                    isLoaded(formula.load) && isLoaded(formula.zero) && isLoaded(formula.scale);
  return fits ? std::optional(formula) : std::nullopt;
}

bool hasSeparableContractions(const LoopNest& nest) {
  const std::vector<Instr>& body = nest.body;
  const std::vector<bool> isCombined = findFollowers(nest, combines);
  const auto waitsForRow = [&](const Instr& instr) {
    return computes(instr, Op::Within) &&
           (isCombined[instr.operands[1]] || isCombined[instr.operands[2]]);
  };
  if (std::ranges::any_of(body, waitsForRow)) return false;
  if (std::ranges::none_of(body, isContraction)) return true;
  const auto first = std::ranges::find_if(body, isContraction);
  if (first->kind != Kind::Contract || nest.has(Kind::StoreSum) ||
      std::ranges::count(body, Kind::ContractRow, &Instr::kind) > 1) {
    return false;
  }
  const std::vector<bool> isFinish = findFinish(nest);
  const std::vector<AxisMask> axes = axesOfValues(nest, nest.geometry);
  const auto fits = [&](ValueId id) {
    const Instr& instr = body[id];
    const auto [a, b, c] = instr.operands;
    if (isContraction(instr)) {
      const bool isLoaded = body[a].isPlainLoad() && body[b].isPlainLoad();
      if (!isFloat(instr.dtype) && (instr.kind == Kind::ContractRow || !isLoaded)) return false;
      return instr.dtype == first->dtype && !isCombined[b] &&
             (instr.kind == Kind::ContractRow || !isCombined[a]);
    }
    if (!isFinish[id]) return instr.kind != Kind::Store || axes[id] >> nest.geometry.rank() == 0;
    return !combines(instr) && !instr.perElement &&
           std::ranges::none_of(instr.operands, [&](ValueId operand) {
             return operand != kNoValue && isCombined[operand] && !isFinish[operand];
           });
  };
  for (ValueId id = 0; id < std::ssize(body); ++id) {
    if (!fits(id)) return false;
  }
  return true;
}

}  // namespace gk
