// Each library's arrays, in and out, without a copy and without linking any of them.
#pragma once

#include <forward_list>
#include <memory>
#include <utility>

#include "dlpack.h"
#include "python.h"
#include "runtime/executable.h"

namespace tegula::python {

/// Among a call's arguments, the last of these decides the stream and the kind of the outputs.
/// DLPack is any other producer on a GPU; those on the CPU count as NumPy. The tensors of
/// PyTorch's "tegula" device mix with no others.
enum class Framework : uint8_t { NumPy, DLPack, CuPy, Torch, TorchDevice };

constexpr bool is_torch(Framework framework) { return framework >= Framework::Torch; }

/// An array as a call sees it.
struct Imported {
  ir::ArrayView view;
  Framework framework;
  /// Set if the view is of a converted copy or of a capsule, which this keeps alive.
  nb::object copy;
  /// Set by the caller.
  bool ignores_gradients = false;
  /// A tensor that autograd is following, or one that `torch.func` or a tracer has made. The rest
  /// is then not filled in.
  bool needs_torch = false;
};

/// Of a new dense array.
struct Extents {
  std::span<const int64_t> shape;
  /// An ir::DimOrder.
  std::span<const int> order = {};

  /// In elements.
  std::array<int64_t, ir::kMaxRank> strides() const {
    std::array<int64_t, ir::kMaxRank> strides{};
    ir::fill_dense_strides(shape, order, strides.data());
    return strides;
  }
};

/// It owns nothing.
Array array_of(const ir::ArrayView& view);

/// A NumPy array, a PyTorch tensor, or another producer of DLPack.
bool is_array(nb::handle object);
void import_array(nb::handle object, Imported& imported);
/// Null unless the object is a Placeholder.
const Imported* placeholder_of(nb::handle object);
/// The Python number in a NumPy scalar; null for anything else.
nb::object numpy_scalar_value(nb::handle object);

namespace numpy {
/// Imports NumPy; everything here needs it.
void load();
bool is_array(nb::handle object);
void import_array(nb::handle object, Imported& imported);
nb::object new_array(DType dtype, const Extents& extents, void*& data);
/// An array of the elements that `part` describes, which keeps `base` alive.
nb::object view_within(nb::handle base, const Array& part);
}  // namespace numpy

namespace torch {
bool is_tensor(nb::handle object);
/// Whether `torch.func` or a tracer has made the tensor.
bool is_stand_in(nb::handle tensor);
void import_tensor(nb::handle object, Imported& imported);
/// `model`, if not null, is a tensor of the same shape, strides and dtype.
nb::object new_tensor(Framework framework, Device device, DType dtype, const Extents& extents,
                      nb::handle model, void*& data);
/// The uint8 tensor as pairs of float4_e2m1.
nb::object as_float4(nb::handle bytes);
/// Tells autograd that the tensor is being written.
void note_write(nb::handle tensor);
void* current_stream(Device device);
/// From here on, the tensors of the "tegula" device are taken. This is its `TensorApi`.
void take_device_tensors(uintptr_t address);
/// Readies that device's current stream for a call, and gives its CUDA handle if it has one.
void* join_device_stream(Device device);
/// While this lives, PyTorch's profiler counts that stream's time for the call.
using ProfiledWork = std::unique_ptr<void, void (*)(void*)>;
ProfiledWork profile_device_work(Device device);

/// While one lives, it says whether this thread traces a function for that device's tensors.
class TracedPlace {
 public:
  explicit TracedPlace(Framework framework)
      : outer_(std::exchange(is_device, framework == Framework::TorchDevice)) {}
  ~TracedPlace() { is_device = outer_; }
  TracedPlace(const TracedPlace&) = delete;
  TracedPlace& operator=(const TracedPlace&) = delete;

  static inline thread_local bool is_device = false;

 private:
  bool outer_;
};
}  // namespace torch

namespace cupy {
bool is_array(nb::handle object);
void* current_stream(Device device);
/// The array, or its bytes if CuPy would not export their dtype.
nb::object exportable(nb::handle array);
nb::object new_array(Device device, DType dtype, const Extents& extents, void*& data);
}  // namespace cupy

namespace dlpack {
/// What DLPack lacks crosses as uint8, and float4_e2m1 in pairs.
Type type_of(DType dtype);
/// Fills in all of `view` but `read_only`. `object` is only for error messages.
void describe(const Tensor& tensor, nb::handle object, ir::ArrayView& view);
/// On a GPU, makes the array ready for CuPy's current stream if it is CuPy's, else for the legacy
/// stream.
void import_array(nb::handle object, Imported& imported);
/// A capsule of the array, whose producer has made `stream` wait for its writes.
nb::object share(nb::handle object, void* stream);
/// Keeps capsules until the work now on the stream is done. Their producers know nothing of that
/// stream, and would reuse the memory under a running kernel.
/// With `is_urgent` they go as soon as it is, and not only at a later call.
void hold(const Stream& stream, std::forward_list<nb::object> capsules, bool is_urgent);
void drop_finished();
/// For Python's `atexit`: the driver's threads must not call into it from then on.
void stop_dropping();
}  // namespace dlpack

/// A tg.DeviceArray for the legacy default stream.
nb::object new_device_array(Device device, DType dtype, const Extents& extents, void*& data);
/// Waits for the GPUs, and then lets go of all arrays that were kept for their work.
void synchronize_and_release();
bool is_device_array(nb::handle object);
/// What `from_dlpack` of an array's own library makes of a tg.DeviceArray.
nb::object convert_device_array(nb::handle device_array, nb::handle from_dlpack);
/// As `numpy::view_within`.
nb::object device_view_within(nb::handle base, Array part);
/// Makes a new tg.DeviceArray of uint8 one of pairs of float4_e2m1.
void mark_as_float4(nb::handle device_array);

}  // namespace tegula::python
