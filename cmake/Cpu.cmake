file(GLOB cpu_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/codegen/cpu/*.cpp
     ${PROJECT_SOURCE_DIR}/csrc/codegen/cpu/contraction/*.cpp)
add_library(gk_cpu STATIC ${cpu_sources})
target_link_libraries(gk_cpu PUBLIC gk_loops gk_vector)

# Compiles the micro-kernels of `source` as the table k<name>Products, and adds them to `target`.
function(gk_cpu_products target source name)
  add_library(gk_products_${name} OBJECT ${PROJECT_SOURCE_DIR}/kernels/cpu/${source})
  target_include_directories(gk_products_${name} PRIVATE ${PROJECT_SOURCE_DIR}/csrc ${PROJECT_SOURCE_DIR})
  target_compile_definitions(gk_products_${name} PRIVATE GK_PRODUCTS=k${name}Products)
  target_compile_options(gk_products_${name} PRIVATE -O2 -ffp-contract=fast -fno-strict-aliasing ${ARGN})
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:gk_products_${name}>)
endfunction()

# Compiles the VM's routines for one instruction set, as the table k<isa>Routines.
function(gk_cpu_routines isa)
  gk_cpu_products(gk_cpu products.cpp ${isa} ${ARGN})
  add_library(gk_routines_${isa} OBJECT ${PROJECT_SOURCE_DIR}/kernels/cpu/routines.cpp)
  target_include_directories(gk_routines_${isa} PRIVATE ${PROJECT_SOURCE_DIR}/csrc ${PROJECT_SOURCE_DIR})
  target_compile_definitions(gk_routines_${isa} PRIVATE GK_ROUTINES=k${isa}Routines)
  target_compile_options(gk_routines_${isa} PRIVATE -O3 -fopenmp-simd -fno-math-errno
                                                    -fno-trapping-math -fno-strict-aliasing ${ARGN})
  target_sources(gk_cpu PRIVATE $<TARGET_OBJECTS:gk_routines_${isa}>)
endfunction()

# Sets XBYAK_INCLUDE_DIR from the system or from a pinned release; leaves it false with neither.
function(gk_find_xbyak)
  find_path(XBYAK_INCLUDE_DIR xbyak/xbyak.h)
  if(XBYAK_INCLUDE_DIR)
    return()
  endif()
  # FetchContent would end the whole build where the download fails.
  set(folder ${PROJECT_BINARY_DIR}/xbyak)
  file(DOWNLOAD https://github.com/herumi/xbyak/archive/refs/tags/v6.68.tar.gz ${folder}.tar.gz
       STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 20)
  if(status MATCHES "^0;")
    file(ARCHIVE_EXTRACT INPUT ${folder}.tar.gz DESTINATION ${folder})
    set(XBYAK_INCLUDE_DIR ${folder}/xbyak-6.68 CACHE PATH "Holds xbyak/xbyak.h" FORCE)
  endif()
endfunction()

gk_cpu_routines(Baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(gk_cpu PRIVATE GK_X86)
  set(avx2 -mavx2 -mfma -mf16c)
  set(avx512 -mavx512bw -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512)
  gk_cpu_routines(Avx2 ${avx2})
  gk_cpu_routines(Avx512 ${avx512})
  gk_cpu_products(gk_cpu vnni.cpp Avx2Vnni ${avx2} -mavxvnni)
  gk_cpu_products(gk_cpu vnni.cpp Avx512Vnni ${avx512} -mavx512vnni)
  gk_find_xbyak()
  if(XBYAK_INCLUDE_DIR)
    file(GLOB jit_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/codegen/cpu/jit/*.cpp)
    target_sources(gk_cpu PRIVATE ${jit_sources})
    target_include_directories(gk_cpu SYSTEM PRIVATE ${XBYAK_INCLUDE_DIR})
    target_compile_definitions(gk_cpu PRIVATE GK_JIT)
  else()
    message(WARNING "Xbyak was not found and could not be downloaded, so CPU kernels will run on "
                    "the slower VM. Install libxbyak-dev (Debian) or xbyak (conda-forge).")
  endif()
endif()

gk_test(cpu gk_cpu)
gk_test(contraction gk_cpu gk_fusion)
if(GK_BUILD_TESTS)
  target_sources(contraction_test PRIVATE ${PROJECT_SOURCE_DIR}/tests/cpp/fusion/interpreter.cpp)
  # Unrolling vectors that the processor lacks would take minutes to compile.
  gk_cpu_products(contraction_test products.cpp Widest -DGK_WIDEST_TILE -Wno-psabi -Og)
endif()
