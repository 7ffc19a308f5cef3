// What `tegula._core` must know to run a jit function on the device's tensors. Only plain data
// crosses.
#pragma once

namespace tegula::device {

struct TensorApi {
  bool (*uses_gpu)();
  /// Whether any tensor's storage is blocked.
  bool (*has_blocked_storage)();
  /// Readies a device's current stream for work that the caller does itself: on host memory it
  /// waits for what is queued, and on a GPU it gives the cudaStream_t. Null, or an error's message.
  const char* (*join_stream)(int index, void** cuda_stream);
  /// While PyTorch's profiler is on, that work is an operator with device time between these two.
  /// The first gives null while it is off, and the second is then not called.
  void* (*begin_work)(int index);
  void (*end_work)(void* work);
};

}  // namespace tegula::device
