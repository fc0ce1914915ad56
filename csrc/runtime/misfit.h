#pragma once

#include <ATen/core/ivalue.h>

#include <optional>
#include <stdexcept>
#include <string>

#include "plan/plan.h"

namespace gk {

// Why a call cannot run a plan's kernels, or nothing if it can.
using Misfit = std::optional<std::string>;

// A misfit that shows while steps are running: a call gave another shape than it was traced with.
struct UntracedShape : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// "input 2 (arg2_1)"
std::string nameOfInput(const Graph& graph, int position);

// A sentence on what the input is, what the plan takes, and the `cause` that sets them apart.
std::string describeMisfit(const Graph& graph, int position, const c10::IValue& value,
                           std::string_view cause);

}  // namespace gk
