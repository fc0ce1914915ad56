#include <algorithm>
#include <utility>

#include "aten/facts.h"
#include "options/options.h"
#include "plan/building.h"

namespace gk {
namespace {

// For each register, the last step that needs it.
std::vector<int> lastUses(const Plan& plan) {
  std::vector<int> last = producersOf(plan);
  // A segment reads its sources before its first launch.
  for (const Segment& segment : plan.segments) {
    for (int i = segment.firstSource; i < segment.firstStep; ++i) {
      last[plan.steps[i].results[0].target] = segment.firstStep;
    }
  }
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    for (const Register operand : plan.steps[i].operands) last[operand] = i;
  }
  return last;
}

// Any call that is a barrier may write its operands.
void markWrittenInputs(Plan& plan) {
  auto mark = [&](Register input) { plan.steps[input].results[0].mayBeWritten = true; };
  std::ranges::for_each(plan.assigned, mark);
  const std::vector<Node*>& inputs = plan.graph.inputs();
  for (const Node* node : plan.graph.nodes()) {
    if (node->effect() != Effect::Barrier) continue;
    for (Node* operand : node->inputs) {
      const auto input = std::ranges::find(inputs, storageOf(operand));
      if (input != inputs.end()) mark(static_cast<Register>(input - inputs.begin()));
    }
  }
}

// Pooled memory spares the result its page faults.
bool takesPooledMemory(const Step& call) {
  const Type& type = call.node->type;
  return hasUsefulOutOverload(call.node->call->target) && call.bindings.empty() &&
         type.isTensor() && type.dtype != DType::Other && type.device.kind == Device::Kind::Cpu;
}

// The bytes from a tensor's first element to the end of its last.
Size footprint(const Type& type) {
  Size elements = 1;
  for (int dim = 0; dim < type.rank(); ++dim) {
    elements = elements + (type.shape[dim] - 1) * type.layout->strides[dim];
  }
  return elements * byteWidth(type.dtype);
}

// Whether some view or alias still holds a donor's memory is for each call to find out.
void findDonors(const Plan& plan, Step& step) {
  const Kernel& kernel = *plan.kernels[step.kernel].kernel;
  const int operands = static_cast<int>(step.operands.size());
  const int inputs = static_cast<int>(plan.graph.inputs().size());
  std::vector<Register> dying = step.releases;
  for (int i = 0; i < std::ssize(step.results); ++i) {
    Result& result = step.results[i];
    for (int read = 0; read < operands && result.target != kNoRegister; ++read) {
      const Register operand = step.operands[read];
      const Type& type = step.node->input(read)->type;
      if (operand < inputs || std::ranges::count(dying, operand) == 0 ||
          std::ranges::count(step.operands, operand) > 1 || type.device != result.type->device ||
          footprint(type) != footprint(*result.type) || !canOverwrite(kernel, read, operands + i)) {
        continue;
      }
      result.donor = operand;
      std::erase(dying, operand);
      break;
    }
  }
}

// By register: whether it needs no tensor. A larger result gains more from the pool.
std::vector<bool> findTensorless(const Plan& plan) {
  constexpr int64_t kLargestInACell = 64 << 10;
  std::vector<bool> isTensorless(plan.registerCount);
  for (const Step& step : plan.steps) {
    const bool isOnCpu =
        step.kind == Step::Kind::Kernel && plan.kernels[step.kernel].device == Device{};
    for (const Register operand : step.operands)
      isTensorless[operand] = isTensorless[operand] && isOnCpu;
    for (const Result& result : step.results) {
      if (isOnCpu && result.target != kNoRegister)
        isTensorless[result.target] = footprint(*result.type).hint() <= kLargestInACell;
    }
  }
  return isTensorless;
}

void assignCells(Plan& plan) {
  const std::vector<bool> isTensorless = findTensorless(plan);
  std::vector<int> cellOf(plan.registerCount, kNoCell), vacant;
  for (Step& step : plan.steps) {
    for (Result& result : step.results) {
      if (result.target == kNoRegister) continue;
      const bool inherits = result.donor != kNoRegister && isTensorless[result.donor];
      const Register donor = inherits ? std::exchange(result.donor, kNoRegister) : kNoRegister;
      if (!isTensorless[result.target]) continue;
      if (inherits) vacant.push_back(std::exchange(cellOf[donor], kNoCell));
      if (vacant.empty()) vacant.push_back(plan.cellCount++);
      result.cell = cellOf[result.target] = vacant.back();
      vacant.pop_back();
    }
    for (const Register dead : step.releases) {
      if (cellOf[dead] != kNoCell) vacant.push_back(cellOf[dead]);
    }
  }
}

}  // namespace

void planMemory(Plan& plan, const Options& options) {
  const std::vector<int> last = lastUses(plan);
  for (Register r = 0; r < plan.registerCount; ++r) plan.steps[last[r]].releases.push_back(r);
  markWrittenInputs(plan);
  for (Step& step : plan.steps) {
    if (step.kind == Step::Kind::Call) step.results[0].allocated = takesPooledMemory(step);
    if (step.kind == Step::Kind::Kernel && options.isOn(options.autoTensorInplace)) {
      findDonors(plan, step);
    }
  }
  if (plan.segments.size() == 1 && options.isOn(options.autoTensorInplace)) assignCells(plan);
}

}  // namespace gk
