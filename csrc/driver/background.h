#pragma once

#include <cstdint>
#include <functional>

// Threads that compile. They start as work arrives, up to one for each core, and end with it.
namespace gk::cuda {

enum class Urgency : uint8_t {
  Awaited,      // a call cannot go on without it
  Upgrade,      // calls go on with slower code
  Speculative,  // some later call may need it
};

// `task` must not throw, and is dropped if the process exits first.
void runInBackground(Urgency urgency, std::function<void()> task);

bool isBackgroundIdle();
void waitForBackground();

}  // namespace gk::cuda
