#pragma once

#include <memory>
#include <string>
#include <vector>

#include "codegen/cuda/emit.h"

namespace gk::cuda {

// One of a kernel's buffers or, where `buffer` is negative, a place in the workspace.
struct Address {
  int buffer = -1;
  int64_t workspaceOffset = 0;
  // If not zero, this many bytes are read from the buffer on the host and passed instead.
  int hostBytes = 0;
};

// A piece with its code and its operands.
struct Job {
  Piece piece;
  std::shared_ptr<const RoutineCode> code;
  std::vector<Address> addresses;
};

// One grid of blocks, as the driver enqueues it.
struct GridLaunch {
  struct Patch {
    int position;
    Address address;
  };

  // Defines the kernel `name`, given kernels/cuda.
  std::string source;
  std::string name;
  int blocks = 0;
  int threads = 0;
  int sharedBytes = 0;
  // The kernel's one argument, complete but for the patches.
  std::vector<char> arguments;
  std::vector<Patch> patches;
};

// Puts independent jobs into as few launches as their block sizes and arguments allow.
std::vector<GridLaunch> packLaunches(const std::string& name, std::vector<Job> jobs);

std::string kernelSource(const std::string& name, const RoutineCode& code);

}  // namespace gk::cuda
