#include "cuda/nvrtc.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <memory>

#include "cuda/libraries.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/float_environment.h"
#include "support/lasting.h"
#include "support/library.h"

namespace tegula::cuda {
namespace {

constexpr size_t kMostLogBytes = 8000;

struct Found {
  std::map<Platform, Nvrtc> by_platform;
};

std::string advice(Platform platform) {
  return text("Run `pip install ",
              platform.driver_major == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc",
              " --upgrade`, set CUDA_HOME to a toolkit, or set TEGULA_NVRTC to the path of "
              "libnvrtc.so.");
}

}  // namespace

std::string Nvrtc::adopt(void* library, Platform platform) {
#define TEGULA_FIND(name, member) \
  if (!find_symbol(library, #name, api_.member)) return text("cannot use NVRTC (", dlerror(), ").");
  TEGULA_NVRTC_FUNCTIONS(TEGULA_FIND)
#undef TEGULA_FIND
  int major = 0, minor = 0, count = 0;
  api_.version(&major, &minor);
  Dl_info origin{};
  ensure(dladdr(reinterpret_cast<void*>(api_.version), &origin) != 0, "NVRTC came from no file");
  const std::string file = real_path(origin.dli_fname);
  const std::string name = text("NVRTC ", major, '.', minor, " (", file, ")");
  if (major < kOldestMajor) return text(name, " is too old: Tegula needs 12 or later.");
  // A cubin, unlike PTX, runs on every driver of its major version.
  if (platform.driver_major != 0 && major > platform.driver_major) {
    return text(name, " is newer than the NVIDIA driver, which supports CUDA ",
                platform.driver_major, ". Update the driver, or use an NVRTC of its version.");
  }
  api_.count_architectures(&count);
  std::vector<int> architectures(count);
  api_.list_architectures(architectures.data());
  for (const int each : architectures) {
    if (each / 10 == platform.architecture / 10 && each <= platform.architecture)
      architecture_ = std::max(architecture_, each);
  }
  if (architecture_ == 0) {
    return text(name, " is too old for sm_", platform.architecture,
                ", or there is no such GPU: it builds for sm_", join(architectures, ", sm_"), ".");
  }

  // NVRTC opens this by its bare name, which finds it off the loader's path only once it is loaded.
  const std::string builtins =
      text(file.substr(0, file.rfind('/')), "/libnvrtc-builtins.so.", major, '.', minor);
  dlopen(builtins.c_str(), RTLD_NOW | RTLD_LOCAL);
  struct stat status{};
  stat(file.c_str(), &status);
  has_cache_ = std::pair(major, minor) >= std::pair(12, 9);
  identity_ = text(name, ' ', status.st_size);
  return "";
}

Nvrtc Nvrtc::search(Platform platform) {
  const std::string chosen = environment_variable("TEGULA_NVRTC");
  std::string complaint;
  for (const LibraryFile& file :
       chosen.empty() ? library_files("libnvrtc") : std::vector<LibraryFile>{{chosen}}) {
    void* library = file.open();
    if (library == nullptr) {
      if (!chosen.empty()) complaint = text("cannot load TEGULA_NVRTC (", dlerror(), ").");
      continue;
    }
    Nvrtc nvrtc;
    const std::string why = nvrtc.adopt(library, platform);
    if (why.empty()) return nvrtc;
    if (complaint.empty()) complaint = why;
  }
  fail(ErrorKind::Compile,
       complaint.empty() ? "cannot find NVRTC, which builds the GPU's kernels." : complaint, ' ',
       advice(platform));
}

Nvrtc Nvrtc::find(Platform platform) {
  if (const Lasting<Found> found; found->by_platform.contains(platform))
    return found->by_platform.at(platform);
  Nvrtc nvrtc = search(platform);
  return Lasting<Found>()->by_platform.try_emplace(platform, std::move(nvrtc)).first->second;
}

std::string Nvrtc::compile(const std::string& source, std::span<const PreludeFile> headers,
                           const std::vector<std::string>& flags) const {
  const DefaultFloatEnvironment environment;
  const auto check = [&](int status, std::string_view log = "") {
    if (status == 0) return;
    fail(ErrorKind::Compile, "could not build a kernel: ", api_.error_string(status), " from ",
         identity_.substr(0, identity_.rfind(' ')), ".\n", log.substr(0, kMostLogBytes));
  };
  std::vector<const char*> texts, names, options;
  for (const PreludeFile& header : headers) {
    texts.push_back(header.text.data());
    names.push_back(header.name.data());
  }
  for (const std::string& flag : flags) options.push_back(flag.c_str());
  // For its own cache it would start the driver, and a child forked later could not use CUDA.
  if (has_cache_) options.push_back("--no-cache");

  void* program = nullptr;
  check(api_.create(&program, source.c_str(), "kernel.cu", static_cast<int>(texts.size()),
                    texts.data(), names.data()));
  const std::unique_ptr<void*, decltype(api_.destroy)> owner(&program, api_.destroy);
  const auto fetch = [&](decltype(api_.log_size) get_size, decltype(api_.log) get_bytes) {
    size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get_bytes(program, bytes.data()));
    return bytes;
  };
  const int status = api_.compile(program, static_cast<int>(options.size()), options.data());
  if (status != 0) check(status, fetch(api_.log_size, api_.log).c_str());
  return fetch(api_.cubin_size, api_.cubin);
}

}  // namespace tegula::cuda
