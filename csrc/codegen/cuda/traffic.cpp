#include "codegen/cuda/traffic.h"

#include <algorithm>
#include <cstdlib>

#include "codegen/cuda/device.h"
#include "loops/cost.h"

namespace gk::cuda {

Traffic::Traffic(const Routine& routine, const Geometry& geometry)
    : cached(routine.body.size()), geometry_(geometry) {
  int widest = 1, mostWidth = kMaxWidth;
  for (ValueId id = 0; id < std::ssize(routine.body); ++id) {
    const Instr& instr = routine.body[id];
    if (!instr.perElement) continue;
    cost += costOf(instr);
    if (instr.buffer < 0 || instr.index < 0) continue;
    const Operand& operand = routine.operands[instr.buffer];
    const bool store = isStore(instr);
    const bool stream = store || instr.operands[0] != kNoValue ||
                        std::ranges::count(geometry.indices[instr.index].strides, 0) == 0;
    const int bytes = byteWidth(operand.dtype);
    if (instr.kind == Instr::Kind::Scatter) {
      scatters = true;
      // Single stores and atomics coalesce only if neighbouring threads take neighbouring elements.
      const bool inVectors = instr.op == Op::Scatter &&
                             std::ranges::count(geometry.indices[instr.index].strides, 1) > 0;
      if (!inVectors) mostWidth = 1;
    }
    walks_.push_back({instr.index, bytes, store, stream});
    cached[id] = !stream && operand.readOnly;
    if (!stream) continue;
    // A conditional load is one of several that share the elements among them.
    const int share = store || instr.operands[1] == kNoValue ? bytes : std::max(bytes / 2, 1);
    if (!store) loadBytes += share;
    totalBytes += share;
    widest = std::max(widest, bytes);
  }
  loadBytes = std::max(loadBytes, 1);
  totalBytes = std::max(totalBytes, 1);
  width = std::min(kAccessBytes / widest, mostWidth);
}

int Traffic::along(int axis) const {
  constexpr int kStreamWeight = 16;
  int weight = 0;
  for (const Walk& walk : walks_) {
    if (std::abs(strideOf(walk, axis)) == 1)
      weight += walk.bytes * (walk.stream ? kStreamWeight : 1);
  }
  return weight;
}

int Traffic::crossing(int axis, int other) const {
  int weight = 0;
  for (const Walk& walk : walks_) {
    const bool crosses = std::abs(strideOf(walk, axis)) == 1 && std::abs(strideOf(walk, other)) > 1;
    if (walk.stream && crosses) weight += walk.bytes;
  }
  return weight;
}

int Traffic::leader(int axis) const {
  const auto rank = [&](const Walk& walk) {
    return std::tuple(strideOf(walk, axis) == 1, walk.stream, walk.bytes, walk.store);
  };
  const auto best = std::ranges::max_element(walks_, {}, rank);
  return best != walks_.end() && strideOf(*best, axis) == 1 ? best->index : -1;
}

}  // namespace gk::cuda
