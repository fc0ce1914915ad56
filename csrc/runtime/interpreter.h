#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ir/graph.h"
#include "runtime/bound_call.h"
#include "runtime/program.h"

namespace gk {

// Runs a transcription unfused, as eager would run the code that it came from. It reads no type, so
// any input goes to the dispatcher as it is.
class Interpreter {
 public:
  // Either may be empty.
  struct Observer {
    std::function<void(const Node&, BoundCall::Operands)> beforeCall;
    // Shown each value as it comes into being.
    std::function<void(const Node&, const c10::IValue&)> afterNode;
  };

  Interpreter(Graph transcription, Autograd autograd);

  // Returns the outputs, and lets go of each value after its last use.
  Stack run(Stack inputs, const Observer& observer = {},
            InterruptCheck checkInterrupt = nullptr) const;

  const Graph& graph() const { return graph_; }

 private:
  struct BoundNode {
    std::unique_ptr<BoundCall> call;
    std::vector<int> operands;
    // The values that die here.
    std::vector<int> releases;
  };

  Graph graph_;
  // By node id.
  std::vector<BoundNode> bound_;
};

}  // namespace gk
