// NumPy arrays and PyTorch tensors, in and out, without a copy and without linking either.
#pragma once

#include "python.h"
#include "runtime/executable.h"

namespace tegula::python {

enum class Framework : uint8_t { NumPy, Torch };

/// An array as a call sees it.
struct Imported {
  ir::ArrayView view;
  Framework framework;
  /// Set if the view is of a converted copy, which this keeps alive.
  nb::object copy;
};

/// A NumPy array, a PyTorch tensor, or another producer of DLPack.
bool is_array(nb::handle object);
void import_array(nb::handle object, Imported& imported);
/// The Python number in a NumPy scalar; null for anything else.
nb::object numpy_scalar_value(nb::handle object);

namespace numpy {
/// Imports NumPy; everything here needs it.
void load();
bool is_array(nb::handle object);
void import_array(nb::handle object, Imported& imported);
nb::object new_array(DType dtype, std::span<const int64_t> shape, void*& data);
}  // namespace numpy

namespace torch {
bool is_tensor(nb::handle object);
void import_tensor(nb::handle object, Imported& imported);
/// Contiguous. `model`, if not null, is a contiguous tensor of the same shape and dtype.
nb::object new_tensor(DType dtype, std::span<const int64_t> shape, nb::handle model, void*& data);
/// Tells autograd that the tensor is being written.
void note_write(nb::handle tensor);
}  // namespace torch

}  // namespace tegula::python
