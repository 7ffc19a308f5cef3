// Copies and fills, which every other operator may rely on for any dtype.
#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/clone_native.h>
#include <ATen/ops/view_as_real.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "operators/blocked.h"
#include "operators/kernel.h"

namespace tegula::device {
namespace {

c10::OperatorHandle aten_operator(const char* name, const char* overload) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, overload);
}

bool have_same_signs(const at::Tensor& a, const at::Tensor& b) {
  return a.is_conj() == b.is_conj() && a.is_neg() == b.is_neg();
}

/// Whether a copy between the two is one of a single run of bytes.
bool are_alike(const at::Tensor& a, const at::Tensor& b) {
  if (a.dtype() != b.dtype() || a.sizes() != b.sizes() || !have_same_signs(a, b)) return false;
  return (a.is_contiguous() && b.is_contiguous()) ||
         (a.strides() == b.strides() && a.is_non_overlapping_and_dense());
}

at::Tensor without_signs(const at::Tensor& tensor) {
  at::Tensor plain = view_into(tensor.storage(), tensor.storage_offset(), tensor);
  plain._set_conj(false);
  plain._set_neg(false);
  return plain;
}

/// The same memory as integers, so that dtypes of one width share their kernels.
at::Tensor as_integers(const at::Tensor& tensor) {
  const at::Tensor plain = without_signs(tensor);
  switch (tensor.itemsize()) {
    case 1: return plain.view(at::kChar);
    case 2: return plain.view(at::kShort);
    case 4: return plain.view(at::kInt);
    case 8: return plain.view(at::kLong);
    default: return at::view_as_real(plain).view(at::kLong);
  }
}

const Stream& stream_using(const at::Tensor& tensor) {
  byte_span(tensor);
  const Stream& stream = current_stream(tensor.device().index());
  stream.uses(tensor.storage().data_ptr());
  return stream;
}

const Operator& copy_operator() {
  static const c10::OperatorHandle copy = aten_operator("aten::copy_", "");
  return Operator::of(copy);
}

void copy_by_kernel(const at::Tensor& to, const at::Tensor& from) {
  Stack arguments = {to, from, false};
  run_operator(copy_operator(), arguments);
}

/// `from` has the shape of `to`.
void copy_within_device(const at::Tensor& to, const at::Tensor& from) {
  // A larger copy is worth a kernel's threads.
  constexpr size_t kLargestPlainCopy = size_t{1} << 18;
  if (are_alike(to, from) && (uses_gpu() || to.nbytes() <= kLargestPlainCopy)) {
    if (to.const_data_ptr() == from.const_data_ptr()) return;
    stream_using(from);
    return copy_on_device(stream_using(to), to.mutable_data_ptr(), from.const_data_ptr(),
                          to.nbytes());
  }
  const at::Tensor target = without_signs(to);
  const at::Tensor source = without_signs(from);
  if (to.dtype() == from.dtype()) {
    copy_by_kernel(as_integers(to), as_integers(from));
  } else if (to.is_complex() && from.is_complex()) {
    copy_by_kernel(at::view_as_real(target), at::view_as_real(source));
  } else {
    copy_by_kernel(target, source);
  }
  if (to.is_neg() != from.is_neg()) (to.is_complex() ? at::view_as_real(target) : target).neg_();
  if (to.is_complex() && to.is_conj() != from.is_conj())
    at::view_as_real(target).select(-1, 1).neg_();
}

/// Dense, with the dtype and the shape of `model`, and its strides too if it is dense.
at::Tensor staging_for(const at::Tensor& model, c10::Device device) {
  const at::TensorOptions where = model.options().device(device);
  return model.is_non_overlapping_and_dense()
             ? model.new_empty_strided(model.sizes(), model.strides(), where)
             : model.new_empty(model.sizes(), where);
}

void copy_from_host(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (are_alike(to, from)) {
    return copy_to_device(stream_using(to), to.mutable_data_ptr(), from.const_data_ptr(),
                          to.nbytes(), non_blocking);
  }
  // The host converts and reorders, which needs no kernel.
  const at::Tensor staged = staging_for(to, at::kCPU).copy_(from);
  if (are_alike(to, staged)) return copy_from_host(to, staged, false);
  copy_within_device(to, staged.to(to.device()));
}

void copy_onto_host(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  if (are_alike(to, from)) {
    return copy_to_host(stream_using(from), to.mutable_data_ptr(), from.const_data_ptr(),
                        to.nbytes(), non_blocking);
  }
  // Fetching the gaps of a view is cheaper than compiling a kernel, unless they are most of it.
  constexpr int64_t kFreeBytes = int64_t{1} << 20;
  const auto [first, end] = byte_span(from);
  if (end - first > kFreeBytes + 2 * static_cast<int64_t>(from.nbytes()))
    return copy_onto_host(to, staging_for(from, from.device()).copy_(from), non_blocking);
  const c10::Storage fetched = at::detail::empty_cpu({end - first}, at::kByte).storage();
  copy_to_host(stream_using(from), fetched.mutable_data(), from.const_data_ptr(), end - first,
               false);
  to.copy_(view_into(fetched, 0, from));
}

void copy_between_devices(const at::Tensor& to, const at::Tensor& from) {
  const at::Tensor sent = staging_for(to, from.device()).copy_(from);
  const at::Tensor received = staging_for(to, to.device());
  const Stream& stream = stream_using(received);
  order_streams(current_stream(from.device().index()), stream);
  stream.uses(sent.storage().data_ptr());
  copy_on_device(stream, received.mutable_data_ptr(), sent.const_data_ptr(), sent.nbytes());
  copy_within_device(to, received);
}

void copy_plain(const at::Tensor& to, at::Tensor from, bool non_blocking) {
  at::assert_no_internal_overlap(to);
  at::assert_no_partial_overlap(to, from);
  if (from.sizes() != to.sizes()) {
    const at::DimVector shape = at::infer_size_dimvector(to.sizes(), from.sizes());
    TORCH_CHECK(to.sizes() == c10::IntArrayRef(shape), "output with shape ", to.sizes(),
                " doesn't match the broadcast shape ", c10::IntArrayRef(shape));
    // Only what is there crosses to the device.
    if (is_on_device(to) && from.is_cpu() && from.numel() < to.numel())
      from = from.to(to.device(), to.scalar_type());
    from = from.expand(shape);
  }
  if (to.numel() == 0) return;

  const c10::DeviceGuard guard(is_on_device(to) ? to.device() : from.device());
  if (to.device() == from.device()) {
    copy_within_device(to, from);
  } else if (is_on_device(to) && is_on_device(from)) {
    copy_between_devices(to, from);
  } else if (is_on_device(to)) {
    copy_from_host(to, from.cpu(), non_blocking);
  } else if (to.is_cpu()) {
    copy_onto_host(to, from, non_blocking);
  } else {
    to.copy_(from.cpu());
  }
}

/// Whether a kernel takes its elements as they are stored.
bool has_plain_elements(const at::Tensor& tensor) {
  return array_of(tensor) && !tensor.is_neg() && tensor.scalar_type() != at::kFloat4_e2m1fn_x2;
}

void copy_blocked(const at::Tensor& to, const at::Tensor& from, bool non_blocking) {
  Stack arguments = {to, from, false};
  if (to.device() == from.device() && has_plain_elements(to) && has_plain_elements(from) &&
      can_read_blocks(copy_operator(), arguments))
    return copy_by_kernel(to, from);
  const PlainCopies plain(arguments);
  copy_plain(plain(to), plain(from), non_blocking);
  plain.write_back(to);
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  const BelowAutograd below_autograd;
  is_blocked(to) || is_blocked(from) ? copy_blocked(to, from, non_blocking)
                                     : copy_plain(to, from, non_blocking);
  return to;
}

c10::Scalar read_scalar(const at::Tensor& self) {
  const BelowAutograd below_autograd;
  TORCH_CHECK(self.numel() > 0, "Cannot convert a tensor with 0 elements to a scalar");
  const at::Tensor value = at::detail::empty_cpu({}, self.scalar_type());
  return copy_from(self.as_strided({}, {}), value, false).item();
}

/// PyTorch fills an expanded tensor, though it lets nothing else write to one.
at::Tensor without_repeats(const at::Tensor& tensor) {
  at::Tensor distinct = tensor;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0 && tensor.size(dim) > 1) distinct = distinct.narrow(dim, 0, 1);
  }
  return distinct;
}

at::Tensor& fill_with_tensor(at::Tensor& self, const at::Tensor& value) {
  TORCH_CHECK(value.dim() == 0, "fill_ only supports 0-dimension value tensor but got tensor with ",
              value.dim(), " dimensions.");
  if (value.is_cpu() || self.is_cpu()) return self.fill_(value.item());
  const BelowAutograd below_autograd;
  without_repeats(self).copy_(self.is_alias_of(value) ? value.clone() : value);
  return self;
}

at::Tensor& fill(at::Tensor& self, const c10::Scalar& value) {
  static const c10::OperatorHandle fill_operator = aten_operator("aten::fill_", "Scalar");
  const BelowAutograd below_autograd;
  // The host rounds the value and refuses what does not fit, so one kernel serves each width.
  const at::Tensor element = at::Tensor(at::detail::empty_cpu({}, self.scalar_type())).fill_(value);
  if (self.numel() == 1 || self.itemsize() > sizeof(int64_t) || self.is_conj() || self.is_neg()) {
    without_repeats(self).copy_(element);
  } else {
    Stack arguments = {as_integers(without_repeats(self)), as_integers(element).item()};
    run_operator(Operator::of(fill_operator), arguments);
  }
  return self;
}

at::Tensor& zero(at::Tensor& self) {
  if (self.scalar_type() != at::ScalarType::Float4_e2m1fn_x2) return fill(self, 0);
  at::Tensor bytes = as_integers(self);
  fill(bytes, 0);
  return self;
}

at::Tensor in_format_of(const at::Tensor& model, const at::Tensor& copy) {
  return is_blocked(model) && is_on_device(copy) ? to_blocked(copy) : copy;
}

at::Tensor clone(const at::Tensor& self, std::optional<at::MemoryFormat> format) {
  return in_format_of(self, at::native::clone(self, format));
}

at::Tensor to_copy(const at::Tensor& self, std::optional<at::ScalarType> dtype,
                   std::optional<at::Layout> layout, std::optional<at::Device> device,
                   std::optional<bool> pin_memory, bool non_blocking,
                   std::optional<at::MemoryFormat> format) {
  return in_format_of(
      self, at::native::_to_copy(self, dtype, layout, device, pin_memory, non_blocking, format));
}

at::Tensor format_cast(const at::Tensor& x, std::string_view format) {
  TORCH_CHECK_VALUE(format == "nz" || format == "nd",
                    "format_cast: 'format' must be \"nz\" or \"nd\", got \"", format, "\"");
  const BelowAutograd below_autograd;
  return format == "nz" ? to_blocked(x) : x.new_empty(x.sizes()).copy_(x);
}

std::string get_format(const at::Tensor& x) { return is_blocked(x) ? "nz" : "nd"; }

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_copy_from", copy_from);
  library.impl("_local_scalar_dense", read_scalar);
  library.impl("fill_.Scalar", fill);
  library.impl("fill_.Tensor", fill_with_tensor);
  library.impl("zero_", zero);
  library.impl("clone", clone);
  // Sharing memory until the first write would lose a blocked format.
  library.impl("_lazy_clone", [](const at::Tensor& self) { return self.clone(); });
  library.impl("_to_copy", to_copy);
}

// These keys would resolve a lazy sign with a copy, which leads back here.
TORCH_LIBRARY_IMPL(aten, Conjugate, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, Negative, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(tegula, PrivateUse1, library) {
  library.impl("format_cast", format_cast);
  library.impl("get_format", get_format);
}

}  // namespace tegula::device
