#pragma once

namespace gk::emulator {

// What an emulated kernel calls in place of the hardware.
struct Services {
  int (*thread)();
  int (*block)();
  char* (*sharedMemory)();
  void (*syncBlock)();
  unsigned (*shuffle)(unsigned word, int source);
  void (*failAssertion)(const char* message);
  void (*failAlignment)();
};

// What a compiled kernel exports under its name.
struct Entry {
  void (*run)(const Services* services, const void* arguments);
  int maxThreads;
  int argumentBytes;
};

}  // namespace gk::emulator
