gk_layer(cuda codegen/cuda gk_loops)

# NVRTC gets the device headers from memory, so an installed package needs no include folder.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(entries "")
foreach(header ${headers})
  cmake_path(GET header FILENAME name)
  file(READ ${header} text)
  string(APPEND entries "{\"${name}\", R\"header(${text})header\"},\n")
endforeach()
file(CONFIGURE OUTPUT cuda_headers.cpp @ONLY CONTENT [[
#include "codegen/cuda/headers.h"
std::span<const gk::cuda::Header> gk::cuda::deviceHeaders() {
  static constexpr Header kHeaders[] = {@entries@};
  return kHeaders;
}
]])
target_sources(gk_cuda PRIVATE ${PROJECT_BINARY_DIR}/cuda_headers.cpp)

# The driver layer needs NVIDIA's headers and none of its libraries. A CUDA wheel of torch brings them.
find_package(Python QUIET COMPONENTS Interpreter)
set(wheels ${Python_SITEARCH}/nvidia)
set(GK_CUDA_INCLUDE_HINTS ${wheels}/cu13/include ${wheels}/cuda_runtime/include ${wheels}/cuda_nvrtc/include
            $ENV{CUDA_HOME}/include $ENV{CUDA_PATH}/include /usr/local/cuda/include)
find_path(GK_CUDA_INCLUDE_DIR cuda.h HINTS ${GK_CUDA_INCLUDE_HINTS})
find_path(GK_NVRTC_INCLUDE_DIR nvrtc.h HINTS ${GK_CUDA_INCLUDE_HINTS})
if(NOT GK_CUDA_INCLUDE_DIR OR NOT GK_NVRTC_INCLUDE_DIR)
  message(STATUS "No cuda.h and nvrtc.h: CUDA tensors will go through ATen. CUDA_HOME helps find them.")
  return()
endif()

find_package(Threads REQUIRED)
add_library(gk_cuda_headers INTERFACE)
target_include_directories(gk_cuda_headers SYSTEM INTERFACE ${GK_CUDA_INCLUDE_DIR} ${GK_NVRTC_INCLUDE_DIR})

# Whoever links it defines driver/host.h.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/driver/*.cpp)
add_library(gk_driver STATIC ${sources})
target_link_libraries(gk_driver PUBLIC gk_cuda gk_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})

if(GK_BUILD_TESTS)
  # They take the names of the driver and NVRTC, so that whatever opens those finds them loaded.
  set(folder ${PROJECT_SOURCE_DIR}/tests/emulator)
  add_library(gk_emulator SHARED ${folder}/controls.cpp ${folder}/driver.cpp ${folder}/grid.cpp
              ${folder}/streams.cpp)
  add_library(gk_emulated_nvrtc SHARED ${folder}/nvrtc.cpp)
  set_target_properties(gk_emulator PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
  set_target_properties(gk_emulated_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
  target_include_directories(gk_emulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(gk_emulated_nvrtc PUBLIC gk_emulator)
  target_link_options(gk_emulated_nvrtc PRIVATE LINKER:--version-script=${folder}/nvrtc.map)
  target_compile_definitions(gk_emulated_nvrtc
    PRIVATE GK_HOST_COMPILER="${CMAKE_CXX_COMPILER}" GK_EMULATOR_DIR="${folder}"
    INTERFACE GK_EMULATED_NVRTC="$<TARGET_FILE:gk_emulated_nvrtc>")
  foreach(target gk_emulator gk_emulated_nvrtc)
    target_link_libraries(${target} PRIVATE gk_cuda_headers ${CMAKE_DL_LIBS})
    # Fibers would confuse a sanitizer's view of the stack.
    target_compile_options(${target} PRIVATE -fno-sanitize=all)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY emulator)
  endforeach()

  gk_test(cuda gk_driver gk_fusion gk_emulated_nvrtc)
  target_sources(cuda_test PRIVATE ${PROJECT_SOURCE_DIR}/csrc/runtime/cuda/recordable.cpp)
  # The emulator compiles kernels with AddressSanitizer wherever the process has it.
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(cuda_test PRIVATE -fsanitize=address)
  endif()

  find_library(GK_NVRTC_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12
               HINTS ${GK_NVRTC_INCLUDE_DIR}/../lib ${GK_NVRTC_INCLUDE_DIR}/../lib64)
  if(GK_NVRTC_LIBRARY AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    gk_test(nvrtc gk_driver gk_fusion)
    add_executable(cuda_report tests/cpp/nvrtc/report/main.cpp)
    target_link_libraries(cuda_report PRIVATE gk_driver gk_fusion gk_plan)
    set_property(TARGET nvrtc_test cuda_report
                 APPEND PROPERTY COMPILE_DEFINITIONS GK_NVRTC_LIBRARY="${GK_NVRTC_LIBRARY}")
  endif()
endif()
