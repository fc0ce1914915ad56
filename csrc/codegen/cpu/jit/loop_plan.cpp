#include "codegen/cpu/jit/loop_plan.h"

#include <algorithm>

namespace gk::cpu::jit {
namespace {

using vec::Code;
using vec::kNone;

// What one instruction may need beside its operands and result.
constexpr int kTemporaries = 3;
constexpr int kMaskRegisters = 6;
// Interleaving a long body gains little, and costs time to generate and room in the op cache.
constexpr int kMostInterleavedInstructions = 400;

// The most registers that one vector's values need at once.
struct Pressure {
  int vectors = 0;
  int masks = 0;
};

Pressure pressureOf(const vec::Program& program, const std::vector<int>& lastUse, bool avx512) {
  std::vector<Pressure> change(program.size() + 1);
  for (size_t id = 0; id < program.size(); ++id) {
    if (program[id].uniform || !program[id].hasResult()) continue;
    const auto bank =
        avx512 && program[id].type == vec::Type::Mask ? &Pressure::masks : &Pressure::vectors;
    change[id].*bank += partsOf(program[id]);
    change[lastUse[id]].*bank -= partsOf(program[id]);
  }
  Pressure live;
  Pressure peak;
  for (const Pressure& step : change) {
    live = {live.vectors + step.vectors, live.masks + step.masks};
    peak = {std::max(peak.vectors, live.vectors), std::max(peak.masks, live.masks)};
  }
  return peak;
}

std::vector<int> streamsOf(const vec::Program& program) {
  std::vector<int> streams;
  for (const bool uniform : {false, true}) {
    for (const vec::Instruction& instruction : program) {
      const bool perRow = instruction.uniform || instruction.code == Code::Reduce;
      if (instruction.stream == kNone || perRow != uniform) continue;
      if (std::ranges::find(streams, instruction.stream) != streams.end()) continue;
      streams.push_back(instruction.stream);
      if (instruction.compensated) streams.push_back(instruction.stream + 1);
    }
  }
  return streams;
}

}  // namespace

LoopPlan::LoopPlan(const vec::Program& program, bool avx512)
    : lastUse(vec::lastUses(program)), streams(streamsOf(program)) {
  const int size = static_cast<int>(program.size());
  // How much the column loop needs each resident. Totals, on its critical path, come first.
  std::vector<int> demand(size);
  int totals = 0;
  int folded = 0;
  for (int id = 0; id < size; ++id) {
    const vec::Instruction& instruction = program[id];
    for (const int input : instruction.inputs()) {
      if (input != kNone && program[input].uniform && !instruction.uniform) ++demand[input];
    }
    if (instruction.code != Code::Reduce) continue;
    demand[id] = size;
    lastUse[instruction.operands[0]] = size;
    totals += partsOf(instruction);
    folded += partsOf(program[instruction.operands[0]]);
  }

  const Pressure pressure = pressureOf(program, lastUse, avx512);
  const int registers = (avx512 ? 32 : 16) - kTemporaries;
  const auto needed = [&](int vectors) {
    return vectors * pressure.vectors + (vec::kFoldVectors - vectors) * folded;
  };
  const auto fits = [&](int vectors) {
    return needed(vectors) + totals <= registers && vectors * pressure.masks <= kMaskRegisters &&
           vectors * size <= kMostInterleavedInstructions;
  };
  while (interleave < vec::kFoldVectors && fits(2 * interleave)) interleave *= 2;
  unroll = totals > 0 ? vec::kFoldVectors : interleave;

  for (int id = 0; id < size; ++id) {
    if (demand[id] > 0 || program[id].code == Code::Constant) residents.push_back({id, false});
  }
  std::ranges::stable_sort(residents, std::greater{},
                           [&](Resident resident) { return demand[resident.id]; });
  int spare = std::min(registers - kTemporaries,
                       std::max(registers - needed(interleave), std::min(totals, 4)));
  for (Resident& resident : residents) {
    const vec::Instruction& instruction = program[resident.id];
    resident.inRegister = demand[resident.id] > 0 && instruction.type != vec::Type::Mask &&
                          partsOf(instruction) <= spare;
    if (resident.inRegister) spare -= partsOf(instruction);
  }
}

}  // namespace gk::cpu::jit
