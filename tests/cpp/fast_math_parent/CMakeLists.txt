# A project that builds Tegula inside itself, and asks for fast-math in each way that CMake has.
cmake_minimum_required(VERSION 3.20)
project(fast_math_parent LANGUAGES CXX)

set(CMAKE_CXX_FLAGS "-Ofast -ffinite-math-only")
# The first two are Tegula's own, which CMake would drop as repeats.
add_compile_options(-fno-fast-math -O2 -O0 -ffast-math)
add_link_options(-ffast-math)

get_filename_component(root ../../.. ABSOLUTE)
add_subdirectory(${root} tegula EXCLUDE_FROM_ALL)

# All of the library has the same flags, so a few of its files can stand for it.
set(few ir/minifloat.cpp ir/number.cpp support/fail.cpp support/float_environment.cpp support/text.cpp)
list(TRANSFORM few PREPEND ${root}/src/)
set_property(TARGET tegula PROPERTY SOURCES ${few})

add_executable(parent parent.cpp)
target_include_directories(parent PRIVATE ${root}/src)
target_link_libraries(parent PRIVATE tegula::tegula)
