#pragma once

#include <pybind11/pybind11.h>

namespace gk {

void bindArchive(pybind11::module_& module);

}  // namespace gk
