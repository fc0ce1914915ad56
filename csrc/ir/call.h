#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

namespace gk {

class Graph;

// One argument of a Call. As in the dispatcher, dtypes, layouts and memory formats are integers.
// A device is a string such as "cuda:0".
struct Argument {
  struct None {
    bool operator==(const None&) const = default;
  };
  // A position in the node's inputs.
  struct Operand {
    int index;
    bool operator==(const Operand&) const = default;
  };
  // A transcription for control flow to run. It has symbols of its own.
  struct Subgraph {
    std::string name;
    std::shared_ptr<const Graph> graph;
    bool operator==(const Subgraph&) const = default;
  };
  using List = std::vector<Argument>;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&value);
  }
  bool operator==(const Argument&) const = default;

  std::variant<None, bool, int64_t, double, std::string, Operand, List, Subgraph> value;
};

enum class Effect : uint8_t {
  // May be moved, merged with its twin or dropped.
  None,
  // Stays, and keeps its order among its kind: random numbers, collectives, printing.
  Ordered,
  // Stays, and nothing moves across it: mutation, run-time asserts, ops that define a symbol.
  Barrier,
};

struct Call {
  // "namespace.name.overload", such as "aten.add.Tensor".
  std::string target;
  // Every argument of the schema, in its order.
  std::vector<Argument> arguments = {};
  Effect effect = Effect::None;
  // The result may share storage with the first operand.
  bool aliases = false;
  // It overwrites its first operand and, as a Scatter does, stands for the base of that.
  bool writes = false;
  // The user asked for it to stay out of clusters.
  bool keep = false;
  // A library kernel chosen to do the work of the op that the node's origin names.
  bool standsIn = false;
  // Why it is not fused, once that has been decided.
  std::string reason = {};
};

}  // namespace gk
