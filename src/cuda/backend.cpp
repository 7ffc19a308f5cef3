#include "cuda/backend.h"

#include <algorithm>
#include <charconv>

#include "cuda/compiler.h"
#include "cuda/cubin_facts.h"
#include "cuda/emit.h"
#include "cuda/faults.h"
#include "cuda/graph.h"
#include "cuda/launches.h"
#include "cuda/self_check.h"
#include "cuda/target.h"
#include "resources/kernel_cache.h"
#include "support/fail.h"
#include "support/small_buffer.h"

namespace tegula::cuda {
namespace {

constexpr int64_t kMostBlocks = (int64_t{1} << 31) - 1;
/// Each block that has scratch costs memory, and this many keep a multiprocessor busy.
constexpr int64_t kScratchBlocksPerMultiprocessor = 4;
constexpr int64_t kScratchAlignmentBytes = 256;
/// Exports record how their kernels are called: the words of `launch`, those of the self-check,
/// MappedWord, and codegen/records.h. A new way needs a new number, with the old way kept.
constexpr int kConvention = 1;

int64_t scratch_pitch(const codegen::Launch& launch) {
  return (launch.scratch_bytes + kScratchAlignmentBytes - 1) & -kScratchAlignmentBytes;
}

class CudaKernel final : public codegen::Kernel {
 public:
  /// `self_check` is null unless the kernel uses tensor cores.
  CudaKernel(const codegen::KernelCode& code, std::shared_ptr<Cubin> cubin,
             std::shared_ptr<Cubin> self_check)
      : cubin_(std::move(cubin)),
        self_check_(std::move(self_check)),
        depends_on_order_(code.depends_on_order),
        shared_bytes_(code.shared_bytes),
        block_threads_(code.block_threads),
        buffer_count_(code.buffers.size()),
        parameter_count_(code.parameters.size()),
        faults_(register_faults(code.checks)),
        launches_({cubin_, faults_}) {}

  std::string_view binary() const override { return cubin_->bytes; }

  size_t workspace_bytes(const codegen::Launch& launch) const override {
    int64_t bytes = 0;
    const int64_t blocks = block_count(launch, gpu(launch.stream.device).multiprocessors);
    if (__builtin_mul_overflow(blocks, scratch_pitch(launch), &bytes) || bytes < 0)
      fail(ErrorKind::Memory, "a kernel's scratch memory does not fit an address space");
    return bytes;
  }

  std::optional<codegen::Footprint> footprint(const codegen::Launch& launch) const override {
    const Device device = launch.stream.device;
    const int multiprocessors =
        device.is_cuda() ? gpu(device).multiprocessors : machine_for(cubin_->architecture()).cores;
    const CubinFacts facts = facts_of(cubin_->bytes);
    return {{block_count(launch, multiprocessors), facts.registers, facts.stack_bytes}};
  }

  void prepare(Device device) const override {
    cubin_->function(device, shared_bytes_);
    if (self_check_ != nullptr) check_tensor_cores(*self_check_, device);
  }

  codegen::Status launch(const codegen::Launch& launch) const override {
    if (self_check_ != nullptr) check_tensor_cores(*self_check_, launch.stream.device);
    const Gpu& on = gpu(launch.stream.device);
    const auto address = [](void* pointer) { return reinterpret_cast<int64_t>(pointer); };
    SmallBuffer<int64_t, kMostWords> words;
    for (const int64_t word :
         {launch.iterations, address(launch.workspace), scratch_pitch(launch),
          address(on.fault_word.on_device), int64_t{faults_ != nullptr ? faults_->base : 0}})
      words.append() = word;
    for (size_t i = 0; i < buffer_count_; ++i) words.append() = address(launch.buffers[i]);
    for (size_t i = 0; i < parameter_count_; ++i) words.append() = launch.parameters[i];

    void* const function = cubin_->function(launch.stream.device, shared_bytes_);
    const Driver::Grid grid = {static_cast<unsigned>(block_count(launch, on.multiprocessors)),
                               block_threads_, shared_bytes_};
    if (launch.graph != nullptr) {
      static_cast<Graph*>(launch.graph)->add(function, grid, words.span(), launches_.needs());
      return {};
    }
    const ContextScope scope(on);
    on.api.launch_with(function, grid, launch.stream.handle, words.span());
    launches_.note(launch.stream);
    return {};
  }

 private:
  /// Kernels loop over the iterations by the size of the grid, so any count is right.
  int64_t block_count(const codegen::Launch& launch, int multiprocessors) const {
    if (depends_on_order_ && launch.repeatable) return 1;
    return std::min(launch.iterations, launch.scratch_bytes > 0
                                           ? kScratchBlocksPerMultiprocessor * multiprocessors
                                           : kMostBlocks);
  }

  std::shared_ptr<Cubin> cubin_;
  std::shared_ptr<Cubin> self_check_;
  bool depends_on_order_;
  unsigned shared_bytes_;
  unsigned block_threads_;
  size_t buffer_count_;
  size_t parameter_count_;
  std::shared_ptr<const Faults> faults_;
  mutable Launches launches_;
};

class CudaBackend final : public codegen::Backend {
 public:
  explicit CudaBackend(Platform platform, std::optional<int> multiprocessors = {})
      : Backend(target_for(platform.architecture, multiprocessors)), platform_(platform) {}

  std::string name() const override { return text("cuda (sm_", platform_.architecture, ")"); }
  ir::Program layout(const ir::Program& tiled) const override {
    return cuda::layout(tiled, target(), platform_.architecture);
  }

  codegen::KernelCode emit(const ir::Program& program, const ir::Node& parallel) const override {
    return cuda::emit(program, parallel, platform_.architecture);
  }

  codegen::Kernels build(const std::vector<codegen::KernelCode>& codes) const override {
    codegen::Kernels kernels;
    for (const std::shared_ptr<Cubin>& cubin :
         build_kernels(codegen::sources_of(codes), platform_, codegen::spares_of(codes))) {
      const codegen::KernelCode& code = codes[kernels.size()];
      kernels.push_back(std::make_unique<CudaKernel>(
          code, cubin, code.uses_tensor_cores ? build_self_check(platform_) : nullptr));
    }
    return kernels;
  }

  codegen::MachineCode machine_code(const std::vector<codegen::KernelCode>& codes) const override {
    codegen::MachineCode code{true, text("sm_", platform_.architecture), {}, kConvention};
    const auto add = [&](const Cubin& cubin) {
      return codegen::MachineCode::Entry{code.add_file(cubin.bytes), cubin.symbol};
    };
    for (const std::shared_ptr<Cubin>& cubin :
         build_kernels(codegen::sources_of(codes), platform_, codegen::spares_of(codes)))
      code.kernels.push_back(add(*cubin));
    if (std::ranges::any_of(codes, &codegen::KernelCode::uses_tensor_cores))
      code.self_check = add(*build_self_check(platform_));
    return code;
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
  return std::make_shared<CudaBackend>(Platform{on.architecture, on.api.version / 1000},
                                       on.multiprocessors);
}

std::optional<int> architecture_named(std::string_view name) {
  constexpr std::string_view kPrefix = "sm_";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int architecture = 0;
  const char* end = name.data() + name.size();
  const auto parsed = std::from_chars(name.data() + kPrefix.size(), end, architecture);
  return parsed.ec == std::errc() && parsed.ptr == end ? std::optional(architecture) : std::nullopt;
}

codegen::Kernels load_kernels(const codegen::MachineCode& machine_code,
                              const std::vector<codegen::KernelCode>& codes) {
  const std::optional<int> architecture = architecture_named(machine_code.architecture);
  if (!architecture) {
    fail(ErrorKind::Device, "it was compiled for a GPU of the unknown architecture ",
         machine_code.architecture);
  }
  machine_code.require_convention(kConvention);
  const auto load = [&](const codegen::MachineCode::Entry& entry, bool is_spare) {
    return std::static_pointer_cast<Cubin>(
        kernel_cache::find_or_load(machine_code.identity(entry), is_spare, [&] {
          return std::make_shared<Cubin>(entry.symbol, machine_code.files[entry.file].bytes,
                                         *architecture);
        }));
  };
  const std::shared_ptr<Cubin> self_check =
      machine_code.self_check ? load(*machine_code.self_check, false) : nullptr;
  codegen::Kernels kernels;
  for (const codegen::KernelCode& code : codes) {
    kernels.push_back(std::make_unique<CudaKernel>(
        code, load(machine_code.kernels[kernels.size()], code.is_spare),
        code.uses_tensor_cores ? self_check : nullptr));
  }
  return kernels;
}

}  // namespace tegula::cuda
