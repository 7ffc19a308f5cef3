// The Python face of a traced tensor.
#include "arrays.h"
#include "convert.h"
#include "namesakes.h"
#include "ops/common.h"
#include "ops/lookalikes.h"
#include "subscripts.h"
#include "torch_calls.h"

namespace tegula::python {
namespace {

using Binary = Tensor (*)(In, In);

/// Beside floats, as in NumPy, an integer may have any number of bits.
Operand operand_beside(const Tensor& tensor, nb::handle other) {
  int overflow = 0;
  if (is_float(tensor.dtype()) && PyLong_Check(other.ptr()))
    PyLong_AsLongLongAndOverflow(other.ptr(), &overflow);
  return Convert<Operand>::from(overflow != 0 ? nb::float_(other) : other, "the other operand");
}

/// Defines `__name__`, `__rname__` and `__iname__`, or only the first for a comparison.
void def_operator(nb::class_<Tensor>& type, const std::string& name, const char* op_name, Binary op,
                  bool compares = false) {
  const auto method = [&](const std::string& prefix, Tensor (*call)(Binary, In, In)) {
    type.def(
        text("__", prefix, name, "__").c_str(),
        [=](nb::pointer_and_handle<Tensor> self, nb::handle other) -> nb::object {
          // `x == None` must stay false, as it is in PyTorch.
          if (compares && other.is_none()) return nb::not_implemented();
          const auto own = [&] {
            const OpScope scope(here(op_name));
            const Tensor result = call(op, *self.p, operand_beside(*self.p, other));
            return prefix == "i" ? nb::borrow(self.h) : to_python(result);
          };
          // PyTorch's differ under autocast, and its product takes wide integers.
          if (prefix == "r" && name == "pow" && is_autocast(name))
            return call_torch_method(self.h, "__rpow__", nb::make_tuple(other));
          // PyTorch has no `@=`, so there Python assigns the result of `@`.
          if (prefix == "i" && name == "matmul" && means_torchs()) return nb::not_implemented();
          const nb::tuple others = nb::make_tuple(other);
          if (prefix.empty() && (name == "matmul" || name == "pow"))
            return call_either_method(own, self.h, op_name, others);
          if (prefix == "i" && is_torchs_root(name, others))
            return call_torch_method(self.h, "pow_", others);
          nb::object result = own();
          if (!takes_default_dtype(*self.p, others, result)) return result;
          return call_torch_method(self.h, text("__", prefix, name, "__").c_str(), others);
        },
        nb::arg().none());
  };
  method("", [](Binary f, In self, In other) { return f(self, other); });
  if (compares) return;
  method("r", [](Binary f, In self, In other) { return f(other, self); });
  method("i", [](Binary f, In self, In other) {
    Tensor result = update_(self, f(self, other));
    ops::note_update(result.state());
    return result;
  });
}

void def_operators(nb::class_<Tensor>& type) {
  def_operator(type, "add", "add", operator+);
  def_operator(type, "sub", "sub", operator-);
  def_operator(type, "mul", "mul", operator*);
  def_operator(type, "truediv", "div", operator/);
  def_operator(type, "matmul", "matmul", [](In a, In b) { return matmul(a, b); });
  def_operator(type, "floordiv", "floor_divide", floor_divide);
  def_operator(type, "mod", "remainder", operator%);
  def_operator(type, "pow", "pow", [](In x, In y) { return pow(x, y); });
  def_operator(type, "and", "bitwise_and", operator&);
  def_operator(type, "or", "bitwise_or", operator|);
  def_operator(type, "xor", "bitwise_xor", operator^);
  def_operator(type, "lshift", "bitwise_left_shift", operator<<);
  def_operator(type, "rshift", "bitwise_right_shift", operator>>);
  def_operator(type, "eq", "eq", operator==, true);
  def_operator(type, "ne", "ne", operator!=, true);
  def_operator(type, "lt", "lt", operator<, true);
  def_operator(type, "le", "le", operator<=, true);
  def_operator(type, "gt", "gt", operator>, true);
  def_operator(type, "ge", "ge", operator>=, true);
}

/// `method`, with errors that name `op` and the user's line.
template <typename Method>
auto as_op(const char* op, Method method) {
  return [=](const Tensor& self) {
    const OpScope scope(here(op));
    return to_python(method(self));
  };
}

void def_refusals(nb::class_<Tensor>& type) {
  const auto refuse = [&](const char* method, const char* op, const char* why) {
    type.def(method, [=](const Tensor& self, const nb::args& /*arguments*/,
                         const nb::kwargs& /*keywords*/) {
      const OpScope scope(here(op));
      Trace::require_current(self.state().trace.get(), "tensor");
      reject(ErrorKind::Trace, "a traced tensor (", ops::describe(self.state()),
             ") has no values while its function is traced, so ", why);
    });
  };
  refuse("__bool__", "bool",
         "Python's if, while, and, or, not, min and max cannot use it. Use tg.where, &, |, ~, "
         "tg.minimum, tg.maximum or `with tg.when(cond):`");
  for (const char* method : {"__int__", "__float__", "__index__", "item", "tolist"}) {
    refuse(method, "item", "it cannot become a Python number. Use tg ops on it, or return it");
  }
  for (const char* method : {"__array__", "numpy"})
    refuse(method, "numpy", "NumPy cannot use it. Use tg ops on it, or return it");
  type.def("view", [](nb::handle self, const nb::args& arguments, const nb::kwargs& keywords) {
    const OpScope scope(here("view"));
    ops::traced(nb::cast<const Tensor&>(self));
    if (is_called_from_torch()) return call_torch_method(self, "view", arguments, keywords);
    reject(ErrorKind::Type,
           "x.view is PyTorch's, and this function was not given PyTorch's tensors. Use "
           "x.reshape(shape) for a new shape, tg.bitcast(x, dtype) for a new dtype, or tg.view(x, "
           "shape, offsets) for a window");
  });
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor> type(module, "Tensor",
                          "Stands for an array while a jit function is traced. Every op that takes "
                          "a tensor first is also a method.");
  def_operators(type);
  def_refusals(type);
  // Makes NumPy's operators leave the work to ours.
  type.attr("__array_ufunc__") = nb::none();

  type.def_prop_ro("ndim", &Tensor::ndim)
      .def_prop_ro(
          "shape", [](const Tensor& self) { return to_python(self.shape()); },
          "Ints, and `Scalar`s for run-time sizes.")
      .def_prop_ro(
          "valid_shape", [](const Tensor& self) { return to_python(self.valid_shape()); },
          "The leading box within `shape` that ops see.")
      .def_prop_ro("T", as_op("T", [](const Tensor& self) { return self.T(); }),
                   "A view with all dims reversed.")
      .def_prop_ro("mT", as_op("mT", [](const Tensor& self) { return self.mT(); }),
                   "A view with the last two dims swapped.")
      .def(
          "numel", [](const Tensor& self) { return to_python(self.numel()); },
          "The number of elements.")
      .def(
          "float",
          [](nb::pointer_and_handle<Tensor> self, const nb::kwargs& keywords) {
            const auto own = [&] {
              const OpScope scope(here("cast"));
              if (!keywords.empty()) reject(ErrorKind::Type, "takes no arguments");
              return to_python(self.p->to(float32));
            };
            return call_either_method(own, self.h, "float", nb::tuple(), keywords);
          },
          "A cast to float32.")
      .def(
          "to",
          [](nb::pointer_and_handle<Tensor> self, const nb::args& arguments,
             const nb::kwargs& keywords) {
            const auto own = [&] {
              const OpScope scope(here("cast"));
              const nb::object dtype =
                  arguments.empty() ? keywords.attr("get")("dtype") : arguments[0];
              if (arguments.size() + keywords.size() != 1)
                reject(ErrorKind::Type, "takes one dtype or tensor");
              return to_python(self.p->to(nb::isinstance<Tensor>(dtype)
                                              ? nb::cast<Tensor>(dtype).dtype()
                                              : Convert<DType>::from(dtype, "dtype")));
            };
            return call_either_method(own, self.h, "to", arguments, keywords);
          },
          "A cast, with the default rounding.")
      .def("__neg__", as_op("neg", neg))
      .def("__pos__", as_op("pos", ops::as_itself))
      .def("__abs__", as_op("abs", [](const Tensor& self) { return abs(self); }))
      .def("__invert__", as_op("bitwise_not", bitwise_not))
      .def("__len__",
           as_op("len", [](const Tensor& self) { return Scalar(self.size(0).as_int()); }))
      .def("__iter__",
           as_op("iter",
                 [](const Tensor& self) {
                   std::vector<Tensor> rows;
                   for (int64_t i = 0, count = self.size(0).as_int(); i < count; ++i)
                     rows.push_back(self.ndim() == 1 ? ops::as_element(self[i]) : self[i]);
                   return nb::object(nb::iter(to_python(rows)));
                 }))
      .def("__hash__",
           [](const Tensor& self) { return std::hash<const void*>()(&self.state()) >> 4; })
      .def("__repr__",
           [](const Tensor& self) {
             return from_text(text("Tensor(", ops::describe(self.state()), ")"));
           })
      .def("__getitem__", get_item, nb::arg().none())
      .def("__setitem__", set_item, nb::arg().none(), nb::arg().none());
  def_namesakes(module, type);
  def_torch_methods(module, type);
}

}  // namespace tegula::python
