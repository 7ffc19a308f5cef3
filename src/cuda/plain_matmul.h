// Recognises the kernels that are nothing but a matmul of strided matrices, which a library could
// stand in for.
#pragma once

#include "codegen/backend.h"
#include "cuda/cublas.h"
#include "cuda/schedule.h"

namespace tegula::cuda {

/// If the kernel is one, sets `code.plain_matmul` and adds the parameters that describe it.
void note_plain_matmul(const ir::Program& program, const ir::Node& parallel,
                       const Schedule& schedule, codegen::KernelCode& code);

/// What such a kernel would compute in this launch.
LibraryMatmul library_matmul(const codegen::PlainMatmul& matmul, const codegen::Launch& launch);

}  // namespace tegula::cuda
