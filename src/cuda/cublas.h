// Large matmuls through cuBLASLt, which is found and loaded on first need, and is optional.
#pragma once

#include "codegen/engine.h"

namespace tegula::cuda {

bool has_library(Device device);

bool is_worth_the_library(double multiplies, int64_t depth);

/// Whether cuBLASLt multiplies these dtypes as Tegula defines it.
bool library_has(DType a, DType b, DType result);

const codegen::MatmulLibrary& matmul_library();

}  // namespace tegula::cuda
