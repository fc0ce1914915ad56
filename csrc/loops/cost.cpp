#include "loops/cost.h"

namespace gk {

int costOf(const Instr& instr, Prices prices) {
  switch (instr.kind) {
    case Instr::Kind::Constant:
      return kFree;
    case Instr::Kind::Load:
      return instr.operands[0] == kNoValue ? prices.access : defOf(Op::Gather).cost;
    case Instr::Kind::Scatter:
      return 2 * defOf(Op::Gather).cost;
    case Instr::Kind::Scan:
      // Each element waits for the one before, for about as long as a division takes.
      return kDivision * prices.serialLanes;
    case Instr::Kind::Compute:
      return defOf(instr.op).cost;
    default:
      return prices.access;
  }
}

}  // namespace gk
