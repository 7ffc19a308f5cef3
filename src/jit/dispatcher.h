// Finds, or traces, the program that is right for a call. Both front ends sit on this.
#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "runtime/executable.h"
#include "support/small_buffer.h"
#include "tegula/tensor.h"

namespace tegula {

using Symbols = SmallBuffer<int64_t, 128>;

/// One traced program, compiled when it is first needed.
class Variant {
 public:
  Variant(ir::Traced traced, std::shared_ptr<const void> result_layout, std::string why_needed)
      : traced_(std::move(traced)),
        result_layout_(std::move(result_layout)),
        why_needed_(std::move(why_needed)),
        for_gpu_(traced_.signature.device->is_cuda()) {}
  /// From an export. Its program has symbols but no body, so it can only be run.
  Variant(ir::Traced traced, Executable executable, codegen::MachineCode machine_code);

  const ir::Traced& traced() const { return traced_; }
  /// How the front end packs the results; whatever its tracer gave.
  const void* result_layout() const { return result_layout_.get(); }

  /// Whether the program is right for the call. If so, `symbols` is ready for running it.
  bool bind(const ir::Arguments& arguments, Symbols& symbols) const;

  /// The same program for a target that the user named: "cpu", or as "cuda:sm_90".
  std::shared_ptr<const Variant> retargeted(std::string_view target) const;
  /// For a plan's call. Throws unless the arrays are on the kind of device that it was built for.
  void require_device(Device device) const;

  bool is_compiled() const { return ready_.load(std::memory_order_acquire) != nullptr; }
  /// Safe from many threads.
  const Executable& executable() const;
  codegen::MachineCode machine_code() const;

  /// Null for an export.
  const codegen::Backend* backend() const { return compiled().backend.get(); }
  std::string explain() const;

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
  };

  const Compiled& compiled() const;

  ir::Traced traced_;
  std::shared_ptr<const void> result_layout_;
  /// How the call differed from the one that the function was last traced for, if there was one.
  std::string why_needed_;
  /// Set if the user named the target. Otherwise it is the signature's device.
  std::shared_ptr<const codegen::Backend> backend_;
  bool for_gpu_;
  mutable std::unique_ptr<const Compiled> compiled_;
  mutable std::atomic<const Compiled*> ready_ = nullptr;
};

/// The variants of one function for one set of static arguments.
class Dispatcher {
 public:
  struct Returned {
    std::vector<Operand> values;
    std::shared_ptr<const void> layout = {};
    /// Blamed for what is wrong with the values.
    ir::Origin origin = {"jit", "", 0};
  };
  /// Runs the user's function on stand-ins for the arrays and the run-time scalars.
  using Tracer = std::function<Returned(const std::vector<Tensor>&, const std::vector<Scalar>&)>;

  /// `dynamic` makes all sizes run-time values, or none. By default only last sizes are constants.
  explicit Dispatcher(std::optional<bool> dynamic) : dynamic_(dynamic) {}

  /// Null if no variant fits. Takes no lock.
  const Variant* find(const ir::Arguments& arguments, Symbols& symbols) const;
  /// Null if there is none yet.
  const Variant* newest() const;
  /// Traces a new variant, which lives as long as the dispatcher.
  const Variant& trace(const ir::Arguments& arguments, std::span<const ir::ScalarKind> scalar_kinds,
                       const Tracer& tracer, Symbols& symbols, const std::string& why_needed = "");

 private:
  struct Entry {
    Variant variant;
    std::atomic<const Entry*> next = nullptr;
  };

  unsigned constant_dims(size_t position, const ir::ArrayView& array);

  std::optional<bool> dynamic_;
  /// Oldest first, so a size that has a kernel of its own keeps it.
  std::atomic<const Entry*> first_ = nullptr;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Entry>> entries_;
  /// By argument, the last sizes that it was specialised on.
  std::vector<std::set<int64_t>> last_sizes_;
};

}  // namespace tegula
