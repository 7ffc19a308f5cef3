// What a kind of device must provide for running, as Backend is for compiling.
#pragma once

#include <functional>

#include "codegen/backend.h"
#include "ir/signature.h"

namespace tegula::codegen {

/// Strides are in elements.
struct Matrices {
  void* data;
  int64_t batch_stride, row_stride, column_stride;
};

/// An ir::LibraryCall, evaluated for one call.
struct LibraryMatmul {
  DType a_dtype, b_dtype, result_dtype;
  bool allows_tf32;
  int64_t batches, rows, columns, depth;
  Matrices a, b, result;
  /// Null where there is none.
  const void* bias = nullptr;
  std::array<const void*, 2> scales = {};
};

/// A vendor's library, which a machine may lack.
class MatmulLibrary {
 public:
  virtual std::string_view name() const = 0;
  /// Whether it should be tried. This needs no device, and does not look at the addresses.
  virtual bool suits(const LibraryMatmul& matmul) const = 0;
  /// What a call must be given. Nothing if this machine lacks the library.
  virtual std::optional<size_t> workspace_bytes(Device device) const = 0;
  /// False, with nothing done, if it turns out to refuse the matmul.
  virtual bool multiply(const LibraryMatmul& matmul, const Stream& stream,
                        void* workspace) const = 0;

 protected:
  ~MatmulLibrary() = default;
};

/// Launches that are queued together, as often as wanted. Kernels add themselves; see Launch.
class Graph {
 public:
  virtual ~Graph() = default;
  /// After the last kernel, and before any launch.
  virtual void finish() = 0;
  virtual void launch(const Stream& stream) = 0;
};

struct Timing {
  TimeSpan whole = {};
  /// On the CPU, of each thread that took part.
  std::vector<TimeSpan> threads = {};
};

/// Engines hold no state and are never destroyed, so calls still work while the process ends.
/// Their kernels launch themselves; see Kernel.
class Engine {
 public:
  /// Whether the host can read the device's memory in place.
  virtual bool shares_host_memory() const = 0;

  /// Raises the fault of earlier work, and refuses arrays that the device cannot access.
  virtual void begin_call(const Stream& stream, std::span<const ir::ArrayView> arrays) const = 0;

  /// Memory for work that is put on the stream from now until `release`. Never null, and aligned to
  /// at least 64 bytes.
  virtual void* allocate(const Stream& stream, size_t bytes) const = 0;
  virtual void release(const Stream& stream, void* block) const noexcept = 0;

  /// Either side may be on the host. It comes after the stream's work, and then does as `wait`.
  virtual void copy(const Stream& stream, void* to, const void* from, size_t bytes) const = 0;
  /// Returns when the stream's work is done, and raises any fault of it.
  virtual void wait(const Stream& stream) const = 0;

  /// `launch` gets what Launch calls `thread_spans`. Nothing if the work cannot be waited for.
  virtual std::optional<Timing> time(const Stream& stream, int most_threads,
                                     const std::function<void(TimeSpan*)>& launch) const = 0;

  /// Whether the stream can take a Graph now.
  virtual bool can_replay(const Stream& /*stream*/) const { return false; }
  /// For such a device.
  virtual std::unique_ptr<Graph> new_graph(Device /*device*/) const { return nullptr; }

  /// Null if there is none for such devices.
  virtual const MatmulLibrary* library() const = 0;

 protected:
  ~Engine() = default;
};

}  // namespace tegula::codegen
