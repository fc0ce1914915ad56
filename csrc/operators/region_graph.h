#pragma once

#include <string_view>

#include "runtime/interpreter.h"

namespace gk {

// A region's calls, fitted to this PyTorch's schemas. It runs them op by op and hides nothing, so
// autograd, autocast, subclasses and function transforms all see every op.
class RegionGraph {
 public:
  // Takes the saved format, and throws c10::ValueError if it cannot be read.
  explicit RegionGraph(std::string_view transcription);

  const Graph& graph() const { return interpreter_.graph(); }

  // Throws c10::ValueError if there are too many or too few.
  void checkInputCount(const Stack& inputs) const;

  // No output is one of the inputs. `observe` is shown each value as it comes into being.
  using Observe = std::function<void(const Node&, const c10::IValue&)>;
  Stack run(const Stack& inputs, const Observe& observe = nullptr) const;

 private:
  Interpreter interpreter_;
  // By node id: one past the last of its results that an item takes.
  std::vector<size_t> unpacked_;
};

}  // namespace gk
