#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <vector>

#include "driver/variant.h"
#include "emulator/controls.h"
#include "emulator/streams.h"
#include "support/cuda_problems.h"

namespace gk::testing {

using emulator::controls;

// A problem's buffers, filled at random. Each is an allocation of its own, of the exact size.
class Memory {
 public:
  // Each buffer starts `shift` elements past an aligned address.
  explicit Memory(const Problem& problem, int shift = 0);

  // Compares with what the reference interpreter leaves.
  ::testing::AssertionResult isCorrect() const;
  bool hasSameBits(const Memory& other) const;

  std::vector<void*> buffers;

 private:
  const Problem& problem_;
  std::vector<std::vector<char>> storage_;
};

// The stream that the launcher finds current.
inline thread_local CUstream currentTestStream = nullptr;
// What the launcher has told the user.
inline std::vector<std::string> warnings;

// An emulated GPU. Its binaries are kept in the build folder unless a test brings its own.
struct EmulatedGpu {
  explicit EmulatedGpu(int multiprocessors = 132,
                       std::filesystem::path cache = GK_EMULATED_NVRTC ".cache", int index = 0,
                       size_t moduleLimit = 0);
  ~EmulatedGpu();

  void run(cuda::LaunchPlan plan, const Memory& memory);

  cuda::Toolkit toolkit;
  cuda::Gpu gpu;
};

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::filesystem::path path;
};

}  // namespace gk::testing
