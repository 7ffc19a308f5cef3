// An NVRTC that calls the one named by TEGULA_REAL_NVRTC, so that each kernel really is built for
// the GPU, and appends the source for the mock driver. The cache's key covers the NVRTC's file, so
// these cubins are never taken for plain ones.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "wrapped_cubin.h"

namespace {

using namespace tegula::shim;

void* load_real() {
  const char* path = std::getenv("TEGULA_REAL_NVRTC");
  void* library = path != nullptr ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : nullptr;
  if (library == nullptr) {
    std::fprintf(stderr, "TEGULA_REAL_NVRTC: %s\n", path != nullptr ? dlerror() : "not set");
    std::abort();
  }
  void* version = dlsym(library, "nvrtcVersion");
  int major = 0, minor = 0;
  reinterpret_cast<int (*)(int*, int*)>(version)(&major, &minor);
  Dl_info origin{};
  dladdr(version, &origin);
  const std::string file = origin.dli_fname;
  const std::string builtins = file.substr(0, file.rfind('/')) + "/libnvrtc-builtins.so." +
                               std::to_string(major) + '.' + std::to_string(minor);
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  return library;
}

void* real_library() {
  static void* const library = load_real();
  return library;
}

template <typename Result = int, typename... Arguments>
Result real(const char* name, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(dlsym(real_library(), name))(arguments...);
}

struct Program {
  void* handle = nullptr;
  std::string files;
  std::string wrapped;
};

std::string field(const std::string& text) { return text + '\0'; }

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) { return real(__func__, major, minor); }
int nvrtcGetNumSupportedArchs(int* count) { return real(__func__, count); }
int nvrtcGetSupportedArchs(int* architectures) { return real(__func__, architectures); }
const char* nvrtcGetErrorString(int status) { return real<const char*>(__func__, status); }
int nvrtcGetProgramLog(Program* program, char* log) { return real(__func__, program->handle, log); }

int nvrtcGetProgramLogSize(Program* program, size_t* size) {
  return real(__func__, program->handle, size);
}

int nvrtcCreateProgram(Program** made, const char* source, const char* name, int count,
                       const char* const* headers, const char* const* names) {
  Program& program = *(*made = new Program);
  program.files = field(kKernelFile) + field(source);
  for (int i = 0; i < count; ++i) program.files += field(names[i]) + field(headers[i]);
  return real(__func__, &program.handle, source, name, count, headers, names);
}

int nvrtcDestroyProgram(Program** program) {
  const int status = real(__func__, &(*program)->handle);
  delete *program;
  return status;
}

int nvrtcCompileProgram(Program* program, int count, const char* const* flags) {
  if (const int status = real(__func__, program->handle, count, flags); status != 0) return status;
  std::string architecture;
  for (int i = 0; i < count; ++i) {
    if (const char* found = std::strstr(flags[i], "=sm_")) architecture = found + 4;
  }
  size_t size = 0;
  if (const int status = real("nvrtcGetCUBINSize", program->handle, &size)) return status;
  std::string& image = program->wrapped;
  image.resize(size);
  if (const int status = real("nvrtcGetCUBIN", program->handle, image.data())) return status;
  image.resize(cubin_size(image.data()));
  image += field(kMark) + field(architecture) + program->files + field("");
  return 0;
}

int nvrtcGetCUBINSize(Program* program, size_t* size) {
  *size = program->wrapped.size();
  return 0;
}

int nvrtcGetCUBIN(Program* program, char* cubin) {
  program->wrapped.copy(cubin, program->wrapped.size());
  return 0;
}
}
