// The part of cuBLASLt that Tegula uses, declared here so that building needs no CUDA. A test holds
// it against NVIDIA's headers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tegula::cuda::cublas_lt {

// Statuses.
inline constexpr int kInvalidValue = 7, kNotSupported = 15;
// Types of data, and of computing.
inline constexpr int kFloat32 = 0, kFloat64 = 1, kFloat16 = 2, kInt8 = 3, kInt32 = 10,
                     kBFloat16 = 14, kFloat8E4M3 = 28, kFloat8E5M2 = 29;
inline constexpr int kComputeF32 = 68, kComputeF64 = 70, kComputeI32 = 72, kComputeTf32 = 77;
// Attributes of an operation, of a layout and of a preference.
inline constexpr int kTransposeA = 3, kTransposeB = 4, kEpilogue = 7, kBiasPointer = 8,
                     kScaleOfA = 17, kScaleOfB = 18;
inline constexpr int kBatchCount = 5, kBatchStride = 6;
inline constexpr int kMostWorkspace = 1, kReductionSchemes = 3, kAlignmentOfA = 5;
// Values of those.
inline constexpr uint32_t kAddBias = 4, kReduceInComputeType = 2;

struct Heuristic {
  std::array<uint64_t, 8> algorithm;
  size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

using SetAttribute = int(void* object, int attribute, const void* value, size_t bytes);
using Destroy = int(void* object);

/// The library, opened for one GPU. The handle is null if that failed.
struct Cublas {
  void* handle = nullptr;
  int (*create)(void** handle);
  int (*create_operation)(void** operation, int compute_type, int scale_type);
  int (*create_layout)(void** layout, int type, uint64_t rows, uint64_t columns, int64_t pitch);
  int (*create_preference)(void** preference);
  SetAttribute *set_operation, *set_layout, *set_preference;
  Destroy *destroy_operation, *destroy_layout, *destroy_preference;
  int (*choose)(void* handle, void* operation, void* a, void* b, void* c, void* d, void* preference,
                int wanted, Heuristic* results, int* count);
  int (*matmul)(void* handle, void* operation, const void* alpha, const void* a, void* a_layout,
                const void* b, void* b_layout, const void* beta, const void* c, void* c_layout,
                void* d, void* d_layout, const void* algorithm, void* workspace,
                size_t workspace_bytes, void* stream);
};

/// Each symbol, with the member that holds it.
#define TEGULA_CUBLAS_FUNCTIONS(X)                        \
  X(cublasLtCreate, create)                               \
  X(cublasLtMatmulDescCreate, create_operation)           \
  X(cublasLtMatrixLayoutCreate, create_layout)            \
  X(cublasLtMatmulPreferenceCreate, create_preference)    \
  X(cublasLtMatmulDescSetAttribute, set_operation)        \
  X(cublasLtMatrixLayoutSetAttribute, set_layout)         \
  X(cublasLtMatmulPreferenceSetAttribute, set_preference) \
  X(cublasLtMatmulDescDestroy, destroy_operation)         \
  X(cublasLtMatrixLayoutDestroy, destroy_layout)          \
  X(cublasLtMatmulPreferenceDestroy, destroy_preference)  \
  X(cublasLtMatmulAlgoGetHeuristic, choose)               \
  X(cublasLtMatmul, matmul)

}  // namespace tegula::cuda::cublas_lt
