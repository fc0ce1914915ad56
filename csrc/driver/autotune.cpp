#include "driver/autotune.h"

#include <algorithm>
#include <array>
#include <cmath>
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
// A smaller kernel's time is all launch.
constexpr int64_t kFewestElements = 1 << 16;
// A smaller gain is noise.
constexpr float kLeastGain = 1.02F;

// All that decides how fast a plan runs.
std::string fingerprintOf(const LaunchPlan& plan) {
  return join(plan.launches, "\n", [](const GridLaunch& launch) {
    return str(launch.source, launch.blocks, ' ',
               std::string_view(launch.arguments.data(), launch.arguments.size()));
  });
}

// Running such a kernel again and again could walk its own indices out of range.
bool checksWhatItUpdates(const Kernel& kernel) {
  return std::ranges::any_of(kernel.nests, [&](const LoopNest& nest) {
    const auto loadsWritten = [&](const Instr& instr) {
      return instr.kind == Instr::Kind::Load && kernel.buffers[instr.buffer].written;
    };
    return std::ranges::count(nest.body, Op::Check, &Instr::op) > 0 &&
           std::ranges::any_of(nest.body, loadsWritten);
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

  key_ = str("tuning for sm_", gpu.info.architecture, " x ", gpu.info.multiprocessors, '\n',
             fingerprintOf(planner.plan(geometries)));
  std::vector<Tuning> tunings(kTunings.begin(), kTunings.end());
  if (elements < kFewestElements || checksWhatItUpdates(kernel)) {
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
  std::vector<std::shared_ptr<void>> copies;
  std::vector<void*> redirected(buffers.begin(), buffers.end());
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (writtenBytes_[i] == 0) continue;
    redirected[i] = copies.emplace_back(allocate(gpu_.device, writtenBytes_[i])).get();
    gpu_.driver.check(gpu_.driver.copyBytes(devicePointer(redirected[i]), devicePointer(buffers[i]),
                                            writtenBytes_[i], stream),
                      "copying a buffer");
  }

  // Rounds interleave the candidates, so that a change of clock speed favours none.
  constexpr int kRounds = 3;
  std::vector<float> times(candidates_.size(), INFINITY);
  for (const Candidate& candidate : candidates_) candidate.variant->load();
  for (int round = 0; round < kRounds; ++round) {
    for (size_t i = 0; i < times.size(); ++i)
      times[i] = std::min(times[i], millisecondsOf(*candidates_[i].variant, redirected, stream));
  }
  times.front() /= kLeastGain;
  candidates_ = {candidates_[std::ranges::min_element(times) - times.begin()]};
  const Tuning& winner = best().tuning;
  gpu_.toolkit.cache.insert(key_, str(winner.batch, ' ', winner.threads, ' ', winner.parts));
}

float Autotuner::millisecondsOf(const Variant& variant, std::span<void* const> buffers,
                                CUstream stream) const {
  constexpr int kRuns = 4;
  // The device is still busy with this run when the clock starts.
  variant.run(buffers, stream);
  const Event start(gpu_.driver, stream);
  for (int run = 0; run < kRuns; ++run) variant.run(buffers, stream);
  return Event(gpu_.driver, stream).millisecondsSince(start);
}

}  // namespace gk::cuda
