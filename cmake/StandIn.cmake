# Lets a CUDA 13 build of PyTorch run on the emulator. build/stand-in starts a command on it.
if(NOT TARGET gk_emulator OR NOT TARGET torch_gk_graphs OR NOT GK_NVRTC_LIBRARY MATCHES "\\.13$")
  file(REMOVE ${PROJECT_BINARY_DIR}/stand-in)
  return()
endif()

set(folder ${PROJECT_SOURCE_DIR}/tests/stand_in)
add_library(gk_stand_in_runtime SHARED ${folder}/runtime.cpp)
add_library(gk_stand_in_aten MODULE ${folder}/aten.cpp ${folder}/host_kernels.cpp)
target_link_libraries(gk_stand_in_aten PRIVATE gk_torch ${GK_LIBRARY_torch_cuda} ${GK_LIBRARY_c10_cuda})
target_compile_options(gk_stand_in_aten PRIVATE -O1)
foreach(target gk_stand_in_runtime gk_stand_in_aten)
  target_include_directories(${target} SYSTEM PRIVATE ${GK_CUDA_RUNTIME_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE gk_emulator gk_cuda_headers ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY emulator)
endforeach()

# PyTorch loads the entry points of this group at the end of its import, in child processes too.
set(package ${PROJECT_BINARY_DIR}/emulator/stand_in-0.dist-info)
file(CONFIGURE OUTPUT ${package}/METADATA CONTENT "Name: stand-in\nVersion: 0\n")
file(CONFIGURE OUTPUT ${package}/entry_points.txt CONTENT "[torch.backends]\nstand_in = stand_in:start\n")

file(READ ${folder}/stand-in.in script)
string(CONFIGURE "${script}" script @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/stand-in.in)
file(GENERATE OUTPUT stand-in CONTENT "${script}"
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE)
add_custom_target(stand_in DEPENDS gk_stand_in_runtime gk_stand_in_aten gk_emulated_nvrtc)
