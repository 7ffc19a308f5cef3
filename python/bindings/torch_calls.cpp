#include "torch_calls.h"

#include <algorithm>
#include <cmath>

#include "arrays.h"
#include "calls.h"
#include "convert.h"
#include "ops/common.h"
#include "ops/lookalikes.h"
#include "watch.h"

namespace tegula::python {
namespace {

nb::module_ calls() { return nb::module_::import_("tegula._torch_calls"); }

/// Its `__init__` may still be running, and defines `compile` late.
bool is_torch_loaded() {
  const nb::handle torch = loaded_module("torch");
  return torch.is_valid() && nb::hasattr(torch, "compile");
}

/// That has no meaning without jit, and so keeps Tegula's own.
bool is_tile_code() { return Trace::current().scope()->is_tile_code; }

/// Whether the user's line runs on PyTorch's tensors, under the setting that `test` asks about.
bool follows_setting(const char* test) {
  return OpScope::origin() == nullptr && !is_tile_code() && is_torch_loaded() &&
         !is_in_our_code() && nb::cast<bool>(calls().attr(test)()) && is_called_from_torch();
}

nb::object get_attribute(nb::pointer_and_handle<Tensor> self, const nb::str& name) {
  const std::string spelled = to_text(name);
  const bool is_torchs = !spelled.starts_with('_') && is_torch_loaded() &&
                         nb::hasattr(loaded_module("torch").attr("Tensor"), name);
  if (is_torchs) {
    const OpScope scope(here(spelled));
    Trace::require_current(self.p->state().trace.get(), "tensor");
  }
  if (Watch* watch = Watch::following(); watch != nullptr && !is_torchs &&
                                         !spelled.starts_with('_') && !is_in_our_code() &&
                                         running_package() != "torch")
    watch->presumptions().note_missing(spelled, here("getattr"));
  if (!is_torchs || !is_called_from_torch()) {
    const std::string message =
        text("a traced tensor has no attribute '", spelled, "'",
             is_torchs ? ", unless the function is given PyTorch's tensors" : "");
    throw nb::attribute_error(message.c_str());
  }
  if (PyCallable_Check(nb::object(loaded_module("torch").attr("Tensor").attr(name)).ptr()) == 0) {
    const OpScope scope(here(spelled));
    return calls().attr("read_property")(self.h, name);
  }
  return nb::cpp_function([tensor = nb::borrow(self.h), spelled](const nb::args& arguments,
                                                                 const nb::kwargs& keywords) {
    return call_torch_method(tensor, spelled.c_str(), arguments, keywords);
  });
}

/// Only `x.data += y` sets one, to the view that it has just updated.
void set_attribute(const Tensor& self, const nb::str& name, nb::handle value) {
  const OpScope scope(here("setattr"));
  const Tensor* given = nb::isinstance<Tensor>(value) ? nb::inst_ptr<Tensor>(value) : nullptr;
  if (to_text(name) == "data" && given != nullptr &&
      given->state().storage == self.state().storage && given->state().view == self.state().view)
    return;
  throw nb::attribute_error(
      OpScope::describe(text("the attribute '", to_text(name), "' of a traced tensor cannot be set",
                             to_text(name) == "data" ? ". Use x.data.copy_(y)" : ""))
          .c_str());
}

void def_helpers(nb::module_& module) {
  module.def(
      "here",
      [](nb::handle op) {
        const OpScope scope(here(to_text(op)));
        const ir::Origin origin = *OpScope::origin();
        return nb::make_tuple(from_text(origin.op), from_text(origin.file), origin.line);
      },
      "The op that the user called, by default the given one, with its file and line.");
  module.def(
      "as_lookalike",
      [](const Tensor& value, const Tensor& source, nb::handle as_view) {
        if (value.state().storage == source.state().storage) return to_python(value);
        return to_python(
            ops::as_lookalike(clone(value), source, ops::ViewIn::PyTorch, to_text(as_view)));
      },
      "`value`, which in PyTorch may be a view of `source`. See src/ops/lookalikes.h.");
  module.def(
      "as_itself_or_copy", [](const Tensor& x) { return to_python(ops::as_itself_or_copy(x)); },
      "For a call that in PyTorch gives one or the other, as the strides have it.");
  module.def("is_wholly_valid",
             [](const Tensor& x) { return ops::is_wholly_valid(ops::traced(x)); });
  module.def("traces_for_device", [] { return torch::TracedPlace::is_device; });
  module.def("traced_gpu", [] {
    const Device device = Trace::current().device();
    return device.is_cuda() ? nb::object(nb::int_(device.cuda_index)) : nb::none();
  });
  module.def(
      "example_of",
      [](const Scalar& number) {
        const std::optional<int64_t> bits = Trace::current().example(ops::expr_of(number));
        return bits ? number_to_python(number.state().kind, *bits) : nb::none();
      },
      "Its value in the call being traced, with no guard. None if it depends on data.");
  module.def(
      "depend_on",
      [](nb::handle setting) {
        if (Watch* watch = Watch::current()) watch->depend_on(setting);
      },
      "Guards the trace on what `setting()` gives outside the function. It must outlive the "
      "trace.");
  module.def(
      "take_parsed_integers",
      [] {
        if (Watch* watch = Watch::current()) watch->drop_parsed_integers();
      },
      "Says that the call of PyTorch's that has just begun will not use what `__index__` gave it.");
}

}  // namespace

bool is_called_from_torch() { return is_torch_loaded() && !Trace::current().follows_numpy(); }

bool means_torchs() { return Trace::is_active() && !is_tile_code() && is_called_from_torch(); }

bool is_autocast(std::string_view method) {
  static constexpr auto kEverywhere = std::to_array<std::string_view>({"matmul", "prelu", "prod"});
  static constexpr auto kOnGpu = std::to_array<std::string_view>(
      {"acos",       "asin",  "atan2", "cosh",    "cumprod", "cumsum",      "exp",       "expm1",
       "index_put",  "log",   "log10", "log1p",   "log2",    "log_softmax", "logsumexp", "pow",
       "reciprocal", "rsqrt", "sinh",  "softmax", "sum",     "tan"});
  if (!Trace::is_active()) return false;
  const bool may_be_cast =
      std::ranges::count(kEverywhere, method) > 0 ||
      (Trace::current().device().is_cuda() && std::ranges::count(kOnGpu, method) > 0);
  return may_be_cast && follows_setting("is_autocast");
}

bool is_torchs_root(std::string_view method, const nb::tuple& arguments, const nb::dict& keywords) {
  if (method != "pow" || arguments.size() != 1 || !keywords.empty()) return false;
  const nb::handle exponent = arguments[0];
  return PyFloat_Check(exponent.ptr()) && std::abs(PyFloat_AsDouble(exponent.ptr())) == 0.5 &&
         !is_in_our_code() && means_torchs();
}

bool takes_default_dtype(const Tensor& self, nb::handle others, nb::handle result) {
  const auto is_wide = [](nb::handle x) {
    return nb::isinstance<Tensor>(x) && nb::cast<const Tensor&>(x).dtype() == float32;
  };
  if (is_float(self.dtype()) || !is_wide(result)) return false;
  for (const nb::handle other : others) {
    if (is_wide(other)) return false;
  }
  return follows_setting("has_other_default_dtype");
}

std::vector<nb::object> with_autocast(nb::handle function, std::span<const nb::object> values) {
  std::vector<nb::object> cast(values.begin(), values.end());
  if (!is_torch_loaded() || !Trace::is_active() || is_tile_code()) return cast;
  nb::list given;
  for (const nb::object& value : values) given.append(value);
  const nb::dict dtypes = nb::borrow<nb::dict>(calls().attr("autocast_dtypes")(function, given));
  if (dtypes.empty() || !is_called_from_torch()) return cast;
  for (const auto [place, dtype] : dtypes) {
    nb::object& value = cast[nb::cast<size_t>(place)];
    value = to_python(nb::cast<Tensor>(value).to(Convert<DType>::from(dtype, "dtype")));
  }
  return cast;
}

nb::object call_torch_method(nb::handle self, const char* name, const nb::tuple& arguments,
                             const nb::dict& keywords) {
  const OpScope scope(here(name));
  return calls().attr("call_method")(self, name, arguments, keywords);
}

nb::object call_either_method(const std::function<nb::object()>& own, nb::handle self,
                              const char* name, const nb::tuple& arguments,
                              const nb::dict& keywords) {
  if (is_autocast(name) || is_torchs_root(name, arguments, keywords))
    return call_torch_method(self, name, arguments, keywords);
  const auto may_be_torchs = [&] {
    return Trace::is_active() && !is_in_our_code() && is_torch_loaded() &&
           nb::hasattr(loaded_module("torch").attr("Tensor"), name) && is_called_from_torch();
  };
  nb::object result;
  std::exception_ptr refusal;
  try {
    result = own();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) || !may_be_torchs()) throw;
    refusal = std::current_exception();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Type || !may_be_torchs()) throw;
    refusal = std::current_exception();
  }
  if (!refusal) {
    const bool is_cast = std::string_view(name) == "float" || std::string_view(name) == "to";
    if (is_cast || !takes_default_dtype(nb::cast<const Tensor&>(self), arguments, result) ||
        !may_be_torchs())
      return result;
  }
  try {
    return call_torch_method(self, name, arguments, keywords);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError) && !error.matches(PyExc_ValueError)) throw;
  }
  if (refusal) std::rethrow_exception(refusal);
  return result;
}

nb::object with_torch_factories(nb::handle body, const std::function<nb::object()>& call) {
  if (!is_torch_loaded()) return call();
  const auto run = [&] {
    return calls().attr("run_traced")(body, nb::cpp_function([&] { return call(); }));
  };
  if (Watch::current() != nullptr || is_ours(body)) return run();
  // A trace for fake tensors needs no guards, but must know which of PyTorch's functions is called.
  return Watch().run(body, /*uses_defaults=*/false, run);
}

void def_torch_function(nb::handle type) {
  const nb::object forward =
      nb::cpp_function([](const nb::args& arguments, const nb::kwargs& keywords) {
        return calls().attr("torch_function")(*arguments, **keywords);
      });
  type.attr("__torch_function__") = checked(PyClassMethod_New(forward.ptr()));
}

void def_torch_methods(nb::module_& module, nb::class_<Tensor>& type) {
  def_torch_function(type);
  type.def("__getattr__", get_attribute);
  type.def("__setattr__", set_attribute, nb::arg(), nb::arg().none());
  def_helpers(module);
}

}  // namespace tegula::python
