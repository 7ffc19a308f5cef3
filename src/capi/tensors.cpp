#include "capi/tensors.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "capi/status.h"
#include "support/float_environment.h"

namespace tegula::capi {
namespace {

uint8_t code_of(DType dtype) {
  switch (dtype) {
    case bool_: return TEGULA_BOOL;
    case bfloat16: return TEGULA_BFLOAT;
    case float8_e4m3fn: return TEGULA_FLOAT8_E4M3FN;
    case float8_e5m2: return TEGULA_FLOAT8_E5M2;
    case float8_e8m0: return TEGULA_FLOAT8_E8M0;
    case float4_e2m1: return TEGULA_FLOAT4_E2M1;
    case hifloat8: return TEGULA_HIFLOAT8;
    default: return is_float(dtype) ? TEGULA_FLOAT : is_unsigned(dtype) ? TEGULA_UINT : TEGULA_INT;
  }
}

Device device_of(TegulaDevice place, std::string_view name) {
  const auto [type, id] = place;
  if (type == TEGULA_CPU || type == TEGULA_CUDA_HOST) return {};
  if ((type == TEGULA_CUDA || type == TEGULA_CUDA_MANAGED) && id >= 0) return Device::cuda(id);
  fail(ErrorKind::Value, name, " is on device ", id, " of type ", type,
       "; Tegula runs only on the CPU and on NVIDIA GPUs");
}

/// Whether its sizes, and the distance between any two of its bytes, fit with room to spare.
bool is_addressable(const ir::ArrayView& view) {
  const DefaultFloatEnvironment environment;
  double count = itemsize(view.dtype);
  double reach = 0;
  for (int dim = 0; dim < view.rank; ++dim) {
    const auto size = static_cast<double>(std::max<int64_t>(view.shape[dim], 1));
    count *= size;
    reach += (size - 1) * std::abs(static_cast<double>(view.strides[dim])) * itemsize(view.dtype);
  }
  return std::max(count, reach) < 0x1p62;
}

}  // namespace

TegulaDataType type_of(DType dtype) {
  const int bits = ir::bit_width(dtype) == 4 ? 4 : 8 * itemsize(dtype);
  return {code_of(dtype), static_cast<uint8_t>(bits), 1};
}

TegulaDevice place_of(Device device) {
  if (device.is_cuda()) return {TEGULA_CUDA, device.cuda_index};
  return {TEGULA_CPU, 0};
}

DType dtype_of(TegulaDataType type, std::string_view name) {
  const bool has_known_lanes = type.lanes == 1 || (type.lanes == 2 && type.bits == 4);
  for (int i = 0; has_known_lanes && i < kDTypeCount; ++i) {
    const TegulaDataType known = type_of(static_cast<DType>(i));
    if (known.code == type.code && known.bits == type.bits) return static_cast<DType>(i);
  }
  fail(ErrorKind::Type, name, " has the dtype {", type.code, ", ", type.bits, ", ", type.lanes,
       "}, which Tegula does not support");
}

ir::ArrayView view_of(const TegulaTensor* tensor, std::string_view name) {
  const auto& [data, place, rank, type, shape, strides, byte_offset] = required(tensor, name);
  const auto refuse = [&](const auto&... why) { fail(ErrorKind::Value, name, " ", why...); };
  if (rank < 0 || rank > ir::kMaxRank) refuse("has ", rank, " dims; the limit is ", ir::kMaxRank);
  if (rank > 0 && shape == nullptr) refuse("has a null shape");
  if (rank == 0 && type.lanes == 2) refuse("is a pair of elements with no dim to lie along");
  ir::ArrayView view{nullptr, dtype_of(type, name), rank, {}, {}, false, device_of(place, name)};
  std::copy_n(shape, rank, view.shape.begin());
  if (strides != nullptr) std::copy_n(strides, rank, view.strides.begin());
  if (std::ranges::min(view.shape) < 0)
    refuse("has the negative size ", std::ranges::min(view.shape));

  // 4-bit elements are seen as their bytes, which is what the shape counts if they come in pairs.
  if (type.bits == 4 && rank > 0) {
    const int last = rank - 1;
    if (strides != nullptr && strides[last] != 1)
      refuse("has 4-bit elements, so its last stride must be 1");
    view.packing = {std::exchange(view.dtype, uint8), type.lanes == 1 && shape[last] % 2 == 1};
    if (type.lanes == 1) view.shape[last] -= shape[last] / 2;
    for (int dim = 0; type.lanes == 1 && dim < last; ++dim) {
      if (view.strides[dim] % 2 != 0)
        refuse("has 4-bit elements, so each row must start on a byte");
      view.strides[dim] /= 2;
    }
  }
  if (!is_addressable(view)) refuse("has a shape or strides that do not fit an address space");
  int64_t dense = 1;
  for (int dim = rank - 1; strides == nullptr && dim >= 0; dense *= view.shape[dim--])
    view.strides[dim] = dense;

  if (data == nullptr && !view.is_empty()) refuse("has null data");
  if (data != nullptr) view.data = static_cast<char*>(data) + byte_offset;
  return view;
}

}  // namespace tegula::capi
