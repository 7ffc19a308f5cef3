find_package(GTest QUIET)
if(NOT GTest_FOUND)
  include(FetchContent)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(googletest GIT_REPOSITORY https://github.com/google/googletest.git
                       GIT_TAG v1.15.2 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(googletest)
endif()

file(GLOB tests CONFIGURE_DEPENDS *_test.cpp passes/*_test.cpp)
add_executable(core_test ${tests})
target_include_directories(core_test PRIVATE ${PROJECT_SOURCE_DIR}/src ..)
target_link_libraries(core_test PRIVATE tegula simt GTest::gtest_main OpenMP::OpenMP_CXX)
add_test(NAME core COMMAND core_test)

add_subdirectory(lifetime)
add_subdirectory(prelude)

add_executable(c_api_test c_api/allocation_test.cpp)
target_include_directories(c_api_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(c_api_test PRIVATE tegula GTest::gtest_main)
add_test(NAME c_api COMMAND c_api_test)

add_executable(concurrency_test concurrency/calls_test.cpp)
target_link_libraries(concurrency_test PRIVATE tegula GTest::gtest_main)
add_test(NAME concurrency COMMAND concurrency_test)

# A process of its own, since the driver is chosen once. NVRTC comes from PyPI or from a toolkit.
get_filename_component(python_folder "${Python_EXECUTABLE}" DIRECTORY)
file(GLOB nvrtc_folders "${python_folder}/../lib/python*/site-packages/nvidia/*/lib")
find_file(TEGULA_REAL_NVRTC NAMES libnvrtc.so.13 libnvrtc.so.12 HINTS ${nvrtc_folders}
          PATHS /usr/local/cuda/lib64 REQUIRED)
set(shim ${PROJECT_BINARY_DIR}/tests/cuda_shim)
add_executable(cuda_api_test ../cuda_shim/api_test.cpp)
target_include_directories(cuda_api_test PRIVATE ..)
target_link_libraries(cuda_api_test PRIVATE tegula GTest::gtest_main)
add_test(NAME cuda_api COMMAND ${CMAKE_COMMAND} -E env TEGULA_CUDA_DRIVER=${shim}/libcuda_mock.so
  TEGULA_NVRTC=${shim}/libnvrtc_wrapper.so TEGULA_REAL_NVRTC=${TEGULA_REAL_NVRTC}
  $<TARGET_FILE:cuda_api_test>)

# The Python tests of exported models run it.
add_executable(generate ${PROJECT_SOURCE_DIR}/examples/cpp/generate.cpp)
target_link_libraries(generate PRIVATE tegula)

# Not built; this tells clang-tidy how these are compiled.
add_executable(example_in_tree EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/cpp/add_rms_quant.cpp)
target_link_libraries(example_in_tree PRIVATE tegula)
add_executable(parent_in_tree EXCLUDE_FROM_ALL fast_math_parent/parent.cpp)
target_include_directories(parent_in_tree PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(parent_in_tree PRIVATE tegula)

# Installs the package, then builds and runs the example against that alone.
set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
add_test(NAME install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
add_test(NAME example COMMAND ${CMAKE_CTEST_COMMAND}
  --build-and-test ${PROJECT_SOURCE_DIR}/examples/cpp ${CMAKE_CURRENT_BINARY_DIR}/example
  --build-generator ${CMAKE_GENERATOR} --build-makeprogram ${CMAKE_MAKE_PROGRAM}
  --build-options -DCMAKE_PREFIX_PATH=${prefix} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
  --test-command add_rms_quant)
set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
set_tests_properties(example PROPERTIES FIXTURES_REQUIRED installed
                     PASS_REGULAR_EXPRESSION "1 kernel for cpu.*The first code is")

add_test(NAME fast_math_parent COMMAND ${CMAKE_CTEST_COMMAND}
  --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/fast_math_parent ${CMAKE_CURRENT_BINARY_DIR}/fast_math_parent
  --build-generator ${CMAKE_GENERATOR} --build-makeprogram ${CMAKE_MAKE_PROGRAM} --build-noclean
  --build-options -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
  --test-command parent)

# The C example, whose function Python exports. Then that part again, with nothing to compile with.
if(TEGULA_BUILD_PYTHON)
  set(c_example ${CMAKE_CURRENT_BINARY_DIR}/c_example)
  set(swiglu ${CMAKE_CURRENT_BINARY_DIR}/swiglu)
  add_test(NAME c_export COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/python
    ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/examples/c/export_swiglu.py ${swiglu})
  add_test(NAME c_example COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${PROJECT_SOURCE_DIR}/examples/c ${c_example}
    --build-generator ${CMAKE_GENERATOR} --build-makeprogram ${CMAKE_MAKE_PROGRAM}
    --build-options -DCMAKE_PREFIX_PATH=${prefix} "-DCMAKE_C_FLAGS=-Wall -Wextra -pedantic -Werror"
    --test-command run_plans ${swiglu})
  add_test(NAME c_example_without_compiler COMMAND ${c_example}/run_plans ${swiglu} --export-only)
  # x * x * sigmoid(x) / 2, and x / sqrt(7.5) * gamma, for x from 1 to 4.
  set(swiglu_row "swiglu: 0.366 1.762 4.287 7.856")
  set_tests_properties(c_export PROPERTIES FIXTURES_SETUP exported)
  set_tests_properties(c_example PROPERTIES FIXTURES_REQUIRED "installed;exported"
    FIXTURES_SETUP c_built PASS_REGULAR_EXPRESSION "${swiglu_row}.rms_norm: 0.365 0.730 2.191 2.921")
  set_tests_properties(c_example_without_compiler PROPERTIES FIXTURES_REQUIRED c_built
    ENVIRONMENT "PATH=/nowhere;CXX=/nowhere/c++;TEGULA_CACHE_DIR=/dev/null/cache"
    PASS_REGULAR_EXPRESSION "${swiglu_row}")
endif()
