# Stand-ins for the NVIDIA driver, NVRTC and cuBLASLt, with which tests run CUDA kernels on the host.
set(support ${PROJECT_SOURCE_DIR}/src/support)

# Every instruction of every thread goes through this, so it is optimised in any build.
add_library(simt OBJECT fibers.cpp simt.cpp warp_operations.cpp)
target_compile_options(simt PRIVATE -O2)

add_library(cuda_mock SHARED mock_driver.cpp host_module.cpp ${support}/files.cpp
                             ${support}/lasting.cpp ${support}/process.cpp ${support}/sha256.cpp)
target_compile_definitions(cuda_mock PRIVATE TEGULA_SIMT_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/simt.h")
target_link_libraries(cuda_mock PRIVATE simt)

add_library(cublas_mock SHARED mock_cublas.cpp)
target_link_libraries(cublas_mock PRIVATE cuda_mock)

add_library(nvrtc_wrapper SHARED nvrtc_wrapper.cpp)

foreach(library cuda_mock nvrtc_wrapper)
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
