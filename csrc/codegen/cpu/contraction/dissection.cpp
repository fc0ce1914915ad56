#include "codegen/cpu/contraction/dissection.h"

#include <algorithm>

#include "codegen/cpu/code.h"
#include "loops/contraction.h"

namespace gk::cpu {
namespace {

using Kind = Instr::Kind;

class Excerpter {
 public:
  Excerpter(const Dissection& dissection, const LoopNest& nest)
      : dissection_(dissection), nest_(nest) {}

  // What `stores` need and, if given, a store of `result` into `tile`.
  Excerpt take(std::vector<ValueId> roots, bool hasRows, ValueId result = kNoValue,
               int tile = -1) const {
    if (result != kNoValue) roots.push_back(result);
    const std::vector<bool> isNeeded = findNeeded(nest_, roots);
    Excerpt excerpt;
    std::vector<Instr>& body = excerpt.nest.body;
    std::vector<ValueId> renumbered(nest_.body.size());
    for (ValueId id = 0; id < std::ssize(nest_.body); ++id) {
      renumbered[id] = static_cast<ValueId>(body.size());
      if (!isNeeded[id]) continue;
      Instr& instr = body.emplace_back(isContraction(nest_.body[id]) ? loadOf(id) : nest_.body[id]);
      for (ValueId& operand : instr.operands)
        operand = operand != kNoValue ? renumbered[operand] : operand;
      if (instr.index >= 0) instr.index = intern(excerpt.indices, instr.index);
    }
    if (result != kNoValue) {
      body.push_back({.kind = Kind::Store,
                      .dtype = dissection_.dtype,
                      .operands = {renumbered[result], kNoValue, kNoValue},
                      .buffer = tile,
                      .perElement = true,
                      .depth = nest_.body[result].depth});
    }
    for (Instr& instr : body) {
      if (instr.buffer >= dissection_.firstTile)
        instr.index = static_cast<int>(excerpt.indices.size());
      if (!hasRows) instr.perElement = false, instr.depth = 0;
    }
    excerpt.signature = signatureOf(dissection_.kernel, excerpt.nest);
    return excerpt;
  }

 private:
  static int intern(std::vector<int>& indices, int index) {
    const auto position = std::ranges::find(indices, index) - indices.begin();
    if (position == std::ssize(indices)) indices.push_back(index);
    return static_cast<int>(position);
  }

  Instr loadOf(ValueId contraction) const {
    const Instr& instr = nest_.body[contraction];
    const auto earlier =
        std::ranges::count(std::span(nest_.body).first(contraction), Kind::Contract, &Instr::kind);
    return {.kind = Kind::Load,
            .dtype = instr.dtype,
            .buffer = instr.kind == Kind::Contract
                          ? dissection_.firstTile + static_cast<int>(earlier)
                          : dissection_.spareTile,
            .perElement = instr.perElement};
  }

  const Dissection& dissection_;
  const LoopNest& nest_;
};

}  // namespace

Dissection::Dissection(const Kernel& whole, const LoopNest& nest)
    : kernel{whole.name, whole.buffers},
      firstTile(static_cast<int>(whole.buffers.size())),
      spareTile(firstTile +
                static_cast<int>(std::ranges::count(nest.body, Kind::Contract, &Instr::kind))),
      dtype(std::ranges::find_if(nest.body, isContraction)->dtype) {
  kernel.buffers.resize(spareTile + 1, {.dtype = dtype, .written = true});
  const Excerpter excerpter(*this, nest);
  const auto factorOf = [&](ValueId value) {
    const auto position = std::ranges::find(factors, value, &Factor::value) - factors.begin();
    if (position == std::ssize(factors)) {
      factors.push_back({.value = value, .formula = findNarrowFormula(nest, value)});
      if (!nest.body[value].isPlainLoad())
        factors.back().producer = excerpter.take({}, false, value, spareTile);
    }
    return static_cast<int>(position);
  };

  const std::vector<bool> isFinish = findFinish(nest);
  std::vector<ValueId> stores, finalStores;
  for (ValueId id = 0; id < std::ssize(nest.body); ++id) {
    const Instr& instr = nest.body[id];
    if (instr.kind == Kind::Contract)
      contractions.push_back({factorOf(instr.operands[0]), factorOf(instr.operands[1])});
    if (instr.kind == Kind::Store) (isFinish[id] ? finalStores : stores).push_back(id);
  }
  const auto overRow = std::ranges::find(nest.body, Kind::ContractRow, &Instr::kind);
  if (overRow == nest.body.end()) {
    epilogue = excerpter.take(stores, true);
  } else {
    // The tile can be overwritten, since a nest's stores wait for its last sweep.
    epilogue = excerpter.take(stores, true, overRow->operands[0], firstTile);
    finish = {factorOf(overRow->operands[1]), excerpter.take(finalStores, false)};
    if (const auto values = findRowBounds(nest)) {
      for (const ValueId bound : *values)
        bounds.push_back(excerpter.take({}, false, bound, spareTile));
    }
  }
}

}  // namespace gk::cpu
