#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "options/options.h"

namespace gk::library {

// An activation that a library kernel can apply to its result, under oneDNN's names.
struct Epilogue {
  const Node* activation = nullptr;
  std::string_view name = "none", algorithm = {};
};

// Finds the activation that is all that reads a call's result, perhaps through reshapes.
class EpilogueFinder {
 public:
  EpilogueFinder(const Graph& graph, const Options& options);
  Epilogue after(const Node& call) const;

 private:
  const Options& options_;
  std::vector<std::vector<Node*>> users_;
};

}  // namespace gk::library
