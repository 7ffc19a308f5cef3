// A compiled program: kernels, and the steps around them that one call takes.
#pragma once

#include "codegen/backend.h"
#include "ir/expr_tape.h"
#include "ir/signature.h"
#include "runtime/host.h"
#include "runtime/replays.h"
#include "runtime/steps.h"
#include "runtime/workspace.h"
#include "support/small_buffer.h"

namespace tegula {

/// The size of a contiguous array. If that overflows, the first gives nothing and the second
/// throws.
std::optional<size_t> checked_byte_count(DType dtype, std::span<const int64_t> shape);
size_t byte_count(DType dtype, std::span<const int64_t> shape);

/// A call's arrays in two parts, so that a caller with constants need not join them.
struct ArrayLists {
  std::span<const ir::ArrayView> first;
  std::span<const ir::ArrayView> rest = {};
};

class Executable {
 public:
  /// Runs the passes, prints the kernels and builds them.
  Executable(const ir::Program& traced, const codegen::Backend& backend);
  Executable(const ir::Program& traced, const codegen::Backend& backend,
             std::span<const passes::Pass> passes);
  /// From kernels that were built before.
  Executable(Script script, codegen::Kernels kernels);

  /// `symbols` comes from `Signature::bind`, and receives those that the program binds. On a GPU
  /// this only queues the work, unless the program binds one.
  void run(std::span<const ir::ArrayView> arrays, int64_t* symbols, Host& host) const;

  /// For a caller who lends each run its workspace: the plan, and a run in a block that is aligned
  /// and as large as the plan says.
  WorkspacePlan plan_workspace(const int64_t* symbols, const CallSettings& settings) const;
  void run(const ArrayLists& arrays, int64_t* symbols, Host& host, const WorkspacePlan& plan,
           void* block) const;

  const Script& script() const { return script_; }
  const codegen::Kernel& kernel(size_t position) const { return *kernels_[position]; }
  /// Null if no call can be replayed.
  Replays* replays() const { return replays_.get(); }

 private:
  friend struct EvaluatedLaunch;

  Script script_;
  codegen::Kernels kernels_;
  /// For each kernel: its parameters, and then its iterations, scratch and work.
  std::vector<ir::ExprTape> launch_values_;
  std::unique_ptr<const WorkspacePlanner> planner_;
  std::unique_ptr<Replays> replays_;
};

/// A kernel's expressions, evaluated for one call. Its `buffers` are left for the caller to fill.
struct EvaluatedLaunch {
  EvaluatedLaunch(const Executable& executable, size_t kernel, const int64_t* symbols,
                  const CallSettings& settings);

  SmallBuffer<void*, 64> buffers;
  SmallBuffer<int64_t, 256> parameters;
  codegen::Launch launch;
};

}  // namespace tegula
