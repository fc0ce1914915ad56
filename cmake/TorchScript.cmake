# PyTorch is retiring TorchScript, so the rest of gk builds without it.
find_file(GK_JIT_HEADER torch/csrc/jit/passes/pass_manager.h HINTS ${GK_TORCH_INCLUDE_DIR}
          NO_DEFAULT_PATH NO_CACHE)
option(GK_BUILD_TORCHSCRIPT "Build the TorchScript extension" ON)
if(NOT GK_BUILD_TORCHSCRIPT OR NOT GK_JIT_HEADER)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/torchscript/*.cpp)
add_library(torch_gk_script SHARED ${sources})
target_link_libraries(torch_gk_script PUBLIC torch_gk)
gk_package_library(torch_gk_script)
configure_file(csrc/torchscript/optimize.h ${GK_OUTPUT_DIR}/include/torch_gk/jit.h COPYONLY)

if(GK_BUILD_PYTHON)
  Python_add_library(gk_python_jit MODULE WITH_SOABI csrc/python/jit/module.cpp)
  target_link_libraries(gk_python_jit PRIVATE torch_gk_script)
  set_target_properties(gk_python_jit PROPERTIES OUTPUT_NAME _jit CXX_VISIBILITY_PRESET hidden)
  gk_package_library(gk_python_jit)
endif()
