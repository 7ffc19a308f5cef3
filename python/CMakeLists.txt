find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS bindings/*.cpp)
# NOMINSIZE: the warm call runs through this code.
nanobind_add_module(_core NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${bindings})
target_include_directories(_core PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(_core PRIVATE tegula)
# See bindings/daemon_threads.cpp.
foreach(name PyEval_RestoreThread PyGILState_Ensure PyObject_Call PyObject_Vectorcall
             PyObject_VectorcallMethod)
  target_link_options(_core PRIVATE "LINKER:--wrap=${name}")
endforeach()

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tegula)
else()
  # A development build goes beside the package, so that `python/` on the path is all it takes.
  set(TEGULA_PACKAGE_PARENT ${CMAKE_CURRENT_SOURCE_DIR} CACHE PATH "The folder that holds tegula/")
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${TEGULA_PACKAGE_PARENT}/tegula)
  # PyTorch finds the backend by the entry point in pyproject.toml, which only an install writes.
  set(metadata ${TEGULA_PACKAGE_PARENT}/tegula_development-0.dist-info)
  file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: tegula-development\nVersion: 0\n")
  file(WRITE ${metadata}/entry_points.txt
       "[torch_dynamo_backends]\ntegula = tegula.torch.backend:backend\n")
endif()
