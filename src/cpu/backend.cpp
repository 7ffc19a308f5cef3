#include "cpu/backend.h"

#include <algorithm>

#include "cpu/compiler.h"
#include "cpu/emit.h"
#include "cpu/graph.h"
#include "cpu/layout.h"
#include "cpu/machine.h"
#include "cpu/matmul.h"
#include "cpu/target.h"
#include "cpu/threads.h"
#include "resources/kernel_cache.h"
#include "support/fail.h"
#include "support/library.h"

namespace tegula::cpu {
namespace {

/// Waking a spinning OpenMP team and joining it takes about a microsecond. A thread is worth that
/// when it gets this much work, which is about two microseconds of AVX-512.
constexpr int64_t kWorkPerThread = 100'000;
/// Taking a turn from another thread moves a few cache lines, which is little beside this much
/// work. With this many, the last turn holds up the others for a small part of the whole time.
constexpr int64_t kWorkPerTurn = 400'000;
constexpr int64_t kMostTurns = 32;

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

constexpr std::string_view kLibmvec = "libmvec";

class CpuKernel final : public codegen::Kernel {
 public:
  CpuKernel(LoadedKernel loaded, const codegen::KernelCode& code)
      : loaded_(std::move(loaded)),
        is_uneven_(code.is_uneven),
        depends_on_order_(code.depends_on_order) {}

  size_t workspace_bytes(const codegen::Launch& launch) const override {
    const int threads = thread_count(launch);
    return scratch_pitch(launch, threads) * threads;
  }

  /// The work of a user's loop may be a guess, but such a kernel is uneven.
  bool is_brief(const codegen::Launch& launch) const override {
    return !is_uneven_ && work_of(launch) < kWorkPerThread;
  }

  codegen::Status launch(const codegen::Launch& launch) const override {
    const int threads = thread_count(launch);
    Job job{function_of(loaded_), launch, scratch_pitch(launch, threads)};
    const int64_t share = work_of(launch) / threads;
    const int64_t turns = is_uneven_ ? kMostTurns : std::min(share / kWorkPerTurn, kMostTurns);
    const RangeJob ranges{{launch.iterations, threads, turns}, Job::run, &job};
    if (launch.graph != nullptr) {
      static_cast<Graph*>(launch.graph)->add(job, ranges.sharing);
    } else {
      run_in_order({&ranges, 1});
    }
    return job.status;
  }

 private:
  static int64_t work_of(const codegen::Launch& launch) {
    int64_t work = 0;
    return __builtin_mul_overflow(launch.iteration_work, launch.iterations, &work) ? INT64_MAX
                                                                                   : work;
  }

  int thread_count(const codegen::Launch& launch) const {
    const int64_t wanted = work_of(launch) / kWorkPerThread;
    if (wanted < 2 || (launch.repeatable && depends_on_order_)) return 1;
    return static_cast<int>(std::min<int64_t>({wanted, launch.iterations, launch.most_threads}));
  }

  /// A page between threads keeps one's hardware prefetcher out of the other's lines.
  static int64_t scratch_pitch(const codegen::Launch& launch, int threads) {
    constexpr int64_t kPage = 4096;
    if (launch.scratch_bytes <= 0) return 0;
    return launch.scratch_bytes + (threads > 1 ? 2 * kPage - launch.scratch_bytes % kPage : 0);
  }

  LoadedKernel loaded_;
  bool is_uneven_;
  bool depends_on_order_;
};

class CpuBackend final : public codegen::Backend {
 public:
  explicit CpuBackend(const passes::Machine& machine) : Backend(target_for(machine)) {}

  std::string name() const override { return text("cpu (", isa_of(features()), ")"); }
  ir::Program layout(const ir::Program& tiled) const override {
    return cpu::layout(tiled, target());
  }

  codegen::KernelCode emit(const ir::Program& program, const ir::Node& parallel) const override {
    return cpu::emit(program, parallel, target());
  }

  codegen::Kernels build(const std::vector<codegen::KernelCode>& codes) const override {
    codegen::Kernels kernels;
    for (const LoadedKernel& loaded :
         build_kernels(codegen::sources_of(codes), features(), codegen::spares_of(codes))) {
      kernels.push_back(std::make_unique<CpuKernel>(loaded, codes[kernels.size()]));
    }
    return kernels;
  }

  codegen::MachineCode machine_code(const std::vector<codegen::KernelCode>& codes) const override {
    codegen::MachineCode code{false, std::string(kArchitecture), {}, kConvention};
    if (codes.empty()) return code;
    const std::vector<std::string> sources = codegen::sources_of(codes);
    const Features used = features_used(sources, features());
    Library library = build_library(sources, used, codegen::spares_of(codes));
    code.features.assign(used.begin(), used.end());
    // The linker names it only if a kernel calls it.
    if (library.bytes.find("libmvec.so") != std::string::npos) code.features.emplace_back(kLibmvec);
    const size_t file = code.add_file(std::move(library.bytes));
    for (std::string& symbol : library.symbols) code.kernels.push_back({file, std::move(symbol)});
    return code;
  }

  std::vector<std::string> missing_features() const override {
    return cpu::missing_features({features().begin(), features().end()});
  }

 private:
  const Features& features() const { return target().machine.features; }
};

void require_runnable(const codegen::MachineCode& code) {
  if (code.architecture != kArchitecture) {
    fail(ErrorKind::Device, "it was compiled for ", code.architecture, ", but this machine is ",
         kArchitecture, ". Export it on a machine of this kind");
  }
  std::vector<std::string> missing = missing_features(code.features);
  if (std::erase(missing, kLibmvec) > 0 && !has_libmvec()) {
    fail(ErrorKind::Device,
         "its kernels need the libmvec of glibc 2.35 or later, which this machine lacks. Export it "
         "with TEGULA_ISA set to generic, or on a machine with this one's C library");
  }
  if (!missing.empty()) {
    fail(ErrorKind::Device, "its kernels need ", join(missing),
         ", which this machine lacks. Export it with TEGULA_ISA set to ",
         supported_isas().back() == "generic"      ? "generic"
         : std::ranges::all_of(missing, is_of_amx) ? "avx512"
                                                   : "avx2 or generic");
  }
  code.require_convention(kConvention);
}

}  // namespace

std::shared_ptr<const codegen::Backend> make_backend(std::string_view name) {
  return std::make_shared<CpuBackend>(name.empty() ? host_machine() : machine_named(name));
}

codegen::Kernels load_kernels(const codegen::MachineCode& machine_code,
                              const std::vector<codegen::KernelCode>& codes) {
  require_runnable(machine_code);
  std::vector<LoadedLibrary> libraries(machine_code.files.size());
  const auto load = [&](const codegen::MachineCode::Entry& entry) {
    LoadedLibrary& library = libraries[entry.file];
    const std::string name = machine_code.file_name(entry.file);
    if (library.handle == nullptr)
      library = load_library(name, machine_code.files[entry.file].bytes);
    if (library.handle == nullptr) {
      fail(ErrorKind::File, "could not load a kernel: ", library.complaint,
           ". The C library must be no older than the exporting machine's");
    }
    void* const function = dlsym(library.handle.get(), entry.symbol.c_str());
    if (function == nullptr)
      fail(ErrorKind::File, "could not load a kernel: ", name, " has no ", entry.symbol);
    return LoadedKernel(library.handle, function);
  };
  codegen::Kernels kernels;
  for (const codegen::MachineCode::Entry& entry : machine_code.kernels) {
    const codegen::KernelCode& code = codes[kernels.size()];
    kernels.push_back(std::make_unique<CpuKernel>(
        kernel_cache::find_or_load(machine_code.identity(entry), code.is_spare,
                                   [&] { return load(entry); }),
        code));
  }
  return kernels;
}

}  // namespace tegula::cpu
