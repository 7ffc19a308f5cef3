// How the device's runtime reaches CUDA through `tegula._core`, which loads the driver, owns the
// contexts and knows the kernels' faults. Another compiler may have built that, so nothing but
// plain data crosses.
#pragma once

namespace tegula::device {

struct GpuFailure {
  /// Null for success. Valid until this thread's next failure.
  const char* message;
  bool is_bad_index;
};

struct GpuApi {
  /// Loads the driver. Fails unless the first GPU is one that Tegula can use.
  GpuFailure (*count)(int* count);
  /// A function of the driver, or null.
  void* (*find)(const char* name);
  /// Runs `body`, which gives a CUresult, in a GPU's context. `action` follows "could not".
  GpuFailure (*call)(int gpu, const char* action, int (*body)(const void*), const void* closure);
  /// Takes the error of a check that failed in a kernel.
  GpuFailure (*take_fault)(int gpu);
};

}  // namespace tegula::device
