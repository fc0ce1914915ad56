#pragma once

#include <map>
#include <memory>

#include "ir/call.h"
#include "runtime/control_flow.h"
#include "runtime/program.h"

namespace gk {

// The programs of the subgraphs that one graph calls. Each is compiled once.
class Subprograms {
 public:
  // Like bindCall, and for control flow too. Takes the graph's calls in their order.
  std::unique_ptr<BoundCall> bind(const Call& call, bool outOverload, const Options& options);

  int64_t unfusedRuns() const;
  std::string unfusedReason() const;
  // The graph's steps, with those of each subprogram ahead of its first call.
  Description describeWithin(Description outer) const;

 private:
  struct Subprogram {
    std::shared_ptr<const Program> program;
    int firstCall;
  };

  std::vector<Subprogram> inOrder_;
  std::map<Callee, std::shared_ptr<const Program>> byCallee_;
  // Those of control flow so far.
  int calls_ = 0;
};

}  // namespace gk
