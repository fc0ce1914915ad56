#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "plan/description.h"

namespace c10 {
struct IValue;
}

namespace gk {

class Graph;
struct Options;

using Stack = std::vector<c10::IValue>;
// Called between a program's steps, to end the call by throwing. It may be null.
using InterruptCheck = void (*)();

// A compiled ATen transcription: fused kernels, library calls, views and host arithmetic. Any
// number of threads may run one at once.
//
// If the compiler fails, the program warns once and runs the transcription through ATen. With
// `strict` it throws instead. Running out of memory always throws, and disables nothing.
class Program {
 public:
  // Throws BadInput on malformed text.
  Program(std::string_view transcription, const Options& options);
  Program(Graph transcription, const Options& options);
  ~Program();

  // Replaces the inputs on `stack` with the outputs, and lets go of each input after its last use.
  // Errors are c10's. Autograd, autocast and version counters are the caller's business.
  //
  // Inputs that kernels cannot take as they are go through ATen, or throw under `strict`: meta
  // tensors and subclasses, dtypes, devices or sizes other than the declared ones, and overlaps
  // with a mutated input.
  void run(Stack& stack, InterruptCheck checkInterrupt = nullptr) const;
  // The same, with every op of the transcription going through the dispatcher.
  void runUnfused(Stack& stack, InterruptCheck checkInterrupt = nullptr) const;

  // How many calls of run() went through ATen alone, and why the last of them did.
  int64_t unfusedRuns() const;
  std::string unfusedReason() const;
  // The steps of the most recent call, with the schedules, sources and bytes that its sizes get.
  Description describe() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace gk
