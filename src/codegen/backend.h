// What a target must provide. Everything before `layout` and after `build` is shared.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "codegen/machine_code.h"
#include "ir/message.h"
#include "passes/pipeline.h"
#include "support/stream.h"
#include "support/time_span.h"

namespace tegula::codegen {

/// What a Check or a Require reports.
struct Check {
  ir::Origin origin;
  ir::Fault fault;
  bool shows_values = false;

  [[noreturn]] void raise(std::span<const int64_t> values) const {
    throw Error(fault.kind, origin.describe(fault.filled(shows_values ? values : values.first(0))));
  }
};

inline Check check_of(const ir::Node& node) {
  return {node.origin ? *node.origin : ir::Origin(), node.fault, !node.map.index.empty()};
}

/// One kernel as source, with all that a launch must supply. Expressions are over the program's
/// symbols.
struct KernelCode {
  std::string source;
  std::vector<int> buffers;
  std::vector<ir::Expr> parameters;
  ir::Expr iterations;
  /// For each iteration that runs at the same time.
  ir::Expr scratch_bytes;
  /// Roughly the instructions of one iteration, times the lanes of each.
  ir::Expr iteration_work;
  /// A launch whose check k > 0 fails raises the fault of `checks[k - 1]`.
  std::vector<Check> checks;
  /// The Prints, and the parameter that takes the address of their log; see codegen/records.h.
  std::vector<ir::Printer> prints;
  std::optional<size_t> log_parameter;
  /// On a GPU, the threads that share one iteration, and their shared memory.
  int block_threads = 1;
  int64_t shared_bytes = 0;
  bool uses_tensor_cores = false;
  /// Whether iterations may differ in cost, and whether their order can change a float's bits.
  bool is_uneven = false;
  bool depends_on_order = false;
  /// How it was scheduled, in one line.
  std::string schedule;
  /// It serves another size class than that of the call that it was compiled for.
  bool is_spare = false;
};

inline std::vector<std::string> sources_of(const std::vector<KernelCode>& codes) {
  std::vector<std::string> sources;
  for (const KernelCode& code : codes) sources.push_back(code.source);
  return sources;
}

inline std::vector<bool> spares_of(const std::vector<KernelCode>& codes) {
  std::vector<bool> spares;
  for (const KernelCode& code : codes) spares.push_back(code.is_spare);
  return spares;
}

class Graph;

/// A KernelCode's expressions and buffers, evaluated for one call.
struct Launch {
  const KernelCode* code;
  void* const* buffers;
  const int64_t* parameters;
  int64_t iterations;
  int64_t scratch_bytes;
  int64_t iteration_work;
  Stream stream = {};
  /// On the CPU.
  int most_threads = 1;
  /// Of the size that the kernel asked for.
  void* workspace = nullptr;
  /// The bits must be those of the kernel's own code with its iterations in order: atomic adds of
  /// floats do not overtake each other, and no library stands in.
  bool repeatable = false;
  /// Null, or `most_threads` of them, for each thread that takes part to note its time in.
  TimeSpan* thread_spans = nullptr;
  /// Null, or one of the engine's, which gets the launch in place of the stream.
  Graph* graph = nullptr;
};

struct Status {
  /// 0, or the number of a failed check.
  int check = 0;
  /// What its message shows, if the check has any values.
  std::array<int64_t, 2> values = {};
};

/// What a launch takes of a GPU. The last two are for each thread.
struct Footprint {
  int64_t blocks;
  int registers;
  int64_t spill_bytes;
};

class Kernel {
 public:
  virtual ~Kernel() = default;
  /// What the caller must allocate for a launch that has scratch.
  virtual size_t workspace_bytes(const Launch& /*launch*/) const { return 0; }
  /// Does now what the first launch on the device would otherwise have to.
  virtual void prepare(Device /*device*/) const {}
  /// A GPU kernel is only queued, and reports later; see cuda/faults.h.
  virtual Status launch(const Launch& launch) const = 0;
  /// Whether the launch is surely done in a few microseconds.
  virtual bool is_brief(const Launch& /*launch*/) const { return false; }
  /// Nothing for the CPU. If the launch's stream is not on a GPU, a usual one is assumed.
  virtual std::optional<Footprint> footprint(const Launch& /*launch*/) const { return {}; }
  /// The machine code, where it is the kernel's alone.
  virtual std::string_view binary() const { return {}; }
};

using Kernels = std::vector<std::unique_ptr<Kernel>>;

class Backend {
 public:
  /// The target gets the seed that TEGULA_SCHEDULE_SEED has at this moment, if any.
  explicit Backend(passes::Target target);
  virtual ~Backend() = default;

  /// As "cpu (avx512)".
  virtual std::string name() const = 0;
  const passes::Target& target() const { return target_; }
  virtual ir::Program layout(const ir::Program& tiled) const = 0;
  /// Prints one launch, a Parallel or a Batch, of a program that went through `layout`.
  virtual KernelCode emit(const ir::Program& program, const ir::Node& parallel) const = 0;
  /// Compiles the sources, or finds them in the cache.
  virtual Kernels build(const std::vector<KernelCode>& codes) const = 0;
  /// The same kernels as files, which run without a compiler or the cache.
  virtual MachineCode machine_code(const std::vector<KernelCode>& codes) const = 0;
  /// What its kernels need of a CPU, and this one lacks.
  virtual std::vector<std::string> missing_features() const { return {}; }

  /// `ranks` are as in passes::Target.
  std::vector<passes::Pass> pipeline(std::vector<int> ranks = {}) const;

 private:
  passes::Target target_;
};

}  // namespace tegula::codegen
