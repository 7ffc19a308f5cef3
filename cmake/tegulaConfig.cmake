include(CMakeFindDependencyMacro)
# Only the static C++ library has dependencies to find. A project without C++ links tegula::c.
if(CMAKE_CXX_COMPILER_LOADED)
  find_dependency(OpenMP)
  find_dependency(Threads)
endif()
include("${CMAKE_CURRENT_LIST_DIR}/tegulaTargets.cmake")
