# Against an installed Tegula:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build && build/add_rms_quant
cmake_minimum_required(VERSION 3.20)
project(tegula_example LANGUAGES CXX)

find_package(tegula REQUIRED)
add_executable(add_rms_quant add_rms_quant.cpp)
target_link_libraries(add_rms_quant PRIVATE tegula::tegula)
