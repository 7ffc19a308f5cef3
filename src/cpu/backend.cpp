#include "cpu/backend.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "cpu/compiler.h"
#include "cpu/emit.h"
#include "cpu/layout.h"
#include "cpu/matmul.h"
#include "cpu/threads.h"
#include "runtime/allocator.h"
#include "support/fail.h"
#include "tegula/runtime.h"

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
    .matmul_tile = matmul_tile};

/// Waking a spinning OpenMP team and joining it takes about a microsecond. A thread is worth that
/// when it gets this much work, which is about two microseconds of AVX-512.
constexpr double kWorkPerThread = 100'000;

class CpuKernel final : public codegen::Kernel {
 public:
  CpuKernel(KernelFunction function, const codegen::KernelCode& code)
      : function_(function), is_uneven_(code.is_uneven), depends_on_order_(code.depends_on_order) {}

  codegen::Status launch(const codegen::Launch& launch) const override {
    const double wanted = static_cast<double>(launch.iteration_work) *
                          static_cast<double>(launch.iterations) / kWorkPerThread;
    const int threads =
        wanted < 2 || (launch.repeatable && depends_on_order_)
            ? 1
            : static_cast<int>(std::min<double>({wanted, static_cast<double>(launch.iterations),
                                                 static_cast<double>(get_num_threads())}));
    // A page between threads keeps one's hardware prefetcher out of the other's lines.
    constexpr int64_t kPage = 4096;
    const int64_t pitch =
        launch.scratch_bytes + (threads > 1 ? 2 * kPage - launch.scratch_bytes % kPage : 0);
    const HostBlock scratch = launch.scratch_bytes > 0 ? HostBlock(pitch * threads) : HostBlock();
    Job job{function_, launch, static_cast<char*>(scratch.data()),
            launch.scratch_bytes > 0 ? pitch : 0};
    run_on_threads(threads, is_uneven_ && threads > 1 ? run_as_they_come : run_share, &job);
    return job.status;
  }

 private:
  struct Job {
    KernelFunction function;
    const codegen::Launch& launch;
    char* scratch;
    int64_t scratch_pitch;
    codegen::Status status = {};
    std::atomic<bool> has_failed = false;
    std::atomic<int64_t> next_iteration = 0;

    void run(int thread, int64_t begin, int64_t end) {
      const int result =
          function(launch.buffers, launch.parameters, begin, end, scratch + thread * scratch_pitch);
#ifdef __x86_64__
      __builtin_ia32_sfence();  // streamed stores are not ordered by anything else
#endif
      if (result == 0 || has_failed.exchange(true)) return;
      status.check = result;
      // The kernel leaves them at the start of its scratch.
      if (launch.scratch_bytes >= static_cast<int64_t>(sizeof status.values))
        std::memcpy(status.values.data(), scratch + thread * scratch_pitch, sizeof status.values);
    }
  };

  static void run_share(void* context, int thread, int thread_count) {
    Job& job = *static_cast<Job*>(context);
    const int64_t share = job.launch.iterations / thread_count;
    const int64_t extra = job.launch.iterations % thread_count;
    const int64_t begin = thread * share + std::min<int64_t>(thread, extra);
    job.run(thread, begin, begin + share + (thread < extra ? 1 : 0));
  }

  /// Each thread takes the next few iterations whenever it is free.
  static void run_as_they_come(void* context, int thread, int thread_count) {
    // The last turn then holds up the others for a small part of the whole time.
    constexpr int64_t kTurnsPerThread = 64;
    Job& job = *static_cast<Job*>(context);
    const int64_t count = job.launch.iterations;
    const int64_t turn = std::max<int64_t>(count / (kTurnsPerThread * thread_count), 1);
    for (int64_t begin = 0;
         (begin = job.next_iteration.fetch_add(turn, std::memory_order_relaxed)) < count;)
      job.run(thread, begin, std::min(begin + turn, count));
  }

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

  std::vector<std::unique_ptr<codegen::Kernel>> build(
      const std::vector<codegen::KernelCode>& codes) const override {
    std::vector<std::unique_ptr<codegen::Kernel>> kernels;
    for (const KernelFunction function : build_kernels(codegen::sources_of(codes), isa_)) {
      kernels.push_back(std::make_unique<CpuKernel>(function, codes[kernels.size()]));
    }
    return kernels;
  }

 private:
  Isa isa_ = resolve_isa();
};

}  // namespace

std::shared_ptr<const codegen::Backend> make_backend() { return std::make_shared<CpuBackend>(); }
ir::ReductionTree reduction_tree() { return kTarget.tree; }

}  // namespace tegula::cpu
