#include "cpu/backend.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "cpu/compiler.h"
#include "cpu/emit.h"
#include "cpu/layout.h"
#include "cpu/matmul.h"
#include "cpu/threads.h"
#include "runtime/kernel_cache.h"
#include "support/fail.h"

namespace tegula::cpu {
namespace {

/// Two AVX-512 registers of f32: enough independent chains for a sum to keep up with the L2 cache.
/// The prelude's reduce.h has the same number.
constexpr int64_t kTreeLanes = 32;
/// Common model widths fit one chunk, and a lane adds only 128 terms in a row, which bounds error.
constexpr int64_t kTreeChunk = 4096;

constexpr passes::Target kTarget = {
    .tree = {kTreeLanes, kTreeChunk, ir::Fold::Halves},
    .tile_elements = 4096,
    .transpose_block = 64,
    .column_block = 256,
    .enough_iterations = 16,
    // 1 MB of f32, which one thread reads in some tens of microseconds.
    .short_reduction = 1 << 18,
    // The partial totals are as large as 64 rows of bf16, and cross between cores. With them a
    // layer norm's backward took twice as long at 8 rows, up to twice at 64, and the same at 256 to
    // 512.
    .least_accumulated_rows = 256,
    .has_run_time_tiles = true,
    // A compare-and-swap for each element made index_add 13 times as slow as PyTorch's.
    .has_slow_atomics = true,
    .matmul_tile = matmul_tile};

/// Waking a spinning OpenMP team and joining it takes about a microsecond. A thread is worth that
/// when it gets this much work, which is about two microseconds of AVX-512.
constexpr double kWorkPerThread = 100'000;
/// Taking a turn from another thread moves a few cache lines, which is little beside this much
/// work. With this many, the last turn holds up the others for a small part of the whole time.
constexpr double kWorkPerTurn = 400'000;
constexpr double kMostTurns = 32;

/// Exports record how their kernels are called: KernelFunction, the values of a fault at the start
/// of the scratch, and codegen/records.h. A new way needs a new number, with the old way kept.
constexpr int kConvention = 1;

#if defined(__x86_64__)
constexpr std::string_view kArchitecture = "x86_64";
#elif defined(__aarch64__)
constexpr std::string_view kArchitecture = "aarch64";
#else
constexpr std::string_view kArchitecture = "other";
#endif

class CpuKernel final : public codegen::Kernel {
 public:
  CpuKernel(KernelFunction function, const codegen::KernelCode& code)
      : function_(function), is_uneven_(code.is_uneven), depends_on_order_(code.depends_on_order) {}

  size_t workspace_bytes(const codegen::Launch& launch) const override {
    const int threads = thread_count(launch);
    return scratch_pitch(launch, threads) * threads;
  }

  codegen::Status launch(const codegen::Launch& launch) const override {
    const int threads = thread_count(launch);
    Job job{function_, launch, static_cast<char*>(launch.workspace),
            scratch_pitch(launch, threads)};
    const double share = work_of(launch) / threads;
    const double turns = is_uneven_ ? kMostTurns : std::min(share / kWorkPerTurn, kMostTurns);
    run_ranges(launch.iterations, threads, static_cast<int64_t>(turns), Job::run, &job);
    return job.status;
  }

 private:
  static double work_of(const codegen::Launch& launch) {
    return static_cast<double>(launch.iteration_work) * static_cast<double>(launch.iterations);
  }

  int thread_count(const codegen::Launch& launch) const {
    const double wanted = work_of(launch) / kWorkPerThread;
    if (wanted < 2 || (launch.repeatable && depends_on_order_)) return 1;
    return static_cast<int>(std::min<double>({wanted, static_cast<double>(launch.iterations),
                                              static_cast<double>(launch.most_threads)}));
  }

  /// A page between threads keeps one's hardware prefetcher out of the other's lines.
  static int64_t scratch_pitch(const codegen::Launch& launch, int threads) {
    constexpr int64_t kPage = 4096;
    if (launch.scratch_bytes <= 0) return 0;
    return launch.scratch_bytes + (threads > 1 ? 2 * kPage - launch.scratch_bytes % kPage : 0);
  }

  struct Job {
    KernelFunction function;
    const codegen::Launch& launch;
    char* scratch;
    int64_t scratch_pitch;
    codegen::Status status = {};
    std::atomic<bool> has_failed = false;

    static void run(void* job, int thread, int64_t begin, int64_t end) {
      static_cast<Job*>(job)->run_range(thread, begin, end);
    }

    void run_range(int thread, int64_t begin, int64_t end) {
      TimeSpan* span = launch.thread_spans != nullptr ? launch.thread_spans + thread : nullptr;
      if (span != nullptr && span->start_ns == 0) span->start();
      const int result =
          function(launch.buffers, launch.parameters, begin, end, scratch + thread * scratch_pitch);
#ifdef __x86_64__
      __builtin_ia32_sfence();  // streamed stores are not ordered by anything else
#endif
      if (span != nullptr) span->end();
      if (result == 0 || has_failed.exchange(true)) return;
      status.check = result;
      // The kernel leaves them at the start of its scratch.
      if (launch.scratch_bytes >= static_cast<int64_t>(sizeof status.values))
        std::memcpy(status.values.data(), scratch + thread * scratch_pitch, sizeof status.values);
    }
  };

  KernelFunction function_;
  bool is_uneven_;
  bool depends_on_order_;
};

class CpuBackend final : public codegen::Backend {
 public:
  std::string name() const override { return text("cpu (", cpu::name(isa_), ")"); }
  const passes::Target& target() const override { return kTarget; }
  ir::Program layout(const ir::Program& tiled) const override {
    return cpu::layout(tiled, lane_count(isa_));
  }

  codegen::KernelCode emit(const ir::Program& program, const ir::Node& parallel) const override {
    return cpu::emit(program, parallel, lane_count(isa_), kTarget.tree);
  }

  codegen::Kernels build(const std::vector<codegen::KernelCode>& codes) const override {
    codegen::Kernels kernels;
    for (const KernelFunction function : build_kernels(codegen::sources_of(codes), isa_)) {
      kernels.push_back(std::make_unique<CpuKernel>(function, codes[kernels.size()]));
    }
    return kernels;
  }

  codegen::MachineCode machine_code(const std::vector<codegen::KernelCode>& codes) const override {
    codegen::MachineCode code{false, std::string(kArchitecture), features(isa_), kConvention};
    if (codes.empty()) return code;
    Library library = build_library(codegen::sources_of(codes), isa_);
    const size_t file = code.add_file(std::move(library.bytes));
    for (std::string& symbol : library.symbols) code.kernels.push_back({file, std::move(symbol)});
    return code;
  }

 private:
  Isa isa_ = resolve_isa();
};

void require_runnable(const codegen::MachineCode& code) {
  if (code.architecture != kArchitecture) {
    fail(ErrorKind::Device, "it was compiled for ", code.architecture, ", but this machine is ",
         kArchitecture, ". Export it on a machine of this kind");
  }
  std::vector<std::string> missing = code.features;
  for (const Isa isa : supported_isas()) {
    for (const std::string& feature : features(isa)) std::erase(missing, feature);
  }
  if (!missing.empty()) {
    fail(ErrorKind::Device, "its kernels need ", join(missing),
         ", which this machine lacks. Export it with TEGULA_ISA set to avx2 or generic");
  }
  code.require_convention(kConvention);
}

}  // namespace

std::shared_ptr<const codegen::Backend> make_backend() { return std::make_shared<CpuBackend>(); }
ir::ReductionTree reduction_tree() { return kTarget.tree; }

codegen::Kernels load_kernels(const codegen::MachineCode& machine_code, const std::string& folder,
                              const std::vector<codegen::KernelCode>& codes) {
  require_runnable(machine_code);
  codegen::Kernels kernels;
  for (const codegen::MachineCode::Entry& entry : machine_code.kernels) {
    void* const code = kernel_cache::find_or_load(machine_code.identity(entry), [&] {
      const std::string path = text(folder, '/', machine_code.file_name(entry.file));
      void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
      void* function = library != nullptr ? dlsym(library, entry.symbol.c_str()) : nullptr;
      if (function != nullptr) return function;
      const char* complaint = dlerror();
      fail(ErrorKind::File, "could not load a kernel: ", complaint != nullptr ? complaint : path,
           ". The folder must not be mounted noexec, and the C library must be no older than the "
           "exporting machine's");
    });
    kernels.push_back(
        std::make_unique<CpuKernel>(reinterpret_cast<KernelFunction>(code), codes[kernels.size()]));
  }
  return kernels;
}

}  // namespace tegula::cpu
