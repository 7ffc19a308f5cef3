// Recognises the kernels that are nothing but a matmul of strided matrices, which a library could
// stand in for.
#pragma once

#include "codegen/backend.h"
#include "cuda/schedule.h"

namespace tegula::cuda {

/// If the kernel is one, sets `code.plain_matmul`.
void note_plain_matmul(const ir::Program& program, const ir::Node& parallel,
                       const BlockSchedule& schedule, codegen::KernelCode& code);

}  // namespace tegula::cuda
