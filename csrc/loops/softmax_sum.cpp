#include "loops/softmax_sum.h"

#include <algorithm>

namespace gk {

std::optional<SoftmaxSum> asSoftmaxSum(const LoopNest& nest, const Instr& sum) {
  const std::vector<Instr>& body = nest.body;
  if (sum.kind != Instr::Kind::Reduce || sum.op != Op::Sum) return std::nullopt;
  const Instr& term = body[sum.operands[0]];
  if (term.op != Op::Exp || body[term.operands[0]].op != Op::Sub) return std::nullopt;
  const auto [x, shift, none] = body[term.operands[0]].operands;
  if (!body[x].perElement || body[shift].perElement) return std::nullopt;
  for (ValueId peak = 0; peak <= shift; ++peak) {
    const Instr& instr = body[peak];
    if (instr.kind == Instr::Kind::Reduce && instr.op == Op::ReduceMax && instr.operands[0] == x &&
        instr.depth == body[shift].depth) {
      return SoftmaxSum{x, shift, peak};
    }
  }
  return std::nullopt;
}

bool hasSoftmaxSum(const LoopNest& nest) {
  return std::ranges::any_of(
      nest.body, [&](const Instr& instr) { return asSoftmaxSum(nest, instr).has_value(); });
}

}  // namespace gk
