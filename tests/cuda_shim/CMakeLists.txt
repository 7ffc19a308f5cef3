# Stand-ins for the NVIDIA driver and NVRTC, with which tests run CUDA kernels on the host.
set(support ${PROJECT_SOURCE_DIR}/src/support)

add_library(cuda_mock SHARED mock_driver.cpp host_module.cpp simt.cpp ${support}/files.cpp
                             ${support}/process.cpp ${support}/sha256.cpp)
target_compile_definitions(cuda_mock PRIVATE TEGULA_SIMT_HEADER="${CMAKE_CURRENT_SOURCE_DIR}/simt.h")

add_library(nvrtc_wrapper SHARED nvrtc_wrapper.cpp)

foreach(library cuda_mock nvrtc_wrapper)
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
