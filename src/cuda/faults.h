// Checks that fail on a GPU. The kernel stores a number in the fault word and carries on, so the
// context survives; the host turns the number into the error when it next looks.
#pragma once

#include "codegen/backend.h"
#include "cuda/gpu.h"

namespace tegula::cuda {

/// The base such that `base + k` in a fault word stands for `checks[k - 1]`. The numbers outlive
/// the program, since a captured graph may.
int32_t register_faults(const std::vector<codegen::Check>& checks);

bool has_fault(const Gpu& gpu);

/// Clears the fault word, and throws the error that it held, if any.
void raise_fault(const Gpu& gpu);

}  // namespace tegula::cuda
