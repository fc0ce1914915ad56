#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "passes/pass.h"

namespace gk {

enum class Rounds : uint8_t { One, UntilStable };

// A fixed-point loop that still reports changes after this many rounds throws InternalError.
inline constexpr int kMaxRounds = 16;

// The numbered text files of one compilation, in a folder of their own under graph_kernel_dump/.
class Dump {
 public:
  explicit Dump(bool enabled) : enabled_(enabled) {}
  bool enabled() const { return enabled_; }
  // Does nothing unless enabled.
  void write(const std::string& name, const std::string& text);
  void write(const std::string& name, const Graph& graph);

 private:
  bool enabled_;
  std::filesystem::path folder_;
  int files_ = 0;
};

// Runs one stage's passes in order. After each that changes the graph it removes dead nodes,
// verifies and dumps. A broken graph throws InternalError, naming the pass.
struct PassManager {
  // Returns the name of the last pass to change the graph, or nothing if none did.
  std::optional<std::string> run(Graph& graph, const Options& options, Dump& dump) const;

  std::string stage;
  std::vector<Pass> passes;
  Rounds rounds = Rounds::One;
};

// Runs stages in order.
class GraphOptimizer {
 public:
  explicit GraphOptimizer(Options options, Rounds rounds = Rounds::One);

  void add(PassManager manager) { managers_.push_back(std::move(manager)); }
  // Returns whether the graph changed.
  bool run(Graph& graph);
  // For what is compiled from the graph afterwards.
  Dump& dump() { return dump_; }

 private:
  Options options_;
  Rounds rounds_;
  Dump dump_;
  std::vector<PassManager> managers_;
};

}  // namespace gk
