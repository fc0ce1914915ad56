#pragma once

#include <pybind11/pybind11.h>

namespace gk {

// Adds `Options`, and the `Dump` that dump_as_text writes to.
void bindOptions(pybind11::module_& module);

}  // namespace gk
