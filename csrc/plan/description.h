#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gk {

// What a Stopwatch found of one step.
struct Timing {
  // By round, of all its runs in that round.
  std::vector<double> seconds;
  int64_t runs = 0;
  // Of a call's tensors when it last ran: the operands, then the results.
  std::vector<std::vector<int64_t>> shapes;
  int64_t bytes = 0;
};

// One box in a drawing of a program. Views and items are folded into the edges.
struct StepDescription {
  enum class Kind : uint8_t { Input, Kernel, Fallback, Host, Output };

  Kind kind;
  // The kernel's name, the op that is called, or the input's name.
  std::string name;
  // The steps whose results it reads.
  std::vector<int> inputs = {};
  // Of its results: "f32[s0, 768]".
  std::vector<std::string> types = {};
  // The ATen ops that it stands for, and where they are in the transcription.
  std::vector<std::string> ops = {};
  std::vector<int> positions = {};
  // The user's source lines and modules, each once.
  std::vector<std::string> lines = {}, modules = {};
  // Why a fallback is not fused.
  std::string reason = {};
  // Of a kernel: the kernels among its inputs, and why each is not part of it.
  std::map<int, std::string> apart = {};
  // Of a kernel, once it has been scheduled.
  std::string schedule = {}, source = {};
  // Of one run. A fallback's bytes are known once it has been timed.
  int64_t bytesMoved = 0, flops = 0;
  // The types of the tensors that it reads.
  std::vector<std::string> operands = {};
  Timing timing = {};
};

// In the order of running.
using Description = std::vector<StepDescription>;

}  // namespace gk
