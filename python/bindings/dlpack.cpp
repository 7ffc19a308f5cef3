// Arrays that come in through `__dlpack__`.
#include "dlpack.h"

#include <algorithm>
#include <array>
#include <deque>
#include <mutex>

#include "arrays.h"
#include "cuda/device.h"
#include "cuda/driver.h"

namespace tegula::python::dlpack {
namespace {

constexpr std::array<Type, kDTypeCount> kTypes = {{
    {kBool, 8},       {kInt, 8},        {kInt, 16},       {kInt, 32},
    {kInt, 64},       {kUInt, 8},       {kUInt, 16},      {kUInt, 32},
    {kUInt, 64},      {kFloat, 16},     {kBFloat, 16},    {kFloat, 32},
    {kFloat, 64},     {kUInt, 8},       {kUInt, 8},  // int4, uint4
    {kFloat8E4M3, 8}, {kFloat8E5M2, 8}, {kFloat8E8M0, 8}, {kFloat4E2M1, 4, 2},
    {kUInt, 8},  // the last is hifloat8
}};
/// Its shape counts the elements, of which a byte holds two unless they are padded.
constexpr Type kSingleFloat4 = {kFloat4E2M1, 4};

std::optional<DType> dtype_of(const Tensor& tensor) {
  if (tensor.type == kSingleFloat4) return float4_e2m1;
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

std::mutex& ending_mutex = *new std::mutex;
bool is_ending = false;

/// On a thread of the driver. Python's main thread does the rest, between two instructions.
void drop_soon(void* /*unused*/) {
  const std::lock_guard lock(ending_mutex);
  if (is_ending) return;
  Py_AddPendingCall(
      [](void* /*unused*/) {
        try {
          drop_finished();
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
          // The next call on that GPU raises it.
        }
        return 0;
      },
      nullptr);
}

/// From the elements that its shape counts to their bytes.
void count_bytes(ir::ArrayView& view) {
  const int last = view.rank - 1;
  view.packing.is_odd = view.shape[last] % 2 == 1;
  const bool is_plain = view.shape[last] <= 1 || view.strides[last] == 1;
  view.shape[last] -= view.shape[last] / 2;
  for (int dim = 0; dim < last; ++dim) {
    if (view.shape[dim] > 1 && view.strides[dim] % 2 != 0)
      fail(ErrorKind::Value, "has 4-bit elements, so each row must start on a byte");
    view.strides[dim] /= 2;
  }
  if (!is_plain) fail(ErrorKind::Value, "has 4-bit elements, so its last stride must be 1");
}

/// Nothing if the producer's memory is not a GPU's.
std::optional<Device> gpu_of(nb::handle object) {
  if (!nb::hasattr(object, "__dlpack_device__")) return std::nullopt;
  const nb::object place = object.attr("__dlpack_device__")();
  const int type = nb::cast<int>(nb::int_(nb::object(place[0])));
  if (type != kCuda && type != kCudaManaged) return std::nullopt;
  return Device::cuda(nb::cast<int>(place[1]));
}

/// `stream` is None for host memory.
nb::object capsule_of(nb::handle object, nb::handle stream) {
  const nb::object method = object.attr("__dlpack__");
  nb::dict keywords;
  if (!stream.is_none()) keywords["stream"] = stream;
  try {
    return method(nb::arg("max_version") = nb::make_tuple(1, 1), **keywords);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return method(**keywords);
}

}  // namespace

Type type_of(DType dtype) { return kTypes.at(static_cast<size_t>(dtype)); }

void describe(const Tensor& tensor, nb::handle object, ir::ArrayView& view) {
  const auto shown = [&](const char* name) {
    return to_text(nb::getattr(object, name, nb::str("?")));
  };
  const bool on_gpu = tensor.device_type == kCuda || tensor.device_type == kCudaManaged;
  if (on_gpu ? tensor.device_id < 0
             : tensor.device_type != kCpu && tensor.device_type != kCudaHost) {
    fail(ErrorKind::Value, "is on device ", shown("device"),
         "; Tegula runs only on the CPU and on NVIDIA GPUs");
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
  if (tensor.type == kSingleFloat4) count_bytes(view);
  if (tensor.data == nullptr && !view.is_empty())
    fail(ErrorKind::Value, "has no data: its storage is fake or was freed");
}

nb::object share(nb::handle object, void* stream) {
  const intptr_t number = stream != nullptr ? reinterpret_cast<intptr_t>(stream) : kLegacyStream;
  return capsule_of(cupy::is_array(object) ? cupy::exportable(object) : object, nb::int_(number));
}

void import_array(nb::handle object, Imported& imported) {
  const std::optional<Device> gpu = gpu_of(object);
  const bool is_cupy = cupy::is_array(object);
  imported.framework = is_cupy ? Framework::CuPy : Framework::DLPack;
  // The capsule is left unconsumed, so that dropping it gives the memory back.
  imported.copy = gpu ? share(object, is_cupy ? cupy::current_stream(*gpu) : nullptr)
                      : capsule_of(object, nb::none());
  ir::ArrayView& view = imported.view;
  const auto* versioned = contents_of<Versioned>(imported.copy);
  if (versioned != nullptr && versioned->major_version == 1) {
    Tensor tensor = versioned->tensor;
    const bool is_padded =
        tensor.type == kSingleFloat4 && (versioned->flags & Versioned::kPadded) != 0;
    if (is_padded) tensor.type = type_of(uint8);
    describe(tensor, object, view);
    if (is_padded) view.dtype = float4_e2m1;
    view.read_only = (versioned->flags & (Versioned::kReadOnly | Versioned::kCopied)) != 0;
  } else if (const auto* managed = contents_of<Managed>(imported.copy)) {
    describe(managed->tensor, object, view);
    view.read_only = !is_cupy;  // DLPack 0 cannot say, and JAX's arrays are immutable
  } else {
    fail(ErrorKind::Type, "is a ", class_name(object), " whose __dlpack__ gave no DLPack tensor");
  }
  if (is_cupy && view.dtype == uint8) view.dtype = dtype_from(object.attr("dtype")).value_or(uint8);
  // Some versions of CuPy divide a negative stride by the item size as an unsigned number.
  for (int dim = 0; is_cupy && dim < view.rank; ++dim) {
    const uint64_t bytes = static_cast<uint64_t>(view.strides[dim]) * itemsize(view.dtype);
    view.strides[dim] = static_cast<int64_t>(bytes) / itemsize(view.dtype);
  }
}

void hold(const Stream& stream, std::forward_list<nb::object> capsules, bool is_urgent) {
  held.emplace_back(stream, std::move(capsules));
  drop_finished();
  if (is_urgent && !held.empty()) cuda::call_when_done(stream, drop_soon);
}

void stop_dropping() {
  // A forked child may have inherited the lock, but none of the driver's threads.
  if (!cuda::driver_is_usable()) return;
  const std::lock_guard lock(ending_mutex);
  is_ending = true;
}

void drop_finished() {
  while (!held.empty() && held.front().done.has_passed()) {
    // Dropping a capsule may run Python code, which must find the queue whole.
    const std::forward_list<nb::object> capsules = std::move(held.front().capsules);
    held.pop_front();
  }
}

}  // namespace tegula::python::dlpack
