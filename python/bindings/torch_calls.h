// Hands the calls of PyTorch's functions and methods on traced tensors to tegula/_torch_calls.py.
// Nothing here imports PyTorch.
#pragma once

#include "python.h"

namespace tegula::python {

/// Whether the traced function was given PyTorch's tensors.
bool is_called_from_torch();
/// The same outside tile loops, where a spelling that both have takes PyTorch's meaning.
bool means_torchs();

/// Whether the user's line runs under an autocast that may cast the operands of this method.
bool is_autocast(std::string_view method);

/// Whether this is a power that PyTorch takes by a square root, which differs at -0 and -inf.
bool is_torchs_root(std::string_view method, const nb::tuple& arguments,
                    const nb::dict& keywords = {});

/// Whether `result` is the f32 that integers give, where PyTorch's default dtype is another.
bool takes_default_dtype(const Tensor& self, nb::handle others, nb::handle result);

/// The values of the parameters of a function of `tg.nn`, as autocast would have them.
std::vector<nb::object> with_autocast(nb::handle function, std::span<const nb::object> values);

/// What PyTorch's method of this name does.
nb::object call_torch_method(nb::handle self, const char* name, const nb::tuple& arguments,
                             const nb::dict& keywords = {});

/// Tegula's method `own`; or PyTorch's, where a setting of its changes the dtype, and for arguments
/// that only it takes.
nb::object call_either_method(const std::function<nb::object()>& own, nb::handle self,
                              const char* name, const nb::tuple& arguments,
                              const nb::dict& keywords = {});

/// Makes `call`, of the traced function `body`. Meanwhile `torch.zeros` and the like are traced
/// too.
nb::object with_torch_factories(nb::handle body, const std::function<nb::object()>& call);

/// Makes PyTorch pass on each call that has an instance among its arguments.
void def_torch_function(nb::handle type);
/// Adds the methods that only PyTorch has, and to `module` what their lowering needs.
void def_torch_methods(nb::module_& module, nb::class_<Tensor>& type);

}  // namespace tegula::python
