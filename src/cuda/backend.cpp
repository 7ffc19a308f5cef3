#include "cuda/backend.h"

#include <algorithm>

#include "cuda/compiler.h"
#include "cuda/faults.h"
#include "cuda/target.h"
#include "support/fail.h"
#include "support/small_buffer.h"

namespace tegula::cuda {
namespace {

constexpr int64_t kMostBlocks = (int64_t{1} << 31) - 1;
/// Each block that has scratch costs memory, and this many keep a multiprocessor busy.
constexpr int64_t kScratchBlocksPerMultiprocessor = 4;
constexpr int64_t kScratchAlignmentBytes = 256;

int64_t scratch_pitch(const codegen::Launch& launch) {
  return (launch.scratch_bytes + kScratchAlignmentBytes - 1) & -kScratchAlignmentBytes;
}

/// Kernels loop over the iterations by the size of the grid, so any count is right.
int64_t block_count(const codegen::Launch& launch, const Gpu& on) {
  return std::min(launch.iterations, launch.scratch_bytes > 0
                                         ? kScratchBlocksPerMultiprocessor * on.multiprocessors
                                         : kMostBlocks);
}

class CudaKernel final : public codegen::Kernel {
 public:
  CudaKernel(const codegen::KernelCode& code, Cubin& cubin)
      : cubin_(cubin),
        block_threads_(code.block_threads),
        buffer_count_(code.buffers.size()),
        parameter_count_(code.parameters.size()),
        fault_base_(register_faults(code.checks)) {}

  std::string_view binary() const override { return cubin_.bytes; }

  size_t workspace_bytes(const codegen::Launch& launch) const override {
    int64_t bytes = 0;
    const int64_t blocks = block_count(launch, gpu(launch.stream.device));
    if (__builtin_mul_overflow(blocks, scratch_pitch(launch), &bytes) || bytes < 0)
      fail(ErrorKind::Memory, "a kernel's scratch memory does not fit an address space");
    return bytes;
  }

  int launch(const codegen::Launch& launch) const override {
    const Gpu& on = gpu(launch.stream.device);
    const auto address = [](void* pointer) { return reinterpret_cast<int64_t>(pointer); };
    // The kernel's one parameter is a struct of these.
    SmallBuffer<int64_t, 64> words;
    for (const int64_t word : {launch.iterations, address(launch.workspace), scratch_pitch(launch),
                               address(on.fault_word.on_device), int64_t{fault_base_}})
      words.append() = word;
    for (size_t i = 0; i < buffer_count_; ++i) words.append() = address(launch.buffers[i]);
    for (size_t i = 0; i < parameter_count_; ++i) words.append() = launch.parameters[i];

    void* parameter = words.data();
    const ContextScope scope(on);
    on.api.check(on.api.launch(cubin_.function(launch.stream.device, 0),
                               static_cast<unsigned>(block_count(launch, on)), 1, 1, block_threads_,
                               1, 1, 0, launch.stream.handle, &parameter, nullptr),
                 "launch a kernel");
    return 0;
  }

 private:
  Cubin& cubin_;
  unsigned block_threads_;
  size_t buffer_count_;
  size_t parameter_count_;
  int32_t fault_base_;
};

class CudaBackend final : public codegen::Backend {
 public:
  explicit CudaBackend(Platform platform) : platform_(platform) {}

  std::string name() const override { return text("cuda (sm_", platform_.architecture, ")"); }
  const passes::Target& target() const override { return cuda::target(); }
  ir::Program layout(const ir::Program& tiled) const override { return cuda::layout(tiled); }

  codegen::KernelCode emit(const ir::Program& program, const ir::Node& parallel) const override {
    return cuda::emit(program, parallel);
  }

  std::vector<std::unique_ptr<codegen::Kernel>> build(
      const std::vector<codegen::KernelCode>& codes) const override {
    std::vector<std::unique_ptr<codegen::Kernel>> kernels;
    for (Cubin* cubin : build_kernels(codegen::sources_of(codes), platform_)) {
      kernels.push_back(std::make_unique<CudaKernel>(codes[kernels.size()], *cubin));
    }
    return kernels;
  }

 private:
  Platform platform_;
};

}  // namespace

std::shared_ptr<const codegen::Backend> make_backend(int architecture) {
  if (architecture < kOldestArchitecture) {
    fail(ErrorKind::Value, "[compile] cannot build for sm_", architecture, ": Tegula needs sm_",
         kOldestArchitecture, " or later");
  }
  return std::make_shared<CudaBackend>(Platform{architecture});
}

std::shared_ptr<const codegen::Backend> make_backend(Device device) {
  const Gpu& on = gpu(device);
  return std::make_shared<CudaBackend>(Platform{on.architecture, on.api.version / 1000});
}

}  // namespace tegula::cuda
