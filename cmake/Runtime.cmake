option(GK_BUILD_PYTHON "Build the Python extension" ON)
set(GK_OUTPUT_DIR ${PROJECT_SOURCE_DIR}/torch_gk CACHE PATH "Where the built package files go")
set(TORCH_ROOT "" CACHE PATH "A LibTorch folder; by default, the torch that Python imports")

# PyTorch's own CMake package wants the CUDA compiler for a CUDA build of torch. gk needs none.
if(GK_BUILD_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
elseif(NOT TORCH_ROOT)
  find_package(Python REQUIRED COMPONENTS Interpreter)
endif()
if(TORCH_ROOT)
  set(GK_TORCH_DIR ${TORCH_ROOT})
else()
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE GK_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no torch. Install it, or set TORCH_ROOT.")
  endif()
endif()

function(gk_torch_library name)
  find_library(path ${name} HINTS ${GK_TORCH_DIR}/lib ${GK_TORCH_DIR}/../../.. NO_CACHE REQUIRED)
  set(GK_LIBRARY_${name} ${path} PARENT_SCOPE)
endfunction()
gk_torch_library(c10)
gk_torch_library(torch_cpu)

# Conda keeps the headers, like the libraries, in the environment's own folders.
find_path(GK_TORCH_INCLUDE_DIR ATen/ATen.h HINTS ${GK_TORCH_DIR} ${GK_TORCH_DIR}/../../../..
          PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE REQUIRED)
string(REGEX REPLACE "/$" "" GK_TORCH_INCLUDE_DIR ${GK_TORCH_INCLUDE_DIR})

add_library(gk_torch INTERFACE)
target_include_directories(gk_torch SYSTEM INTERFACE ${GK_TORCH_INCLUDE_DIR}
                           ${GK_TORCH_INCLUDE_DIR}/torch/csrc/api/include)
target_link_libraries(gk_torch INTERFACE ${GK_LIBRARY_c10} ${GK_LIBRARY_torch_cpu})
# Leaves out the declarations of every ATen function that a file does not ask for.
target_compile_definitions(gk_torch INTERFACE AT_PER_OPERATOR_HEADERS)

# Puts a library into the package, where it finds its neighbours and an installed torch's libraries.
function(gk_package_library target)
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${GK_OUTPUT_DIR}
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib")
  install(TARGETS ${target} LIBRARY DESTINATION torch_gk)
endfunction()

# The whole compiler and executor, with no Python in it.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/runtime/*.cpp)
add_library(torch_gk SHARED ${sources})
target_include_directories(torch_gk PUBLIC ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(torch_gk PUBLIC gk_torch gk_plan gk_fusion gk_cpu)
gk_package_library(torch_gk)

if(GK_BUILD_PYTHON)
  gk_torch_library(torch_python)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/python/*.cpp)
  Python_add_library(gk_python MODULE WITH_SOABI ${sources})
  # pybind11 comes with torch's headers, and exceptions cross between the two.
  target_link_libraries(gk_python PRIVATE torch_gk ${GK_LIBRARY_torch_python})
  set_target_properties(gk_python PROPERTIES OUTPUT_NAME _C CXX_VISIBILITY_PRESET hidden)
  gk_package_library(gk_python)

  file(STRINGS ${GK_TORCH_DIR}/version.py version REGEX "^__version__")
  string(REGEX MATCH "[0-9][^'\"]*" version "${version}")
  file(CONFIGURE OUTPUT ${GK_OUTPUT_DIR}/_built_for.py CONTENT "TORCH_VERSION = \"${version}\"\n")
  install(FILES ${GK_OUTPUT_DIR}/_built_for.py DESTINATION torch_gk)
endif()
