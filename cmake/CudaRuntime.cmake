if(NOT TARGET gk_driver)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/runtime/cuda/*.cpp)
target_sources(torch_gk PRIVATE ${sources})
target_link_libraries(torch_gk PRIVATE gk_driver)
set_property(SOURCE csrc/runtime/scheduler.cpp csrc/python/cuda.cpp
             APPEND PROPERTY COMPILE_DEFINITIONS GK_WITH_CUDA)
gk_test(replay torch_gk)

# PyTorch's CUDAGraph needs the CUDA runtime's headers, of which its wheels lack a folder. The
# toolkit has them all, and so has Triton, which those wheels install.
find_library(GK_LIBRARY_torch_cuda torch_cuda HINTS ${GK_TORCH_DIR}/lib ${GK_TORCH_DIR}/../../..
             NO_DEFAULT_PATH NO_CACHE)
find_path(GK_CUDA_RUNTIME_INCLUDE_DIR crt/host_defines.h
          HINTS ${GK_CUDA_INCLUDE_HINTS} ${GK_TORCH_DIR}/../triton/backends/nvidia/include)
if(GK_LIBRARY_torch_cuda AND GK_CUDA_RUNTIME_INCLUDE_DIR)
  gk_torch_library(c10_cuda)
  add_library(torch_gk_graphs MODULE csrc/runtime/cuda/graphs/graph_recorder.cpp)
  target_include_directories(torch_gk_graphs SYSTEM PRIVATE ${GK_CUDA_RUNTIME_INCLUDE_DIR})
  target_link_libraries(torch_gk_graphs PRIVATE gk_cuda_headers ${GK_LIBRARY_torch_cuda}
                        ${GK_LIBRARY_c10_cuda} torch_gk)
  # It loads only on a GPU machine, which is too late to learn of a missing symbol.
  target_link_options(torch_gk_graphs PRIVATE LINKER:--no-undefined)
  gk_package_library(torch_gk_graphs)
endif()
