#include "cuda/cublas.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <optional>

#include "cuda/gpu.h"
#include "cuda/libraries.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/library.h"

namespace tegula::cuda {
namespace {

using codegen::LibraryMatmul;
using codegen::Matrices;

// From cublasLt.h, cublas_api.h and library_types.h.
constexpr int kTransposeA = 3, kTransposeB = 4;
constexpr int kBatchCount = 5, kBatchStride = 6;
constexpr int kMostWorkspace = 1, kReductionSchemes = 3, kAlignmentOfA = 5;
constexpr uint32_t kReduceInComputeType = 2;
constexpr int kComputeF32 = 68, kComputeF64 = 70, kComputeI32 = 72, kComputeTf32 = 77;

struct Heuristic {
  std::array<uint64_t, 8> algorithm;
  size_t workspace_bytes;
  int status;
  float waves;
  std::array<int, 4> reserved;
};

/// Below this many multiply-adds, the library's descriptors and heuristics take longer on the host
/// than a generated kernel takes on the GPU.
constexpr double kFewestMultiplies = 0x1p22;
/// The library's int32 sums may saturate where Tegula's wrap. Shorter ones cannot overflow.
constexpr int64_t kShortestOverflowingDepth = 1 << 17;
constexpr uint64_t kAlignmentBytes = 256;

using SetAttribute = int(void* object, int attribute, const void* value, size_t bytes);
using Destroy = int(void* object);

/// The library, opened for one GPU. The handle is null if that failed.
struct Cublas {
  void* handle = nullptr;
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

Cublas open(const Gpu& on) {
  const std::string chosen = environment_variable("TEGULA_CUBLASLT");
  const RelaxedScope scope(on);
  for (const LibraryFile& file : chosen.empty()
                                     ? library_files("libcublasLt", on.api.version / 1000)
                                     : std::vector<LibraryFile>{{chosen}}) {
    void* const library = file.open();
    const auto find = [&](const char* name, auto& function) {
      return find_symbol(library, name, function);
    };
    Cublas api{};
    int (*create)(void** handle) = nullptr;
    if (library != nullptr && find("cublasLtCreate", create) &&
        find("cublasLtMatmulDescCreate", api.create_operation) &&
        find("cublasLtMatrixLayoutCreate", api.create_layout) &&
        find("cublasLtMatmulPreferenceCreate", api.create_preference) &&
        find("cublasLtMatmulDescSetAttribute", api.set_operation) &&
        find("cublasLtMatrixLayoutSetAttribute", api.set_layout) &&
        find("cublasLtMatmulPreferenceSetAttribute", api.set_preference) &&
        find("cublasLtMatmulDescDestroy", api.destroy_operation) &&
        find("cublasLtMatrixLayoutDestroy", api.destroy_layout) &&
        find("cublasLtMatmulPreferenceDestroy", api.destroy_preference) &&
        find("cublasLtMatmulAlgoGetHeuristic", api.choose) && find("cublasLtMatmul", api.matmul) &&
        create(&api.handle) == 0)
      return api;
  }
  return {};
}

/// Threads that race here each make a handle, which only wastes a little memory.
const Cublas& cublas(Device device) {
  static std::array<std::atomic<const Cublas*>, kMostGpus> opened;
  const Gpu& on = gpu(device);
  std::atomic<const Cublas*>& slot = opened[device.cuda_index];
  if (slot == nullptr) slot = new Cublas(open(on));
  return *slot;
}

int type_code(DType dtype) {
  switch (dtype) {
    case float32: return 0;
    case float64: return 1;
    case float16: return 2;
    case int8: return 3;
    case int32: return 10;
    case bfloat16: return 14;
    default: bug("cuBLASLt has no such dtype");
  }
}

/// The library's matrices are column-major, so it computes result^T = b^T a^T. This is one of those
/// transposes as it lies in memory, and whether the library must transpose that to get it.
struct Stored {
  int64_t rows, columns, pitch;
  bool needs_transpose;
};

std::optional<Stored> transpose_of(const Matrices& matrices, int64_t rows, int64_t columns) {
  // The stride of a dim of one element means nothing.
  const int64_t down = rows == 1 ? columns : matrices.row_stride;
  const int64_t along = columns == 1 ? 1 : matrices.column_stride;
  if (matrices.batch_stride < 0 || std::max({down, along, rows, columns}) > INT32_MAX) return {};
  if (along == 1 && down >= columns) return Stored{columns, rows, down, false};
  if (down == 1 && along >= rows) return Stored{rows, columns, along, true};
  return {};
}

/// In the library's order: its left operand, its right one and its result.
std::optional<std::array<Stored, 3>> stored_forms(const LibraryMatmul& m) {
  const auto left = transpose_of(m.b, m.depth, m.columns);
  const auto right = transpose_of(m.a, m.rows, m.depth);
  const auto result = transpose_of(m.result, m.rows, m.columns);
  if (!left || !right || !result || result->needs_transpose) return {};
  return std::array{*left, *right, *result};
}

void check(int status) {
  if (status == 0) return;
  fail(ErrorKind::Device, "[matmul] cuBLASLt failed with status ", status,
       ". Set TEGULA_CUBLASLT=none to use Tegula's own kernels.");
}

/// One of the library's descriptors.
class Descriptor {
 public:
  template <typename Create, typename... Arguments>
  Descriptor(Create* create, SetAttribute* set, Destroy* destroy, Arguments... arguments)
      : set_(set), object_(nullptr, destroy) {
    void* made = nullptr;
    check(create(&made, arguments...));
    object_.reset(made);
  }

  template <typename T>
  void set(int attribute, T value) const {
    check(set_(get(), attribute, &value, sizeof value));
  }
  void* get() const { return object_.get(); }

 private:
  SetAttribute* set_;
  std::unique_ptr<void, Destroy*> object_;
};

/// What NVIDIA recommends.
size_t recommended_workspace_bytes(const Gpu& on) { return (on.architecture >= 90 ? 32 : 4) << 20; }

class CublasLibrary final : public codegen::MatmulLibrary {
 public:
  std::string_view name() const override { return "cuBLASLt"; }

  bool suits(const LibraryMatmul& m) const override {
    double multiplies = 1;
    for (const int64_t size : {m.batches, m.rows, m.columns, m.depth})
      multiplies *= static_cast<double>(std::max<int64_t>(size, 0));
    return multiplies >= kFewestMultiplies && m.batches <= INT32_MAX && stored_forms(m) &&
           (m.operand_dtype != int8 || m.depth < kShortestOverflowingDepth);
  }

  std::optional<size_t> workspace_bytes(Device device) const override {
    if (!has_library(device)) return std::nullopt;
    return recommended_workspace_bytes(gpu(device)) + kAlignmentBytes;
  }

  bool multiply(const LibraryMatmul& m, const Stream& stream, void* workspace) const override;
};

bool CublasLibrary::multiply(const LibraryMatmul& m, const Stream& stream, void* workspace) const {
  const Gpu& on = gpu(stream.device);
  const Cublas& api = cublas(stream.device);
  const std::array<Stored, 3> forms = *stored_forms(m);
  // The library loads its kernels when it first needs them.
  const RelaxedScope scope(on);

  const DType sum = m.operand_dtype == int8      ? int32
                    : m.operand_dtype == float64 ? float64
                                                 : float32;
  const int in_floats = m.allows_tf32 && m.operand_dtype == float32 ? kComputeTf32 : kComputeF32;
  const Descriptor operation(api.create_operation, api.set_operation, api.destroy_operation,
                             sum == int32     ? kComputeI32
                             : sum == float64 ? kComputeF64
                                              : in_floats,
                             type_code(sum));
  operation.set<int32_t>(kTransposeA, forms[0].needs_transpose);
  operation.set<int32_t>(kTransposeB, forms[1].needs_transpose);

  const Descriptor preference(api.create_preference, api.set_preference, api.destroy_preference);
  preference.set<uint64_t>(kMostWorkspace, recommended_workspace_bytes(on));
  // The other ways to split the depth round partial sums to the result's dtype.
  preference.set(kReductionSchemes, kReduceInComputeType);

  // The library adds a third matrix to the product; the result stands in for it, and is not read.
  std::vector<Descriptor> layouts;
  for (const Matrices* matrices : {&m.b, &m.a, &m.result, &m.result}) {
    const int position = static_cast<int>(layouts.size());
    const Stored& form = forms[std::min(position, 2)];
    const DType dtype = position < 2 ? m.operand_dtype : m.result_dtype;
    const Descriptor& layout =
        layouts.emplace_back(api.create_layout, api.set_layout, api.destroy_layout,
                             type_code(dtype), form.rows, form.columns, form.pitch);
    const int64_t batch_stride = m.batches > 1 ? matrices->batch_stride : 0;
    layout.set<int32_t>(kBatchCount, m.batches);
    layout.set<int64_t>(kBatchStride, batch_stride);
    const uint64_t steps = reinterpret_cast<uint64_t>(matrices->data) |
                           (batch_stride | form.pitch) * itemsize(dtype) | kAlignmentBytes;
    preference.set<uint32_t>(kAlignmentOfA + position, 1 << std::countr_zero(steps));
  }

  Heuristic best{};
  int count = 0;
  const int status =
      api.choose(api.handle, operation.get(), layouts[0].get(), layouts[1].get(), layouts[2].get(),
                 layouts[3].get(), preference.get(), 1, &best, &count);
  if (status != 0 || count == 0 || best.status != 0) return false;

  // Zero has the same bits in each of the three types.
  const double one_f64 = 1, zero = 0;
  const float one_f32 = 1;
  const int32_t one_i32 = 1;
  const void* one = &one_f32;
  if (sum == float64) one = &one_f64;
  if (sum == int32) one = &one_i32;
  const uint64_t aligned =
      (reinterpret_cast<uint64_t>(workspace) + kAlignmentBytes - 1) & -kAlignmentBytes;
  check(api.matmul(api.handle, operation.get(), one, m.b.data, layouts[0].get(), m.a.data,
                   layouts[1].get(), &zero, m.result.data, layouts[2].get(), m.result.data,
                   layouts[3].get(), best.algorithm.data(), reinterpret_cast<void*>(aligned),
                   recommended_workspace_bytes(on), stream.handle));
  return true;
}

constexpr CublasLibrary kLibrary;

}  // namespace

bool has_library(Device device) { return cublas(device).handle != nullptr; }

bool library_has(DType a, DType b, DType result) {
  if (a != b) return false;
  if (a == float16 || a == bfloat16) return result == a || result == float32;
  return a == int8 ? result == int32 : (a == float32 || a == float64) && result == a;
}

const codegen::MatmulLibrary& matmul_library() { return kLibrary; }

}  // namespace tegula::cuda
