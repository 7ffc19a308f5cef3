#include "cuda/compiler.h"

#include <future>

#include "resources/disk_cache.h"
#include "resources/kernel_cache.h"
#include "resources/stats.h"
#include "support/debug.h"
#include "support/fail.h"
#include "support/sha256.h"

namespace tegula::cuda {
namespace {

using kernel_cache::Kernel;
using kernel_cache::Kernels;

struct Recipe {
  Nvrtc nvrtc;
  int architecture;
  std::vector<std::string> flags;
};

/// NVRTC's defaults keep subnormals and round division and square roots correctly, but fuse
/// multiply-adds.
std::vector<std::string> compile_flags(int architecture) {
  return {text("--gpu-architecture=sm_", architecture), "-std=c++17", "--fmad=false",
          "-default-device"};
}

std::string translation_unit(const Kernel& kernel) {
  return text("#include \"prelude.h\"\n#define TEGULA_KERNEL_NAME ", kernel.symbol(),
              "\nnamespace tegula::simt {\n", kernel.source, "\n}\n");
}

void remember(const Recipe& recipe, Kernel& kernel, std::string bytes) {
  kernel_cache::remember(
      kernel, std::make_shared<Cubin>(kernel.symbol(), std::move(bytes), recipe.architecture));
}

/// Returns those of the kernels that had to be compiled.
Kernels load_or_compile(const Recipe& recipe, Kernels kernels) {
  const DiskCache cache;
  for (Kernel* kernel : kernels) {
    if (auto bytes = cache.find(kernel->key)) remember(recipe, *kernel, std::move(*bytes));
  }
  kernel_cache::drop_loaded(kernels);
  if (kernels.empty()) return {};

  require_compile_allowed();
  const DebugTimer timer(text("compile ", kernels.size(), " CUDA kernel(s)"));
  const WorkFolder work = cache.work_folder();
  const std::vector<Kernels> units = kernel_cache::split_into_units(kernels);
  const auto build = [&](size_t unit) {
    for (Kernel* kernel : units[unit]) {
      std::string bytes =
          recipe.nvrtc.compile(translation_unit(*kernel), prelude_files(), recipe.flags);
      cache.publish(work.write(kernel->key, bytes), {kernel->key});
      remember(recipe, *kernel, std::move(bytes));
    }
  };
  std::vector<std::future<void>> others;  // these join when destroyed, so errors are safe
  for (size_t unit = 1; unit < units.size(); ++unit) others.push_back(std::async(build, unit));
  build(0);
  for (std::future<void>& other : others) other.get();
  cache.trim();
  return kernels;
}

}  // namespace

Cubin::~Cubin() {
  for (int index = 0; index < kMostGpus; ++index) {
    if (loaded_[index].module == nullptr) continue;
    try {
      const Gpu& on = gpu(Device::cuda(index));
      const RelaxedScope scope(on);
      on.api.unload_module(loaded_[index].module);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // In a forked child, or once the driver has shut down at exit, there is nothing to unload.
    }
  }
}

/// Threads that race here each load the module, and all but the first unload theirs again.
void* Cubin::function(Device device, int64_t shared_bytes) {
  Loaded& loaded = loaded_[device.cuda_index];
  void* found = loaded.function.load(std::memory_order_acquire);
  if (found != nullptr) return found;
  const Gpu& on = gpu(device);
  const RelaxedScope scope(on);
  void* module = nullptr;
  const Status status = on.api.load_module(&module, bytes.data());
  std::unique_ptr<void, Status (*)(void*)> owner(status == kSuccess ? module : nullptr,
                                                 on.api.unload_module);
  const auto refuse = [&](const std::string& detail) {
    fail(ErrorKind::Device, "this plan was compiled for sm_", architecture_, detail, ", but ",
         device, " is sm_", on.architecture,
         ". Compile it without a target, on arrays of that GPU.");
  };
  if (status == kNoBinaryForGpu) refuse("");
  if (const int64_t limit = most_shared_bytes(on.architecture); shared_bytes > limit)
    refuse(text(" and needs ", shared_bytes, " bytes of shared memory, not ", limit));
  on.api.check(status, "load a kernel");
  on.api.check(on.api.module_function(&found, module, symbol.c_str()), "load a kernel");
  if (shared_bytes > 0) {
    on.api.check(on.api.set_function_attribute(found, kMostDynamicSharedBytes,
                                               static_cast<int>(shared_bytes)),
                 "give a kernel its shared memory");
  }
  if (void* first = nullptr; !loaded.function.compare_exchange_strong(first, found)) return first;
  loaded.module = owner.release();
  return found;
}

std::vector<std::shared_ptr<Cubin>> build_kernels(const std::vector<std::string>& sources,
                                                  Platform platform,
                                                  const std::vector<bool>& spares) {
  if (sources.empty()) return {};
  const Nvrtc nvrtc = Nvrtc::find(platform);
  const Recipe recipe{nvrtc, platform.architecture, compile_flags(nvrtc.architecture())};
  const std::string key =
      sha256(text(kernel_cache::prelude_digest(prelude_files()), '\n', recipe.nvrtc.identity(),
                  '\n', join(recipe.flags), platform.architecture, '\n', translation_unit({})));
  std::vector<std::shared_ptr<Cubin>> cubins;
  for (const kernel_cache::Code& code : kernel_cache::find_or_build(
           sources, spares, key,
           [&](const Kernels& missing) { return load_or_compile(recipe, missing); }))
    cubins.push_back(std::static_pointer_cast<Cubin>(code));
  return cubins;
}

}  // namespace tegula::cuda
