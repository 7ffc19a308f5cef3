// How the shim runs compiled plans. `_core` fills in the table, so neither side links the other,
// and a call needs no Python. Only plain data crosses.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tegula::device::api {

inline constexpr int kMostDims = 8;
inline constexpr int kDTypeCount = 20;

struct Array {
  void* data;
  /// The number of a `tegula::DType`. A 4-bit one stands for bytes that each hold two.
  int dtype;
  int rank;
  int64_t shape[kMostDims];    // NOLINT(modernize-avoid-c-arrays)
  int64_t strides[kMostDims];  // NOLINT(modernize-avoid-c-arrays)
};

struct Call {
  const void* plan;
  const Array* arrays;
  size_t array_count;
  /// Integers, and the bits of doubles.
  const int64_t* scalars;
  size_t scalar_count;
  /// Room for `symbol_count(plan)`, which `bind` fills.
  int64_t* symbols;
  /// CUDA's number for the GPU, or -1 for host memory.
  int gpu;
  void* cuda_stream;
};

/// The caller's side of a run. None of these throws: one that gives false has kept its error, and
/// the run then ends.
class Caller {
 public:
  virtual bool allocate_output(int position, int dtype, const int64_t* shape,
                               const int64_t* strides, int rank, void** data) noexcept = 0;
  virtual bool allocate_workspace(size_t bytes, void** data) noexcept = 0;
  virtual void release_workspace(void* data) noexcept = 0;
  virtual void report(bool is_index_error, const char* message) noexcept = 0;

 protected:
  ~Caller() = default;
};

struct Plans {
  size_t (*symbol_count)(const void* plan) noexcept;
  /// Whether the plan is right for the call.
  bool (*bind)(const Call& call) noexcept;
  /// Allocates the outputs ahead of `run`. Gives false, and allocates none, if the plan reads sizes
  /// from data.
  bool (*allocate_outputs)(const Call& call, Caller& caller) noexcept;
  void (*run)(const Call& call, Caller& caller) noexcept;
  /// True only if no byte is in both.
  bool (*are_disjoint)(const Array& a, const Array& b) noexcept;
};

}  // namespace tegula::device::api
