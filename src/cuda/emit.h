// From kernels that went through layout to their source. See cuda/compiler.h for its form, and
// cuda/backend.cpp for what a launch passes to it.
#pragma once

#include "codegen/backend.h"

namespace tegula::cuda {

/// The words of a launch before the buffers, and the most that one can have.
inline constexpr size_t kFixedWords = 5, kMostWords = 512;

/// Prints a Parallel or a Batch.
codegen::KernelCode emit(const ir::Program& program, const ir::Node& kernel, int architecture);

/// What a kernel adds to the launch of a Batch.
size_t words_in_batch(const codegen::KernelCode& code);

}  // namespace tegula::cuda
