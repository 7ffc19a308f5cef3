// Large plain matmuls through cuBLASLt, which is found and loaded on first need, and is optional.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/gpu.h"
#include "support/stream.h"

namespace tegula::cuda {

/// Strides are in elements.
struct Matrices {
  void* data;
  int64_t batch_stride, row_stride, column_stride;
};

/// result = a times b for each batch, summed in the accumulator's dtype and rounded once.
struct LibraryMatmul {
  DType operand_dtype, result_dtype;
  bool allows_tf32;
  int64_t batches, rows, columns, depth;
  Matrices a, b, result;
};

bool has_library(Device device);

/// Whether cuBLASLt multiplies these dtypes as Tegula defines it.
bool library_has(DType a, DType b, DType result);

/// The workspace to offer. Zero if there is no library, or if the sizes or strides do not suit it.
size_t library_workspace_bytes(const LibraryMatmul& matmul, Device device);

/// Queues the matmul, given that workspace. False, with nothing queued, if the library has no
/// kernel for it.
bool multiply_in_library(const LibraryMatmul& matmul, const Stream& stream, void* workspace);

}  // namespace tegula::cuda
