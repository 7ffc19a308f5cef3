# The prelude is compiled once for each instruction set, with the flags that kernels get.
include(CheckLibraryExists)

function(add_prelude_test name isa)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" "FLAGS;SOURCES;DEFINITIONS")
  set(target prelude_${name}_test)
  string(TOUPPER ${isa} isa_macro)

  # The CPU check must itself run on any CPU, so only the tests get the instruction set's flags.
  add_library(${target}_objects OBJECT ${ARG_SOURCES})
  target_compile_options(${target}_objects PRIVATE
    -O2 -Wall -Wextra -ffp-contract=off -fno-math-errno -fno-strict-aliasing ${ARG_FLAGS})
  target_include_directories(${target}_objects PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/../../../src)
  target_compile_features(${target}_objects PUBLIC cxx_std_20)
  target_compile_definitions(${target}_objects PUBLIC TEGULA_${isa_macro} ${ARG_DEFINITIONS})
  target_link_libraries(${target}_objects PUBLIC GTest::gtest_main)
  if(TEGULA_HAVE_LIBMVEC AND NOT isa STREQUAL "generic")
    target_compile_definitions(${target}_objects PUBLIC TEGULA_LIBMVEC)
    target_link_libraries(${target}_objects PUBLIC mvec)
  endif()

  add_executable(${target} require_cpu.cpp)
  target_link_libraries(${target} PRIVATE ${target}_objects)
  add_test(NAME prelude_${name} COMMAND ${target})
  set_tests_properties(prelude_${name} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

set(all_tests atomic_test.cpp convert_test.cpp elementwise_test.cpp load_store_test.cpp
  math_test.cpp matmul_test.cpp)
add_prelude_test(generic generic SOURCES ${all_tests})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # This routine arrived in glibc 2.35, with the rest of those that the prelude calls.
  check_library_exists(mvec _ZGVdN8v_erff "" TEGULA_HAVE_LIBMVEC)
  add_prelude_test(avx2 avx2 SOURCES ${all_tests} FLAGS -mavx2 -mfma -mf16c)
  set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mf16c -mbmi2)
  add_prelude_test(avx512 avx512 SOURCES ${all_tests} FLAGS ${avx512_flags})
  # Only matrix products use the dot-product extensions.
  add_prelude_test(avx512_dot avx512 SOURCES matmul_test.cpp DEFINITIONS TEGULA_NEEDS_DOT_PRODUCTS
    FLAGS ${avx512_flags} -mavx512vnni -mavx512bf16)
endif()
