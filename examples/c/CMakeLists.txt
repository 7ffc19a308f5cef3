# Against an installed Tegula:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build
#   python export_swiglu.py swiglu && build/run_plans swiglu
cmake_minimum_required(VERSION 3.20)
project(tegula_c_example LANGUAGES C)

set(CMAKE_C_STANDARD 99)
find_package(tegula REQUIRED)
add_executable(run_plans run_plans.c)
target_link_libraries(run_plans PRIVATE tegula::c)
