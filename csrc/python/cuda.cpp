#include "python/cuda.h"

#include <pybind11/stl.h>

#include "driver/background.h"
#include "driver/devices.h"

namespace py = pybind11;

void gk::bindCuda([[maybe_unused]] py::module_& module) {
#ifdef GK_WITH_CUDA
  module.def("cuda_status", &cuda::status);
  py::module_ submodule = module.def_submodule("cuda");
  submodule.def("wait_for_compiles", &cuda::waitForBackground,
                py::call_guard<py::gil_scoped_release>());
  submodule.def("assume_multiprocessors", [](int device, int count) {
    return cuda::assumeMultiprocessors({Device::Kind::Cuda, device}, count);
  });
#endif
}
