#pragma once

#include <functional>
#include <memory>

#include "ir/call.h"
#include "runtime/program.h"

// PyTorch's higher-order ops, as calls that run subgraphs:
//
//   subgraph step { symbol ...  graph(%carry: f32[4], %x: f32[4], %w: f32[4]) { ... } }
//   graph(...) {
//     %results = higher_order.scan([@step], [%initial], [%xs], [%w]) ordered
//
// A subgraph has symbols of its own, and is seen only by the graph that follows it. A *body* is a
// list of a subgraph and the values, if any, of its last inputs. Each op returns a tuple.
//
//   cond(predicate, body, body, [operands])
//   switch(index, [bodies], [operands])
//   invoke_subgraph(body, [operands])
//   while_loop(test, body, [carried], [additional]), and while_loop_stack_output alike
//   scan(body, [carried], [sequences], [additional])
//   map_impl(body, [sequences], [additional])
//   associative_scan(body, [sequences], [additional])
namespace gk {

class BoundCall;

inline bool isControlFlow(std::string_view target) { return target.starts_with("higher_order."); }

// What a body runs. Equal ones can share a Runner.
struct Callee {
  auto operator<=>(const Callee&) const = default;
  Graph transcription() const;

  std::shared_ptr<const Graph> subgraph;
  // Those that it combines, for an associative scan.
  size_t sequences = 0;
};

// Replaces a subgraph's inputs with its outputs.
using Runner = std::function<void(Stack&, InterruptCheck)>;
using MakeRunner = std::function<Runner(const Callee&)>;

// Throws BadInput if the call has none of the forms above.
std::unique_ptr<BoundCall> bindControlFlow(const Call& call, const MakeRunner& makeRunner);

}  // namespace gk
