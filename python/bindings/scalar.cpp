// The Python face of a run-time scalar. It stands in for an int, a float or a bool.
#include "convert.h"
#include "tegula/compose.h"
#include "torch_calls.h"
#include "watch.h"

namespace tegula::python {
namespace {

using Binary = Scalar (*)(const Scalar&, const Scalar&);

/// The plain Python number of the call being traced, behind a guard.
nb::object value_of(const Scalar& scalar) {
  const OpScope scope(here("scalar"));
  if (Watch* watch = Watch::current()) watch->note_needed(scalar, *OpScope::origin());
  if (scalar.is_float()) return nb::float_(scalar.as_double());
  return number_to_python(scalar.state().kind, scalar.as_int());
}

nb::object plain(nb::handle number) {
  return nb::isinstance<Scalar>(number) ? value_of(nb::cast<const Scalar&>(number))
                                        : nb::borrow(number);
}

/// What `traced` gives; or where that leaves int64, what Python's own operator `name` does.
template <typename Traced, typename... Handles>
nb::object traced_or_plain(const std::string& name, const Traced& traced, Handles... operands) {
  const OpScope scope(here(name));
  try {
    return traced();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Overflow) throw;
  }
  return nb::module_::import_("operator").attr(text("__", name, "__").c_str())(plain(operands)...);
}

void def_operator(nb::class_<Scalar>& type, const std::string& name, Binary op,
                  bool compares = false) {
  for (const bool reflected : {false, true}) {
    if (reflected && compares) continue;
    type.def(
        text(reflected ? "__r" : "__", name, "__").c_str(),
        [=](nb::handle self, nb::handle other) {
          const nb::handle left = reflected ? other : self;
          const nb::handle right = reflected ? self : other;
          const auto traced = [&]() -> nb::object {
            const std::optional<Scalar> a = scalar_from(left);
            const std::optional<Scalar> b = scalar_from(right);
            return a && b ? to_python(op(*a, *b)) : nb::not_implemented();
          };
          return traced_or_plain(name, traced, left, right);
        },
        nb::arg().none());
  }
}

}  // namespace

void bind_scalar(nb::module_& module) {
  nb::class_<Scalar> type(
      module, "Scalar",
      "A size or a float argument while a jit function is traced. Arithmetic and comparisons keep "
      "it a "
      "run-time value; where Python needs the number, the function specialises on it.");
  def_operator(type, "add", operator+);
  def_operator(type, "sub", operator-);
  def_operator(type, "mul", operator*);
  def_operator(type, "truediv", operator/);
  def_operator(type, "floordiv", floor_divide);
  def_operator(type, "mod", operator%);
  def_operator(type, "pow", pow);
  def_operator(type, "and", operator&);
  def_operator(type, "or", operator|);
  def_operator(type, "xor", operator^);
  def_operator(type, "eq", operator==, true);
  def_operator(type, "ne", operator!=, true);
  def_operator(type, "lt", operator<, true);
  def_operator(type, "le", operator<=, true);
  def_operator(type, "gt", operator>, true);
  def_operator(type, "ge", operator>=, true);

  const auto unary = [&](const char* name, nb::object (*op)(const Scalar&)) {
    type.def(text("__", name, "__").c_str(), [=](nb::pointer_and_handle<Scalar> self) {
      return traced_or_plain(name, [&] { return op(*self.p); }, self.h);
    });
  };
  unary("neg", [](const Scalar& self) { return to_python(-self); });
  unary("pos", [](const Scalar& self) { return to_python(self * 1); });
  unary("abs", [](const Scalar& self) { return to_python(abs(self)); });
  unary("bool", [](const Scalar& self) { return nb::object(nb::bool_(static_cast<bool>(self))); });
  unary("index", [](const Scalar& self) {
    Watch* watch = Watch::current();
    const std::optional<int64_t> parsed = watch == nullptr ? std::nullopt : watch->parse(self);
    return parsed ? nb::int_(*parsed) : checked(PyNumber_Index(value_of(self * 1).ptr()));
  });

  // The rest need the number.
  for (const char* name :
       {"__int__", "__float__", "__hash__", "__round__", "__floor__", "__ceil__", "__trunc__",
        "__invert__", "__str__", "__format__", "is_integer", "bit_length"}) {
    type.def(name, [=](const Scalar& self, const nb::args& arguments) {
      return value_of(self).attr(name)(*arguments);
    });
  }
  for (const std::string name : {"lshift", "rshift", "divmod"}) {
    const auto apply =
        name == "divmod" ? PyNumber_Divmod : (name == "lshift" ? PyNumber_Lshift : PyNumber_Rshift);
    type.def(text("__", name, "__").c_str(), [=](const Scalar& self, nb::handle other) {
      return nb::isinstance<Tensor>(other) ? nb::not_implemented()
                                           : checked(apply(value_of(self).ptr(), other.ptr()));
    });
    type.def(text("__r", name, "__").c_str(), [=](const Scalar& self, nb::handle other) {
      return checked(apply(other.ptr(), value_of(self).ptr()));
    });
  }
  type.def("__array__",
           [](const Scalar& self, const nb::args& arguments, const nb::kwargs& /*keywords*/) {
             return nb::module_::import_("numpy").attr("array")(value_of(self), *arguments);
           });
  type.attr("__array_priority__") = 1000;
  def_torch_function(type);
  module.def(
      "read_integer", [](const Tensor& x) { return to_python(Scalar(x)); },
      "The value of a traced 0-d tensor, as a size.");
  module.def(
      "floor_to_integer", [](const Scalar& x) { return to_python(floor_to_integer(x)); },
      "`math.floor`, without specialising.");

  // So that `isinstance(eps, float)` takes the branch that it would take without tracing.
  type.def("__getattribute__", [](nb::pointer_and_handle<Scalar> self, const nb::str& name) {
    // PyTorch would take it for the whole shape in `torch.zeros(n, 3)`, and refuse the 3.
    const Watch* watch = Watch::current();
    if (name.equal(nb::str("__torch_function__")) && !self.p->is_float() &&
        (watch == nullptr || !watch->parses_fixed_arguments()))
      throw nb::attribute_error("__torch_function__");
    if (!name.equal(nb::str("__class__")))
      return checked(PyObject_GenericGetAttr(self.h.ptr(), name.ptr()));
    return nb::borrow(number_to_python(self.p->state().kind, 0).type());
  });
  type.def("__repr__", [](const Scalar& self) {
    const ScalarState& state = self.state();
    const std::optional<int64_t> example =
        state.trace ? state.trace->example(state.value) : state.value.constant();
    return from_text(
        text("Scalar(", example ? to_text(number_to_python(state.kind, *example)) : "?", ")"));
  });
}

}  // namespace tegula::python
