// GPU arrays that come in through `__dlpack__`.
#include "dlpack.h"

#include <algorithm>
#include <array>
#include <deque>

#include "arrays.h"
#include "cuda/device.h"

namespace tegula::python::dlpack {
namespace {

constexpr std::array<Type, kDTypeCount> kTypes = {{
    {6, 8},                                 // bool
    {0, 8},     {0, 16}, {0, 32}, {0, 64},  // signed
    {1, 8},     {1, 16}, {1, 32}, {1, 64},  // unsigned
    {2, 16},    {4, 16}, {2, 32}, {2, 64},  // f16, bf16, f32, f64
    {1, 8},     {1, 8},                     // int4, uint4
    {10, 8},    {12, 8}, {14, 8},           // e4m3fn, e5m2, e8m0
    {17, 4, 2}, {1, 8},                     // e2m1, hifloat8
}};

std::optional<DType> dtype_of(const Tensor& tensor) {
  const auto* const found = std::ranges::find(kTypes, tensor.type);
  if (found == kTypes.end()) return std::nullopt;
  return static_cast<DType>(found - kTypes.begin());
}

template <typename Contents>
const Contents* contents_of(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Contents::kCapsuleName) == 0) return nullptr;
  return static_cast<const Contents*>(PyCapsule_GetPointer(capsule.ptr(), Contents::kCapsuleName));
}

struct Held {
  Held(const Stream& stream, std::forward_list<nb::object> objects)
      : done(stream), capsules(std::move(objects)) {}

  cuda::Event done;
  std::forward_list<nb::object> capsules;
};

/// Oldest first. Python's lock guards it, and it must not outlive the interpreter by being freed.
std::deque<Held>& held = *new std::deque<Held>;

}  // namespace

Type type_of(DType dtype) { return kTypes.at(static_cast<size_t>(dtype)); }

void describe(const Tensor& tensor, nb::handle object, ir::ArrayView& view) {
  const auto shown = [&](const char* name) {
    return to_text(nb::getattr(object, name, nb::str("?")));
  };
  const bool on_gpu = tensor.device_type == kCuda || tensor.device_type == kCudaManaged;
  if (on_gpu ? tensor.device_id < 0 : tensor.device_type != kCpu) {
    fail(ErrorKind::Value, "is on device ", shown("device"),
         "; Tegula runs only on the CPU and on NVIDIA GPUs",
         shown("device").starts_with("tegula") ? ". On that PyTorch device, call the operator in "
                                                 "torch.ops, which tegula.torch.custom_op can make"
                                               : "");
  }
  const std::optional<DType> dtype = dtype_of(tensor);
  if (!dtype)
    fail(ErrorKind::Type, "has dtype ", shown("dtype"), ", which Tegula does not support");
  if (tensor.rank < 0 || tensor.rank > ir::kMaxRank)
    fail(ErrorKind::Value, "has ", tensor.rank, " dims; the limit is ", ir::kMaxRank);
  view.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  const bool is_packed = dtype == float4_e2m1;
  if (is_packed && tensor.rank == 0)
    fail(ErrorKind::Value, "is a pair of 4-bit floats with no dim to lie along. Give it one");
  view.dtype = is_packed ? uint8 : *dtype;
  view.packing = {is_packed ? *dtype : uint8};
  view.rank = tensor.rank;
  view.device = on_gpu ? Device::cuda(tensor.device_id) : Device();
  int64_t dense = 1;
  for (int dim = tensor.rank - 1; dim >= 0; dense *= tensor.shape[dim--]) {
    view.shape[dim] = tensor.shape[dim];
    view.strides[dim] = tensor.strides != nullptr ? tensor.strides[dim] : dense;
  }
  if (tensor.data == nullptr && !view.is_empty())
    fail(ErrorKind::Value, "has no data: its storage is fake or was freed");
}

std::optional<Device> gpu_of(nb::handle object) {
  if (!nb::hasattr(object, "__dlpack_device__")) return std::nullopt;
  const nb::object place = object.attr("__dlpack_device__")();
  const int type = nb::cast<int>(nb::int_(nb::object(place[0])));
  if (type != kCuda && type != kCudaManaged) return std::nullopt;
  return Device::cuda(nb::cast<int>(place[1]));
}

nb::object share(nb::handle object, void* stream) {
  const intptr_t number = stream != nullptr ? reinterpret_cast<intptr_t>(stream) : kLegacyStream;
  const nb::object method = object.attr("__dlpack__");
  try {
    return method(nb::arg("stream") = number, nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method(nb::arg("stream") = number);
}

void import_array(nb::handle object, Device device, Imported& imported) {
  const bool is_cupy = cupy::is_array(object);
  imported.framework = is_cupy ? Framework::CuPy : Framework::DLPack;
  // The capsule is left unconsumed, so that dropping it gives the memory back.
  imported.copy = share(object, is_cupy ? cupy::current_stream(device) : nullptr);
  ir::ArrayView& view = imported.view;
  const auto* versioned = contents_of<Versioned>(imported.copy);
  if (versioned != nullptr && versioned->major_version == 1) {
    describe(versioned->tensor, object, view);
    view.read_only = (versioned->flags & (Versioned::kReadOnly | Versioned::kCopied)) != 0;
  } else if (const auto* managed = contents_of<Managed>(imported.copy)) {
    describe(managed->tensor, object, view);
    view.read_only = !is_cupy;  // DLPack 0 cannot say, and JAX's arrays are immutable
  } else {
    fail(ErrorKind::Type, "is a ", class_name(object), " whose __dlpack__ gave no DLPack tensor");
  }
  // Some versions of CuPy divide a negative stride by the item size as an unsigned number.
  for (int dim = 0; is_cupy && dim < view.rank; ++dim) {
    const uint64_t bytes = static_cast<uint64_t>(view.strides[dim]) * itemsize(view.dtype);
    view.strides[dim] = static_cast<int64_t>(bytes) / itemsize(view.dtype);
  }
}

void hold(const Stream& stream, std::forward_list<nb::object> capsules) {
  held.emplace_back(stream, std::move(capsules));
  drop_finished();
}

void drop_finished() {
  while (!held.empty() && held.front().done.has_passed()) {
    // Dropping a capsule may run Python code, which must find the queue whole.
    const std::forward_list<nb::object> capsules = std::move(held.front().capsules);
    held.pop_front();
  }
}

}  // namespace tegula::python::dlpack
