#include "cuda/cublas.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <memory>
#include <optional>

#include "cuda/cublas_api.h"
#include "cuda/gpu.h"
#include "cuda/libraries.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/library.h"

namespace tegula::cuda {
namespace {

using codegen::LibraryMatmul;
using codegen::Matrices;
using namespace cublas_lt;

/// Below this many multiply-adds, the library's descriptors and heuristics take longer on the host
/// than a generated kernel takes on the GPU.
constexpr double kFewestMultiplies = 0x1p22;
/// But one block takes that long over such a depth, however few its results are.
constexpr int64_t kLongDepth = 1024;
/// Of the rows of matrices of bytes, and of a bias or a scale.
constexpr int64_t kVectorBytes = 16;
/// The library's int32 sums may saturate where Tegula's wrap. Shorter ones cannot overflow.
constexpr int64_t kShortestOverflowingDepth = 1 << 17;
constexpr uint64_t kAlignmentBytes = 256;

Cublas open(const Gpu& on) {
  const std::string chosen = environment_variable("TEGULA_CUBLASLT");
  const RelaxedScope scope(on);
  for (const LibraryFile& file : chosen.empty()
                                     ? library_files("libcublasLt", on.api.version / 1000)
                                     : std::vector<LibraryFile>{{chosen}}) {
    void* const library = file.open();
    Cublas api{};
    bool is_whole = library != nullptr;
#define TEGULA_FIND(name, member) is_whole = is_whole && find_symbol(library, #name, api.member);
    TEGULA_CUBLAS_FUNCTIONS(TEGULA_FIND)
#undef TEGULA_FIND
    if (is_whole && api.create(&api.handle) == 0) return api;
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
    case float32: return kFloat32;
    case float64: return kFloat64;
    case float16: return kFloat16;
    case int8: return kInt8;
    case int32: return kInt32;
    case bfloat16: return kBFloat16;
    case float8_e4m3fn: return kFloat8E4M3;
    case float8_e5m2: return kFloat8E5M2;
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
    check(set_(get(), attribute, static_cast<const void*>(&value), sizeof value));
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
    const std::optional<std::array<Stored, 3>> forms = stored_forms(m);
    if (multiplies == 0 || !is_worth_the_library(multiplies, m.depth) || m.batches > INT32_MAX ||
        !forms)
      return false;
    if (itemsize(m.a_dtype) > 1) return true;
    // Bytes must lie along the depth, in whole words.
    const auto [left, right, result] = *forms;
    const int64_t multiple = m.a_dtype == int8 ? itemsize(int32) : kVectorBytes;
    return left.needs_transpose && !right.needs_transpose &&
           (left.pitch | right.pitch | m.depth | m.columns) % multiple == 0 &&
           (m.a_dtype != int8 || m.depth < kShortestOverflowingDepth);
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

  const DType sum = m.a_dtype == int8 ? int32 : m.a_dtype == float64 ? float64 : float32;
  const int in_floats = m.allows_tf32 && m.a_dtype == float32 ? kComputeTf32 : kComputeF32;
  const Descriptor operation(api.create_operation, api.set_operation, api.destroy_operation,
                             sum == int32     ? kComputeI32
                             : sum == float64 ? kComputeF64
                                              : in_floats,
                             type_code(sum));
  operation.set<int32_t>(kTransposeA, forms[0].needs_transpose);
  operation.set<int32_t>(kTransposeB, forms[1].needs_transpose);
  for (const auto& [attribute, vector] :
       {std::pair(kBiasPointer, m.bias), std::pair(kScaleOfA, m.scales[1]),
        std::pair(kScaleOfB, m.scales[0])}) {
    if (reinterpret_cast<uintptr_t>(vector) % kVectorBytes != 0) return false;
    if (vector != nullptr) operation.set(attribute, vector);
  }
  if (m.bias != nullptr) operation.set(kEpilogue, kAddBias);

  const Descriptor preference(api.create_preference, api.set_preference, api.destroy_preference);
  preference.set<uint64_t>(kMostWorkspace, recommended_workspace_bytes(on));
  // The other ways to split the depth round partial sums to the result's dtype.
  preference.set(kReductionSchemes, kReduceInComputeType);

  // The library adds a third matrix to the product; the result stands in for it, and is not read.
  std::vector<Descriptor> layouts;
  for (const Matrices* matrices : {&m.b, &m.a, &m.result, &m.result}) {
    const int position = static_cast<int>(layouts.size());
    const Stored& form = forms[std::min(position, 2)];
    const DType dtype = position == 0 ? m.b_dtype : position == 1 ? m.a_dtype : m.result_dtype;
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
  const int outcome =
      api.matmul(api.handle, operation.get(), one, m.b.data, layouts[0].get(), m.a.data,
                 layouts[1].get(), &zero, m.result.data, layouts[2].get(), m.result.data,
                 layouts[3].get(), best.algorithm.data(), reinterpret_cast<void*>(aligned),
                 recommended_workspace_bytes(on), stream.handle);
  // The heuristic does not look at all that a launch needs, such as the size of its grid.
  if (outcome == kNotSupported || outcome == kInvalidValue) return false;
  check(outcome);
  return true;
}

constexpr CublasLibrary kLibrary;

}  // namespace

bool has_library(Device device) { return cublas(device).handle != nullptr; }

bool is_worth_the_library(double multiplies, int64_t depth) {
  return multiplies >= kFewestMultiplies || depth >= kLongDepth;
}

bool library_has(DType a, DType b, DType result) {
  const bool is_fp8 = (a == float8_e4m3fn && (b == a || b == float8_e5m2)) ||
                      (a == float8_e5m2 && b == float8_e4m3fn);
  if (is_fp8) return result == float16 || result == bfloat16 || result == float32;
  if (a != b) return false;
  if (a == float16 || a == bfloat16) return result == a || result == float32;
  return a == int8 ? result == int32 : (a == float32 || a == float64) && result == a;
}

const codegen::MatmulLibrary& matmul_library() { return kLibrary; }

}  // namespace tegula::cuda
