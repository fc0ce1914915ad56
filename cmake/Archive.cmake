file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/archive/*.cpp)
target_sources(torch_gk PRIVATE ${sources})
target_link_libraries(torch_gk PUBLIC gk_manifest)

file(STRINGS ${GK_TORCH_INCLUDE_DIR}/torch/headeronly/version.h GK_TORCH_VERSION
     REGEX "define TORCH_VERSION_(MAJOR|MINOR|PATCH)")
string(REGEX MATCHALL "[0-9]+" GK_TORCH_VERSION "${GK_TORCH_VERSION}")
list(JOIN GK_TORCH_VERSION . GK_TORCH_VERSION)

# The package folder is also the prefix that find_package(TorchGK) is given.
configure_file(csrc/archive/load.h ${GK_OUTPUT_DIR}/include/torch_gk/load.h COPYONLY)
configure_file(cmake/TorchGKConfig.cmake.in ${GK_OUTPUT_DIR}/cmake/TorchGKConfig.cmake @ONLY)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(${GK_OUTPUT_DIR}/cmake/TorchGKConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion)
install(DIRECTORY ${GK_OUTPUT_DIR}/include ${GK_OUTPUT_DIR}/cmake DESTINATION torch_gk)
