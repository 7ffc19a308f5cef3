#pragma once

#include <span>

#include "codegen/engine.h"

namespace tegula {

/// What decides how a call runs, besides its sizes.
struct CallSettings {
  const codegen::Engine& engine;
  Stream stream;
  /// See codegen::Launch for these two.
  int most_threads;
  bool repeatable = false;

  /// Null if none may stand in for a kernel.
  const codegen::MatmulLibrary* library() const { return repeatable ? nullptr : engine.library(); }
};

/// The caller's side of a call. It owns the outputs, so each framework gets its own kind of array.
/// All the memory that it gives is on the stream's device.
class Host {
 public:
  explicit Host(Stream stream = {}) : stream_(stream) {}
  virtual ~Host() = default;

  const Stream& stream() const { return stream_; }
  CallSettings settings() const;

  /// Memory for output `position`, dense in `order`, which is an ir::DimOrder.
  virtual void* allocate_output(int position, DType dtype, std::span<const int64_t> shape,
                                std::span<const int> order) = 0;
  /// Never null. On a GPU it is aligned to 256 bytes, and is released while kernels that use it are
  /// still queued, so it may only be reused in the stream's order.
  virtual void* allocate_workspace(size_t bytes);
  virtual void release_workspace(void* block) noexcept;
  /// Called before any work or wait that may take long. Python releases its lock here.
  virtual void before_launch() {}
  /// See codegen::Launch for these two.
  virtual int most_threads() const;
  virtual bool wants_repeatable() const { return false; }
  /// Calls that repeat may be recorded, which allocates; see replays.h.
  virtual bool wants_replays() const { return true; }
  /// Prints and dumps are to do nothing.
  virtual bool is_quiet() const { return false; }

 private:
  Stream stream_;
};

}  // namespace tegula
