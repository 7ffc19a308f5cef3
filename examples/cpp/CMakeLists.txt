# Against an installed Tegula:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=<prefix> && cmake --build build && build/add_rms_quant
cmake_minimum_required(VERSION 3.20)
project(tegula_example LANGUAGES CXX)

find_package(tegula REQUIRED)
foreach(example add_rms_quant generate)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE tegula::tegula)
endforeach()
