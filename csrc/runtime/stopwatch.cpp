#include "runtime/stopwatch.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <atomic>
#include <chrono>

#include "runtime/bound_call.h"
#include "runtime/tensors.h"

namespace gk {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<int> openRound = Stopwatch::kNoRound;

void addTensors(const c10::IValue& value, Timing& timing) {
  if (value.isTuple() || value.isList()) {
    for (const c10::IValue& element : elementsOf(value)) addTensors(element, timing);
  } else if (value.isTensor() && isPlain(value.toTensor())) {
    const at::Tensor& tensor = value.toTensor();
    timing.shapes.push_back(tensor.sizes().vec());
    // An expanded tensor has more elements than its storage.
    timing.bytes += static_cast<int64_t>(std::min(tensor.nbytes(), tensor.storage().nbytes()));
  }
}

}  // namespace

void Stopwatch::setRound(int round) { openRound = round; }

bool Stopwatch::isRunning() { return openRound.load(std::memory_order_relaxed) != kNoRound; }

Stopwatch::Stopwatch(const Plan& plan) : plan_(plan) {
  for (const Node* node : plan.graph.nodes()) {
    if (node->type.isTensor() && node->type.device.kind == Device::Kind::Cuda)
      gpu_ = node->type.device;
  }
}

void Stopwatch::time(const Step& step, const std::vector<c10::IValue>& registers,
                     const std::function<void()>& launch) {
  static thread_local Clock::duration counted{};
  const int round = openRound;
  waitForDevice();
  const Clock::duration before = counted;
  const Clock::time_point start = Clock::now();
  launch();
  waitForDevice();
  const Clock::duration own = Clock::now() - start - (counted - before);
  counted += own;
  if (round == kNoRound) return;

  const std::lock_guard lock(mutex_);
  timings_.resize(plan_.steps.size());
  Timing& timing = timings_[&step - plan_.steps.data()];
  if (round >= std::ssize(timing.seconds)) timing.seconds.resize(round + 1);
  timing.seconds[round] += std::chrono::duration<double>(own).count();
  ++timing.runs;
  if (step.kind != Step::Kind::Call) return;
  timing.shapes.clear();
  timing.bytes = 0;
  for (const Register operand : step.operands) addTensors(registers[operand], timing);
  addTensors(registers[step.results[0].target], timing);
}

Timing Stopwatch::timingOf(const Step& step) {
  const std::lock_guard lock(mutex_);
  return timings_.empty() ? Timing() : timings_[&step - plan_.steps.data()];
}

void Stopwatch::waitForDevice() const {
  if (!gpu_) return;
  c10::impl::VirtualGuardImpl(c10::kCUDA)
      .synchronizeDevice(static_cast<c10::DeviceIndex>(gpu_->index));
}

}  // namespace gk
