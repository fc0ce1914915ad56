#pragma once

#include <functional>
#include <string>

#include "ir/graph.h"
#include "options/options.h"

namespace gk {

struct Pass {
  std::string name;
  // Returns whether the graph changed. It may leave dead nodes behind.
  std::function<bool(Graph&)> run;
  // Whether it runs when neither enable_pass nor disable_pass names it.
  bool enabled = true;
};

}  // namespace gk
