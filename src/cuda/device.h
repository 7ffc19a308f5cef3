// What a call does on a GPU besides launching kernels. Each function leaves the thread's current
// context as it was, and only `copy`, `synchronize` and `seconds_for` wait.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "ir/signature.h"
#include "support/stream.h"

namespace tegula::cuda {

/// Whether work on the stream goes into a graph. The GPU's context must be current.
bool is_capturing(const Stream& stream);

/// Raises the fault of an earlier kernel, and refuses arrays that would fault the whole context.
void begin_call(const Stream& stream, std::span<const ir::ArrayView> arrays);

/// Memory for work that is queued on the stream from now until `release`. Never null.
void* allocate(const Stream& stream, size_t bytes);
void release(const Stream& stream, void* block) noexcept;

/// Copies between any two of host and GPU memory, waits for the stream, and raises any fault.
/// Throws if the stream is being captured.
void copy(const Stream& stream, void* to, const void* from, size_t bytes);

/// Waits for each GPU that this process has used, and raises any fault.
void synchronize();

/// How long the GPU takes for the work that `queue` puts on the stream. It waits for that, unless
/// the stream is being captured, which gives nothing.
std::optional<double> seconds_for(const Stream& stream, const std::function<void()>& queue);

/// The point that a stream's queue had reached when this was made.
class Event {
 public:
  explicit Event(const Stream& stream);
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  bool has_passed() const;
  /// Makes later work on another stream of the same GPU wait for it.
  void precede(void* stream) const;

 private:
  Device device_;
  void* handle_ = nullptr;
};

}  // namespace tegula::cuda
