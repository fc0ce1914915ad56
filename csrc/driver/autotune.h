#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "driver/variant.h"

namespace gk::cuda {

// Finds the fastest tuning of a kernel at one call's sizes, and remembers it in the disk cache.
class Autotuner {
 public:
  struct Candidate {
    Tuning tuning;
    std::shared_ptr<const Variant> variant;
  };

  // Starts to compile the candidates. There is one if the winner is known or not worth finding.
  Autotuner(Gpu& gpu, const Planner& planner, std::span<const Geometry> geometries);

  // The winner so far.
  const Candidate& best() const { return candidates_.front(); }
  bool isSettled() const { return candidates_.size() == 1; }

  // Times the candidates, if `buffers` suit them all. They read the buffers and write to copies.
  // Waits for the device, and needs a Gpu::Scope.
  void settle(std::span<void* const> buffers, CUstream stream);

 private:
  // The memory that the candidates run on.
  struct Trial {
    std::vector<void*> buffers;
    std::vector<std::shared_ptr<void>> copies = {};
    std::shared_ptr<void> ballast;
  };

  int64_t ballastBytes() const { return int64_t{4} * gpu_.info.cacheBytes; }
  Trial prepare(std::span<void* const> buffers, CUstream stream) const;
  float millisecondsOf(const Variant& variant, const Trial& trial, CUstream stream) const;

  Gpu& gpu_;
  std::string key_;
  // By buffer: how much of it the kernel writes, from its start.
  std::vector<int64_t> writtenBytes_;
  std::vector<Candidate> candidates_;
};

}  // namespace gk::cuda
