#pragma once

#include <string>
#include <vector>

#include "codegen/cpu/contraction/blocking.h"
#include "fusion/interpreter.h"

namespace gk::testing {

// An ATen transcription, compiled and run on the CPU.
class Trial {
 public:
  explicit Trial(const std::string& text);

  const std::vector<Kernel>& kernels() const { return kernels_; }

  // On small whole numbers, every tile shape and engine gives the interpreter's values. On
  // fractions, 64 threads give the bits that one gives.
  void expectRight(const Bindings& sizes = {}, double tolerance = 0) const;

  // The first nest's, with the micro-kernels of the widest tile or those of this processor.
  cpu::Blocking blocking(const Bindings& sizes, int threads, bool widest = false) const;

 private:
  Graph primitives_, fused_;
  std::vector<Kernel> kernels_;
};

}  // namespace gk::testing
