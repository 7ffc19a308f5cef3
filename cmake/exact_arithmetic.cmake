# The calculator's arithmetic must round and wrap exactly as the kernels' does, whatever CXXFLAGS or
# a parent project ask for. These flags come after theirs; src/cpu/toolchain.cpp has the kernels'.
set(undo_fast_math "-fno-fast-math")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  string(APPEND undo_fast_math " -fno-unsafe-math-optimizations -fno-single-precision-constant")
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  string(APPEND undo_fast_math " -mfpmath=sse")
endif()
if(NOT CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  # Unless `std::isnan` is inlined, the linker may take the parent's copy, which always says no.
  string(APPEND undo_fast_math " -O2")
endif()

# CMake drops an option that the parent has already given, but keeps a SHELL: group whole.
add_compile_options("SHELL:-ffp-contract=off -fwrapv ${undo_fast_math}")
# A shared library linked with fast-math flushes the subnormals of every process that loads it. Only
# another level cancels -Ofast.
add_link_options("SHELL:-O2 ${undo_fast_math}")
