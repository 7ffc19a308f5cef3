// Finds, or traces, the program that is right for a call. Both front ends sit on this.
#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "jit/tuner.h"
#include "support/small_buffer.h"
#include "tegula/jit.h"

namespace tegula {

using Symbols = SmallBuffer<int64_t, 128>;

/// One traced program, compiled when it is first needed.
class Variant {
 public:
  Variant(ir::Traced traced, std::string why_needed, bool is_tuned)
      : traced_(std::move(traced)),
        why_needed_(std::move(why_needed)),
        is_tuned_(is_tuned),
        for_gpu_(traced_.signature.device->is_cuda()) {}
  /// From an export. Its program has symbols but no body, so it can only be run.
  Variant(ir::Traced traced, Executable executable, codegen::MachineCode machine_code);

  const ir::Traced& traced() const { return traced_; }

  /// Whether the program is right for the call. If so, `symbols` is ready for running it.
  bool bind(const ir::Arguments& arguments, Symbols& symbols) const;

  /// The same program for a target that the user named: "cpu", or as "cpu:zen4" or "cuda:sm_90".
  std::shared_ptr<const Variant> retargeted(std::string_view target) const;
  /// For a plan's call. Throws unless the arrays are on the kind of device that it was built for.
  void require_device(Device device) const;

  bool is_tuned() const { return is_tuned_; }
  bool is_compiled() const { return ready_.load(std::memory_order_acquire) != nullptr; }
  /// Compiles now, unless that is done. If tuning was asked for, it is for these arguments.
  void compile(const ir::Arguments& arguments, Stream stream, const Progress& progress) const;
  /// Safe from many threads.
  const Executable& executable() const;
  codegen::MachineCode machine_code() const;

  /// Null for an export.
  const codegen::Backend* backend() const { return compiled().backend.get(); }
  std::vector<passes::Pass> pipeline() const { return backend()->pipeline(compiled().ranks); }
  /// The positions of the kernels of the size classes that a call with these symbols is in. For an
  /// export, that is the call which was traced.
  std::vector<size_t> kernels_for(const int64_t* symbols) const;
  std::string explain() const;
  /// What a call with these symbols would run. `device` is that of its arrays.
  std::vector<PlanStep> steps(const int64_t* symbols, Device device) const;

  /// As `Executable::run`, after the check that a CheckFinite asks for.
  void run(std::span<const ir::ArrayView> arrays, int64_t* symbols, Host& host) const;
  /// The median time of its kernels, on copies of the arrays.
  double seconds_for(const ir::Arguments& arguments, Stream stream) const;
  /// As `Executable::run`, in the calculator.
  void calculate(std::span<const ir::ArrayView> arrays, Symbols& symbols, Host& host) const;
  void verify(const ir::Arguments& arguments, Stream stream) const;

 private:
  struct Compiled {
    /// Null for an export, which has `loaded_code` instead.
    std::shared_ptr<const codegen::Backend> backend;
    Executable executable;
    codegen::MachineCode loaded_code = {};
    std::vector<int> ranks = {};
  };

  std::shared_ptr<const codegen::Backend> own_backend() const;
  const Compiled& compiled(const std::vector<int>& ranks = {}) const;

  ir::Traced traced_;
  /// How the call differed from the one that the function was last traced for, if there was one.
  std::string why_needed_;
  bool is_tuned_ = false;
  /// Set if the user named the target. Otherwise it is the signature's device.
  std::shared_ptr<const codegen::Backend> backend_;
  bool for_gpu_;
  std::vector<std::string> missing_features_;
  mutable std::unique_ptr<const Compiled> compiled_;
  mutable std::atomic<const Compiled*> ready_ = nullptr;
};

/// The symbols of the arguments that `e` depends on.
std::set<int> symbols_in(const ir::Expr& e, const ir::Signature& signature);

/// How many variants a function keeps.
inline constexpr size_t kMostVariants = 256;

/// The variants of one function for one set of static arguments. Safe from many threads.
class Dispatcher {
 public:
  struct Returned {
    std::vector<Operand> values;
    /// Whatever the front end wants to keep with the variant.
    std::shared_ptr<void> attachment = {};
    /// Blamed for what is wrong with the values.
    ir::Origin origin = {"jit", "", 0};
  };
  /// Runs the user's function on stand-ins for the arrays and the run-time scalars.
  using Tracer = std::function<Returned(const std::vector<Tensor>&, const std::vector<Scalar>&)>;

  struct Entry {
    std::shared_ptr<const Variant> variant;
    std::shared_ptr<void> attachment;
    /// How many traces the process had made when a call last chose this one.
    mutable std::atomic<uint64_t> last_use;
  };
  /// Whoever holds an entry may go on using it after the dispatcher has dropped it.
  using EntryRef = std::shared_ptr<const Entry>;
  /// The front end's own condition for a variant.
  using Accepts = bool (*)(void* attachment);

  explicit Dispatcher(const JitOptions& options, size_t capacity = kMostVariants);

  /// Null if no variant fits.
  EntryRef find(const ir::Arguments& arguments, Symbols& symbols, Accepts accepts = nullptr) const;
  /// Traces a new variant. If there is no room, it replaces the one that was unused for longest.
  EntryRef trace(const ir::Arguments& arguments, std::span<const ir::ScalarKind> scalar_kinds,
                 const Tracer& tracer, Symbols& symbols, const std::string& why_needed = "");

  /// Oldest first.
  std::shared_ptr<const std::vector<EntryRef>> entries() const;
  void drop(const EntryRef& entry);

 private:
  class Table;

  std::shared_ptr<const Table> table() const;
  void edit(const std::function<void(std::vector<EntryRef>&)>& change);
  unsigned constant_dims(size_t position, const ir::ArrayView& array);

  JitOptions options_;
  size_t capacity_;

  mutable std::mutex mutex_;
  /// Replaced whole, so that a search needs no lock.
  std::shared_ptr<const Table> table_;
  /// By argument, the last sizes that it was specialised on.
  std::vector<std::set<int64_t>> last_sizes_;
};

}  // namespace tegula
