cmake_minimum_required(VERSION 3.20)
project(tegula VERSION 0.1.0 LANGUAGES CXX)

option(TEGULA_BUILD_PYTHON "Build the Python extension" OFF)
option(TEGULA_BUILD_TESTS "Build the C++ tests" OFF)
option(TEGULA_WARNINGS_AS_ERRORS "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# -O3 makes the compiler no faster, and its build slower.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_program(TEGULA_CCACHE ccache)
if(TEGULA_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${TEGULA_CCACHE})
endif()

include(cmake/exact_arithmetic.cmake)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(TEGULA_WARNINGS_AS_ERRORS)
  add_compile_options(-Werror)
endif()

find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)

foreach(target cpu cuda)
  set(prelude_folder ${PROJECT_SOURCE_DIR}/src/${target}/prelude)
  set(prelude_source ${PROJECT_BINARY_DIR}/${target}_prelude.cpp)
  file(GLOB prelude_headers CONFIGURE_DEPENDS ${prelude_folder}/*.h)
  add_custom_command(
    OUTPUT ${prelude_source}
    COMMAND ${CMAKE_COMMAND} -DNAMESPACE=${target} -DFOLDER=${prelude_folder}
            -DOUTPUT=${prelude_source} -P ${PROJECT_SOURCE_DIR}/cmake/embed_prelude.cmake
    DEPENDS ${prelude_headers} cmake/embed_prelude.cmake
    VERBATIM)
  list(APPEND prelude_sources ${prelude_source})
endforeach()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tegula STATIC ${sources} ${prelude_sources})
add_library(tegula::tegula ALIAS tegula)
target_compile_features(tegula PUBLIC cxx_std_20)
target_include_directories(
  tegula
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src)
target_link_libraries(tegula PRIVATE OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(tegula PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

if(NOT SKBUILD)
  # The same code behind the C API alone, for programs that are not linked as C++.
  set(c_symbols ${PROJECT_SOURCE_DIR}/cmake/c_symbols.map)
  add_library(tegula_c SHARED $<TARGET_OBJECTS:tegula>)
  add_library(tegula::c ALIAS tegula_c)
  target_include_directories(
    tegula_c INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
  target_link_libraries(tegula_c PRIVATE OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
  # Its threads and fork handlers last as long as the process, so it is never unloaded.
  target_link_options(tegula_c PRIVATE "LINKER:--version-script=${c_symbols}" "LINKER:-z,nodelete")
  set_target_properties(tegula_c PROPERTIES EXPORT_NAME c SOVERSION 1 LINKER_LANGUAGE CXX
                                            LINK_DEPENDS ${c_symbols})
endif()

if(TEGULA_BUILD_PYTHON OR SKBUILD)
  add_subdirectory(python)
endif()

if(NOT SKBUILD AND (TEGULA_BUILD_TESTS OR TEGULA_BUILD_PYTHON))
  add_subdirectory(tests/cuda_shim)
endif()

if(TEGULA_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()

if(NOT SKBUILD)
  include(CMakePackageConfigHelpers)
  include(GNUInstallDirs)
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tegula)
  write_basic_package_version_file(tegulaConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  install(TARGETS tegula tegula_c EXPORT tegulaTargets)
  install(DIRECTORY include/tegula DESTINATION include)
  install(EXPORT tegulaTargets NAMESPACE tegula:: DESTINATION ${package_folder})
  install(FILES cmake/tegulaConfig.cmake ${PROJECT_BINARY_DIR}/tegulaConfigVersion.cmake
          DESTINATION ${package_folder})
endif()
