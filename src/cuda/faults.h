// Checks that fail on a GPU. The kernel stores a number in the fault word and carries on, so the
// context survives; the host turns the number into the error when it next looks.
#pragma once

#include "codegen/backend.h"
#include "cuda/gpu.h"

namespace tegula::cuda {

/// The errors of one kernel's checks. Their numbers are its own for as long as this lives, which
/// must be until the GPU has run the kernel and any fault has been raised; see launches.h.
struct Faults {
  /// In a fault word, `base + k` stands for `errors[k - 1]`.
  int32_t base = 0;
  /// With whether the message shows values.
  std::vector<std::tuple<ErrorKind, std::string, bool>> errors;
};

/// Null if there are no checks. Equal ones share their numbers.
std::shared_ptr<const Faults> register_faults(const std::vector<codegen::Check>& checks);

bool has_fault(const Gpu& gpu);

/// Clears the fault word, and throws the error that it held, if any.
void raise_fault(const Gpu& gpu);

}  // namespace tegula::cuda
