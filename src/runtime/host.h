#pragma once

#include <span>

#include "support/stream.h"

namespace tegula {

/// The caller's side of a call. It owns the outputs, so each framework gets its own kind of array.
/// All the memory that it gives is on the stream's device.
class Host {
 public:
  explicit Host(Stream stream = {}) : stream_(stream) {}
  virtual ~Host() = default;

  const Stream& stream() const { return stream_; }

  /// Contiguous memory for output `position`.
  virtual void* allocate_output(int position, DType dtype, std::span<const int64_t> shape) = 0;
  /// Never null. On a GPU it is aligned to 256 bytes, and is released while kernels that use it are
  /// still queued, so it may only be reused in the stream's order.
  virtual void* allocate_workspace(size_t bytes);
  virtual void release_workspace(void* block) noexcept;
  /// Called before each kernel, and before waiting for a GPU. Python releases its lock here.
  virtual void before_launch() {}
  /// See codegen::Launch for these two.
  virtual int most_threads() const;
  virtual bool wants_repeatable() const { return false; }
  /// Prints and dumps are to do nothing.
  virtual bool is_quiet() const { return false; }

 private:
  Stream stream_;
};

}  // namespace tegula
