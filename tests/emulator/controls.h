#pragma once

#include <atomic>
#include <cstdint>

namespace gk::emulator {

enum class Order { Forward, Backward, Shuffled };

// How tests steer and watch the emulator. Python reaches the numbers through gkEmulatorControl().
struct Controls {
  using Number = std::atomic<int64_t>;

  // In which order blocks, warps and the threads of a warp take their turns.
  std::atomic<Order> order = Order::Shuffled;
  Number failCompiles = 0;
  // Compilations wait while it is set.
  Number holdCompiles = 0;
  // The time that passes in a launch with blocks of this size is half that of any other.
  Number fastBlockSize = 0;
  // What both devices together can still allocate.
  Number freeBytes = int64_t{4} << 30;
  // The first CUresult that queued work failed with. All later work and waits report it.
  Number fault = 0;

  Number compiles = 0, launches = 0, loadedModules = 0, waits = 0;
  Number captures = 0, replays = 0, graphsDestroyed = 0, graphsDestroyedInFlight = 0;
  // Of the last launch.
  Number lastStream = 0, lastDevice = -1;
};

Controls& controls();

}  // namespace gk::emulator
