#include "codegen/cpu/taps.h"

#include <algorithm>
#include <cmath>

namespace gk::cpu {
namespace {

constexpr size_t kFewestTaps = 5;

bool isPositiveZero(const Instr& instr) {
  return instr.kind == Instr::Kind::Constant && std::get<double>(instr.value) == 0 &&
         !std::signbit(std::get<double>(instr.value));
}

}  // namespace

std::vector<Tap> findTaps(const LoopNest& nest, ValueId value) {
  std::vector<Tap> taps;
  const Instr* link = &nest.body[value];
  for (; link->op == Op::Fma && link->dtype == DType::F32; link = &nest.body[link->operands[2]]) {
    taps.push_back(
        {&nest.body[link->operands[0]], &nest.body[link->operands[1]], link->operands[2]});
    if (!taps.back().pixel->isPlainLoad() || !taps.back().weight->isPlainLoad()) return {};
  }
  if (taps.size() < kFewestTaps || !isPositiveZero(*link)) return {};
  std::ranges::reverse(taps);
  return taps;
}

}  // namespace gk::cpu
