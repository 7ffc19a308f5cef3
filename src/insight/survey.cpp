#include "insight/survey.h"

#include "cpu/isa.h"
#include "cpu/toolchain.h"
#include "cuda/cublas.h"
#include "cuda/gpu.h"
#include "cuda/nvrtc.h"
#include "resources/disk_cache.h"
#include "support/fail.h"
#include "tegula/runtime.h"

namespace tegula {
namespace {

std::string describe_cpu() {
  return text(cpu::isa_of(cpu::resolve_features()), ", ", get_num_threads(), " threads");
}

std::string describe_compiler() {
  const cpu::Toolchain found = cpu::find_toolchain();
  return text(join(found.command, " "), ": ", found.version.substr(0, found.version.find('\n')));
}

std::string describe_cache() {
  const DiskCache::Usage usage = DiskCache().usage();
  return text(usage.folder,
              usage.is_writable ? "" : " (it cannot be written, so new kernels are not kept)");
}

std::string describe_gpus() {
  std::vector<std::string> found;
  for (int index = 0; index < cuda::usable_gpu_count(); ++index) {
    const cuda::Gpu& gpu = cuda::gpu(Device::cuda(index));
    found.push_back(
        text("sm_", gpu.architecture, " with ", gpu.multiprocessors, " multiprocessors"));
  }
  const int version = cuda::driver().version;
  return text(join(found), "; the driver has CUDA ", version / 1000, ".", version % 1000 / 10);
}

std::string describe_nvrtc() {
  const int driver_major = cuda::driver_is_usable() ? cuda::driver().version / 1000 : 0;
  return cuda::Nvrtc::find({cuda::kOldestArchitecture, driver_major}).identity();
}

std::string describe_cublas() {
  if (cuda::has_library(Device::cuda(0))) return "loaded";
  fail(ErrorKind::Device,
       "not found, so Tegula's own kernels do every matmul. Run `pip install 'tegula[cuda]'`.");
}

}  // namespace

std::vector<Finding> survey_machine() {
  std::vector<Finding> findings;
  const auto look = [&](const char* subject, std::string (*describe)()) {
    try {
      findings.push_back({subject, true, describe()});
    } catch (const Error& error) {
      findings.push_back({subject, false, error.what()});
    }
    return findings.back().is_usable;
  };
  look("CPU", describe_cpu);
  look("C++ compiler", describe_compiler);
  look("Kernel cache", describe_cache);
  if (look("GPU", describe_gpus)) look("cuBLASLt", describe_cublas);
  look("NVRTC", describe_nvrtc);
  return findings;
}

}  // namespace tegula
