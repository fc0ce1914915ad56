#include "driver/autotune.h"

#include <algorithm>
#include <array>
#include <set>

#include "driver/host.h"
#include "support/text.h"

namespace gk::cuda {
namespace {

constexpr std::array<Tuning, 8> kTunings{{{},
                                          {.batch = -1},
                                          {.batch = 1},
                                          {.threads = -1},
                                          {.threads = 1},
                                          {.batch = -1, .threads = 1},
                                          {.parts = -1},
                                          {.parts = 1}}};
// For each multiprocessor. A smaller kernel's time is all launch.
constexpr int64_t kFewestElements = 1 << 14;
// A smaller gain is noise. Events tell the time to about half a microsecond.
constexpr float kLeastGain = 1.03F, kLeastMilliseconds = 0.001F;

// All that decides how fast a plan runs.
std::string fingerprintOf(const LaunchPlan& plan) {
  return join(plan.launches, "\n", [](const GridLaunch& launch) {
    return str(launch.source, launch.blocks, ' ',
               std::string_view(launch.arguments.data(), launch.arguments.size()));
  });
}

// A trial runs on copies of what a kernel writes, again and again. No one knows how much to copy
// if data picks the places, and indices that the kernel updates could walk out of range.
bool isUnsafeToRepeat(const Kernel& kernel) {
  return std::ranges::any_of(kernel.nests, [&](const LoopNest& nest) {
    const bool checks = std::ranges::count(nest.body, Op::Check, &Instr::op) > 0;
    return std::ranges::any_of(nest.body, [&](const Instr& instr) {
      return instr.buffer >= 0 && kernel.buffers[instr.buffer].written &&
             (instr.offset() != kNoValue || (checks && instr.kind == Instr::Kind::Load));
    });
  });
}

class Event {
 public:
  Event(const Driver& driver, CUstream stream) : driver_(driver) {
    driver.check(driver.createEvent(&event_, CU_EVENT_DEFAULT), "creating an event");
    recorded_ = driver.recordEvent(event_, stream);
  }
  Event(const Event&) = delete;
  ~Event() { driver_.destroyEvent(event_); }

  float millisecondsSince(const Event& start) const {
    float milliseconds = 0;
    for (const CUresult result : {start.recorded_, recorded_, driver_.synchronizeEvent(event_)})
      driver_.check(result, "timing a kernel");
    driver_.check(driver_.elapsedTime(&milliseconds, start.event_, event_), "timing a kernel");
    return milliseconds;
  }

 private:
  const Driver& driver_;
  CUevent event_ = nullptr;
  CUresult recorded_;
};

}  // namespace

Autotuner::Autotuner(Gpu& gpu, const Planner& planner, std::span<const Geometry> geometries)
    : gpu_(gpu), writtenBytes_(planner.kernel().buffers.size()) {
  const Kernel& kernel = planner.kernel();
  int64_t elements = 0;
  for (size_t i = 0; i < geometries.size(); ++i) {
    const Geometry& geometry = geometries[i];
    elements += geometry.volume(0, geometry.rank());
    for (const Instr& instr : kernel.nests[i].body) {
      if (instr.buffer < 0 || !kernel.buffers[instr.buffer].written || geometry.rows() == 0)
        continue;
      const int64_t end = rangeOf(geometry.indices[instr.index], geometry).max + 1;
      writtenBytes_[instr.buffer] = std::max(writtenBytes_[instr.buffer],
                                             end * byteWidth(kernel.buffers[instr.buffer].dtype));
    }
  }

  key_ = str("tuning from a cold cache for sm_", gpu.info.architecture, " x ",
             gpu.info.multiprocessors, '\n', fingerprintOf(planner.plan(geometries)));
  std::vector<Tuning> tunings(kTunings.begin(), kTunings.end());
  if (elements < kFewestElements * gpu.info.multiprocessors || isUnsafeToRepeat(kernel)) {
    tunings = {Tuning()};
  } else if (const auto known = gpu.toolkit.cache.find(key_)) {
    tunings.resize(1);
    std::istringstream(*known) >> tunings[0].batch >> tunings[0].threads >> tunings[0].parts;
  }
  std::set<std::string> seen;
  for (const Tuning& tuning : tunings) {
    LaunchPlan plan = planner.plan(geometries, {.tuning = tuning});
    if (!seen.insert(fingerprintOf(plan)).second) continue;
    candidates_.push_back(
        {tuning, std::make_shared<Variant>(gpu, std::move(plan), planner.usesFastMath(),
                                           Urgency::Awaited)});
  }
}

void Autotuner::settle(std::span<void* const> buffers, CUstream stream) {
  const auto suits = [&](const Candidate& candidate) {
    return candidate.variant->misaligned(buffers).empty();
  };
  if (isSettled() || !std::ranges::all_of(candidates_, suits)) return;
  Trial trial;
  try {
    trial = prepare(buffers, stream);
  } catch (const std::exception&) {
    // The call needs none of that memory, and must not fail for the lack of it.
    candidates_.resize(1);
    return;
  }

  // Rounds interleave the candidates, so that a change of clock speed favours none.
  constexpr int kRounds = 7;
  std::vector<std::array<float, kRounds>> samples(candidates_.size());
  for (const Candidate& candidate : candidates_) candidate.variant->load();
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < samples.size(); ++i)
      samples[i][round] = millisecondsOf(*candidates_[i].variant, trial, stream);
  }
  std::vector<float> medians;
  for (auto& times : samples) {
    std::ranges::sort(times);
    medians.push_back(times[kRounds / 2]);
  }
  medians.front() = medians.front() / kLeastGain - kLeastMilliseconds;
  candidates_ = {candidates_[std::ranges::min_element(medians) - medians.begin()]};
  const Tuning& winner = best().tuning;
  gpu_.toolkit.cache.insert(key_, str(winner.batch, ' ', winner.threads, ' ', winner.parts));
}

Autotuner::Trial Autotuner::prepare(std::span<void* const> buffers, CUstream stream) const {
  Trial trial{.buffers = {buffers.begin(), buffers.end()},
              .ballast = allocate(gpu_.device, ballastBytes())};
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (writtenBytes_[i] == 0) continue;
    trial.buffers[i] = trial.copies.emplace_back(allocate(gpu_.device, writtenBytes_[i])).get();
    gpu_.driver.check(gpu_.driver.copyBytes(devicePointer(trial.buffers[i]),
                                            devicePointer(buffers[i]), writtenBytes_[i], stream),
                      "copying a buffer");
  }
  return trial;
}

float Autotuner::millisecondsOf(const Variant& variant, const Trial& trial, CUstream stream) const {
  // This empties L2. It also keeps the device busy until the host has queued the rest, so the
  // events do not time the host.
  gpu_.driver.check(
      gpu_.driver.setBytes(devicePointer(trial.ballast.get()), 0, ballastBytes(), stream),
      "flushing the cache");
  const Event start(gpu_.driver, stream);
  variant.run(trial.buffers, stream);
  return Event(gpu_.driver, stream).millisecondsSince(start);
}

}  // namespace gk::cuda
