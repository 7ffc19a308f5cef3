// A cuBLASLt for tests, on the mock driver's memory. It refuses what the real one refuses, and also
// any request that would allow less accuracy than Tegula promises.
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <map>

#include "simt.h"

extern "C" bool tegula_mock_library_call(const char* name, intptr_t stream, bool breaks_captures);

namespace {

namespace ptx = tegula::simt::ptx;

enum Status : int { kSuccess = 0, kNotInitialized = 1, kInvalidValue = 7, kNotSupported = 15 };
enum Type : int {
  kF32 = 0,
  kF64 = 1,
  kF16 = 2,
  kI8 = 3,
  kI32 = 10,
  kBF16 = 14,
  kE4M3 = 28,
  kE5M2 = 29
};
enum Compute : int { kComputeF32 = 68, kComputeF64 = 70, kComputeI32 = 72, kComputeTf32 = 77 };

/// The attributes of one descriptor, each with its size in bytes and its default.
class Attributes {
 public:
  struct Entry {
    size_t bytes;
    int64_t value;
  };

  explicit Attributes(std::map<int, Entry> entries) : entries_(std::move(entries)) {}

  Status set(int attribute, const void* value, size_t bytes) {
    if (!entries_.contains(attribute) || entries_[attribute].bytes != bytes) return kInvalidValue;
    entries_[attribute].value = 0;
    std::memcpy(&entries_[attribute].value, value, bytes);
    return kSuccess;
  }
  int64_t operator[](int attribute) const { return entries_.at(attribute).value; }

 private:
  std::map<int, Entry> entries_;
};

struct Operation {
  int compute, scale;
  /// Whether each operand is transposed; the epilogue and its bias; and the scale of each operand.
  Attributes attributes{
      {{3, {4, 0}}, {4, {4, 0}}, {7, {4, 1}}, {8, {8, 0}}, {17, {8, 0}}, {18, {8, 0}}}};

  const void* pointer(int attribute) const {
    return reinterpret_cast<const void*>(attributes[attribute]);
  }
};

struct Layout {
  int type;
  int64_t rows, columns, pitch;
  /// The count of batches, and their stride.
  Attributes attributes{{{5, {4, 1}}, {6, {8, 0}}}};

  int64_t offset(int64_t batch, int64_t row, int64_t column, bool transposed = false) const {
    return batch * attributes[6] + (transposed ? column + row * pitch : row + column * pitch);
  }
};

struct Preference {
  /// The workspace, the reduction schemes, and the alignments of the four matrices.
  Attributes attributes{
      {{1, {8, 0}}, {3, {4, 7}}, {5, {4, 256}}, {6, {4, 256}}, {7, {4, 256}}, {8, {4, 256}}}};
};

/// The mock's algorithms hold what they rely on.
struct Algorithm {
  std::array<int64_t, 4> alignments;
  size_t workspace_bytes;
};

double read(const void* data, int type, int64_t offset) {
  switch (type) {
    case kF32: return static_cast<const float*>(data)[offset];
    case kF64: return static_cast<const double*>(data)[offset];
    case kI8: return static_cast<const int8_t*>(data)[offset];
    case kI32: return static_cast<const int32_t*>(data)[offset];
    case kF16: return ptx::half_to_float(static_cast<const uint16_t*>(data)[offset]);
    case kE4M3:
      return ptx::half_to_float(ptx::e4m3_to_half(static_cast<const uint8_t*>(data)[offset]));
    case kE5M2: return ptx::half_to_float(static_cast<const uint8_t*>(data)[offset] << 8);
    default:
      return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[offset]} << 16);
  }
}

void write(void* data, int type, int64_t offset, double value) {
  const auto narrow = static_cast<float>(value);
  switch (type) {
    case kF32: static_cast<float*>(data)[offset] = narrow; break;
    case kF64: static_cast<double*>(data)[offset] = value; break;
    case kI32: static_cast<int32_t*>(data)[offset] = static_cast<int32_t>(value); break;
    case kF16: static_cast<uint16_t*>(data)[offset] = ptx::float_to_half(narrow); break;
    default: static_cast<uint16_t*>(data)[offset] = ptx::float_to_high_bfloat(narrow) >> 16;
  }
}

template <typename T>
Status destroy(T* object) {
  delete object;
  return kSuccess;
}

}  // namespace

extern "C" {

Status cublasLtCreate(intptr_t* handle) {
  *handle = 1;
  return tegula_mock_library_call(__func__, 0, true) ? kSuccess : kNotInitialized;
}

Status cublasLtMatmulDescCreate(Operation** made, int compute, int scale) {
  if (scale != (compute == kComputeI32 ? kI32 : compute == kComputeF64 ? kF64 : kF32))
    return kInvalidValue;
  *made = new Operation{compute, scale};
  return kSuccess;
}

Status cublasLtMatrixLayoutCreate(Layout** made, int type, int64_t rows, int64_t columns,
                                  int64_t pitch) {
  if (pitch < rows) return kInvalidValue;
  *made = new Layout{type, rows, columns, pitch};
  return kSuccess;
}

Status cublasLtMatmulPreferenceCreate(Preference** made) {
  *made = new Preference;
  return kSuccess;
}

#define TEGULA_DESCRIPTOR(Name, Object)                                                     \
  Status Name##Destroy(void* object) { return destroy(static_cast<Object*>(object)); }      \
  Status Name##SetAttribute(void* object, int attribute, const void* value, size_t bytes) { \
    return static_cast<Object*>(object)->attributes.set(attribute, value, bytes);           \
  }
// NOLINTBEGIN(bugprone-macro-parentheses)
TEGULA_DESCRIPTOR(cublasLtMatmulDesc, Operation)
TEGULA_DESCRIPTOR(cublasLtMatrixLayout, Layout)
TEGULA_DESCRIPTOR(cublasLtMatmulPreference, Preference)
// NOLINTEND(bugprone-macro-parentheses)

Status cublasLtMatmulAlgoGetHeuristic(intptr_t /*handle*/, const Operation* operation,
                                      const Layout* a, const Layout* b, const Layout* /*c*/,
                                      const Layout* d, const Preference* preference, int /*wanted*/,
                                      Algorithm* best, int* count) {
  const Attributes& wishes = preference->attributes;
  *count = 0;
  if (wishes[3] != 2) return kInvalidValue;
  const bool is_fp8 = a->type == kE4M3 || a->type == kE5M2;
  if (is_fp8 ? (a->type == kE5M2 && b->type == kE5M2) : a->type != b->type) return kNotSupported;
  // Bytes must have the depth contiguous in both operands.
  if ((a->type == kI8 || is_fp8) &&
      (operation->attributes[3] != 1 || operation->attributes[4] != 0 ||
       (a->pitch | b->pitch) % (is_fp8 ? 16 : 4) != 0))
    return kNotSupported;
  if (!is_fp8 && (operation->pointer(17) != nullptr || operation->pointer(18) != nullptr))
    return kInvalidValue;
  // The bias of fp8 operands has another dtype than an f32 result, and integers have none.
  if (operation->attributes[7] != 1 &&
      (operation->attributes[7] != 4 || a->type == kI8 || (is_fp8 && d->type == kF32)))
    return kNotSupported;
  *best = {{wishes[5], wishes[6], wishes[7], wishes[8]}, static_cast<size_t>(wishes[1])};
  *count = 1;
  return kSuccess;
}

Status cublasLtMatmul(intptr_t /*handle*/, const Operation* operation, const void* alpha,
                      const void* a, const Layout* a_layout, const void* b, const Layout* b_layout,
                      const void* beta, const void* c, const Layout* /*c_layout*/, void* d,
                      const Layout* d_layout, const Algorithm* algorithm, void* workspace,
                      size_t workspace_bytes, intptr_t stream) {
  const bool a_turned = operation->attributes[3] != 0, b_turned = operation->attributes[4] != 0;
  const int64_t depth = a_turned ? a_layout->rows : a_layout->columns;
  const int64_t batches = d_layout->attributes[5];
  bool fits = (a_turned ? a_layout->columns : a_layout->rows) == d_layout->rows &&
              (b_turned ? b_layout->rows : b_layout->columns) == d_layout->columns &&
              (b_turned ? b_layout->columns : b_layout->rows) == depth &&
              a_layout->attributes[5] == batches && b_layout->attributes[5] == batches &&
              workspace_bytes >= algorithm->workspace_bytes &&
              reinterpret_cast<uintptr_t>(workspace) % 256 == 0 &&
              read(beta, operation->scale, 0) == 0;
  const std::array<const void*, 4> matrices = {a, b, c, d};
  for (size_t i = 0; i < matrices.size(); ++i)
    fits = fits && reinterpret_cast<intptr_t>(matrices[i]) % algorithm->alignments[i] == 0;
  if (!fits) return kInvalidValue;

  // A batch is one dim of the grid, which the heuristic does not look at.
  if (batches > UINT16_MAX) return kNotSupported;

  const char* const name = operation->compute == kComputeTf32 ? "cublasLtMatmul_tf32" : __func__;
  if (!tegula_mock_library_call(name, stream, false)) return kNotInitialized;

  static_cast<char*>(workspace)[workspace_bytes - 1] = 0;
  auto scale = static_cast<float>(read(alpha, operation->scale, 0));
  for (const void* const each : {operation->pointer(17), operation->pointer(18)})
    scale *= each != nullptr ? static_cast<float>(read(each, kF32, 0)) : 1;
  for (int64_t batch = 0; batch < batches; ++batch) {
    for (int64_t i = 0; i < d_layout->rows * d_layout->columns; ++i) {
      const int64_t row = i % d_layout->rows, column = i / d_layout->rows;
      const int64_t a_start = a_layout->offset(batch, row, 0, a_turned);
      const int64_t b_start = b_layout->offset(batch, 0, column, b_turned);
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += read(a, a_layout->type, a_start + k * (a_turned ? 1 : a_layout->pitch)) *
               read(b, b_layout->type, b_start + k * (b_turned ? b_layout->pitch : 1));
      }
      sum *= scale;
      if (operation->attributes[7] == 4) sum += read(operation->pointer(8), d_layout->type, row);
      write(d, d_layout->type, d_layout->offset(batch, row, column), sum);
    }
  }
  return kSuccess;
}
}
