#include "calls.h"

#include <algorithm>
#include <map>

#include "function.h"
#include "namesakes.h"

namespace tegula::python {
namespace {

using Kind = Part::Kind;

/// What a function written in C does with its arguments.
enum class Effect : uint8_t {
  Anything,
  Nothing,
  TestsClass,
  GetsAttribute,
  GetsAllAttributes,
  SetsAttribute,
  GetsItem,
  SetsItem,
  TakesItem,
  Searches,
  Measures,
  Iterates,
  Stores,   ///< puts the others in the first
  Extends,  ///< puts their items in it
  Clears,
  GetsSetting,
  Draws,  ///< from PyTorch's generator of random numbers
};

Effect effect_named(std::string_view name) {
  static const auto& effects = *[] {
    auto* table = new std::map<std::string_view, Effect>;
    const auto add = [&](Effect effect, std::initializer_list<std::string_view> names) {
      for (const std::string_view each : names) table->emplace(each, effect);
    };
    add(Effect::Nothing, {"issubclass", "type", "id", "callable", "super"});
    add(Effect::TestsClass, {"isinstance"});
    add(Effect::GetsAttribute, {"getattr", "hasattr", "__getattribute__"});
    add(Effect::GetsAllAttributes, {"operator.attrgetter", "format", "__reduce_ex__"});
    add(Effect::SetsAttribute, {"setattr", "delattr", "__setattr__", "__delattr__"});
    add(Effect::GetsItem, {"get", "getitem", "__getitem__"});
    add(Effect::SetsItem, {"setitem", "__setitem__"});
    add(Effect::TakesItem, {"pop", "setdefault"});
    add(Effect::Searches, {"__contains__"});
    add(Effect::Measures, {"len", "__len__"});
    add(Effect::Iterates, {"enumerate", "zip", "reversed", "iter", "list", "tuple", "keys",
                           "values", "items", "copy"});
    add(Effect::Stores, {"append", "appendleft", "insert", "add"});
    add(Effect::Extends, {"extend", "update"});
    add(Effect::Clears, {"clear"});
    add(Effect::GetsSetting, {"is_grad_enabled", "is_inference_mode_enabled", "is_autocast_enabled",
                              "get_autocast_dtype", "get_default_dtype"});
    add(Effect::Draws, {"rand", "randn", "randint", "randperm"});
    return table;
  }();
  const auto found = effects.find(name);
  return found == effects.end() ? Effect::Anything : found->second;
}

std::string module_of(nb::handle globals) {
  const nb::handle name = PyDict_GetItemString(globals.ptr(), "__name__");
  return name.is_valid() ? to_text(name) : "";
}

std::string package_of(nb::handle globals) {
  const std::string module = module_of(globals);
  return module.substr(0, module.find('.'));
}

bool is_partial(nb::handle object) { return derives_from(object, "functools.partial"); }

/// The object of a bound method that is written in C, or null.
nb::object owner_of(nb::handle callable) {
  if (!PyCFunction_Check(callable.ptr()) && !derives_from(callable, "method-wrapper")) return {};
  nb::object self = callable.attr("__self__");
  return self.is_none() || PyModule_Check(self.ptr()) ? nb::object() : self;
}

/// For code that is not followed, and may do anything with its arguments, such as call them.
void note_anything(Accesses& accesses, std::span<const nb::object> arguments) {
  for (const nb::object& argument : arguments) {
    accesses.read_code(argument);
    const nb::object owner = owner_of(argument);
    accesses.use(owner.is_valid() ? owner : argument);
    accesses.change(owner.is_valid() ? owner : argument);
  }
}

/// `torch.autograd.Function.apply` would take traced tensors for constants, and drop its backward.
void refuse_own_backward(Accesses& accesses, nb::handle callee,
                         std::span<const nb::object> arguments) {
  if (!PyMethod_Check(callee.ptr()) && !PyCFunction_Check(callee.ptr())) return;
  if (!derives_from(callee.attr("__self__"), "FunctionMeta") ||
      to_text(nb::getattr(callee, "__name__", nb::none())) != "apply" ||
      std::ranges::none_of(arguments, [](nb::handle x) { return nb::isinstance<Tensor>(x); }))
    return;
  const nb::object is_enabled = loaded_module("torch").attr("is_grad_enabled");
  accesses.depend_on(is_enabled);
  if (!nb::cast<bool>(is_enabled())) return;
  const OpScope scope(here("apply"));
  reject(ErrorKind::Trace,
         "a trace cannot hold the backward of a torch.autograd.Function. Call it outside the jit "
         "function, or write it with tg.custom_vjp or detach()");
}

/// False if the arguments are not those that a function of that name would take.
bool note_effect(Accesses& accesses, Effect effect, bool is_method,
                 std::span<const nb::object> arguments) {
  if (effect == Effect::Nothing) return true;
  if (arguments.empty()) return false;
  const nb::handle first = arguments[0];
  const std::span<const nb::object> others = arguments.subspan(1);
  const bool is_keyed = !others.empty() && is_container(first) && !is_real_array(first);
  switch (effect) {
    case Effect::TestsClass:
      if (!others.empty()) require_same_class_test(first, others[0]);
      return true;
    case Effect::GetsAttribute:
      if (others.empty()) return true;
      require_same_attribute_test(first, others[0]);
      accesses.read_attribute(first, others[0]);
      return true;
    case Effect::SetsAttribute:
      if (!others.empty()) accesses.write_attribute(first, others[0]);
      return true;
    case Effect::GetsAllAttributes:
      for (const nb::object& argument : arguments) accesses.read_all_attributes(argument);
      return false;
    case Effect::GetsItem:
      if (class_name(first) == "_contextvars.ContextVar") {
        accesses.read_computed(
            first, {Kind::Result, interned("get"), "context variable", first.attr("name")});
      }
      if (is_keyed) accesses.read_item(first, others[0]);
      return is_keyed;
    case Effect::TakesItem:
      if (!is_keyed || !PyDict_Check(first.ptr())) return false;
      accesses.read_item(first, others[0]);
      accesses.write_item(first, others[0], /*replaces=*/false);
      return true;
    case Effect::SetsItem:
      if (is_keyed) accesses.write_item(first, others[0]);
      return is_keyed;
    case Effect::Searches:
      if (is_keyed) accesses.search(first, others[0]);
      return is_keyed;
    case Effect::Measures:
      is_real_array(first) ? accesses.read_attribute(first, interned("shape"))
                           : accesses.measure(first);
      return true;
    case Effect::Iterates:
      for (const nb::object& argument : arguments) accesses.iterate(argument);
      return true;
    case Effect::Extends:
    case Effect::Stores:
    case Effect::Clears:
      if (!is_method || !is_container(first) || is_real_array(first)) return false;
      for (const nb::object& other : others) {
        if (effect == Effect::Extends) accesses.iterate(other);
      }
      accesses.change(first, effect == Effect::Clears);
      return true;
    default: return false;
  }
}

}  // namespace

Relevance relevance_of(nb::handle globals) {
  const std::string module = module_of(globals);
  // These only look at the user's code, to refuse it.
  if (module == "tegula._frames" || module == "tegula._dtypes") return Relevance::None;
  // These name the settings that matter themselves.
  if (module.starts_with("tegula.torch.functions") || module == "torch.amp.autocast_mode")
    return Relevance::None;
  // PyTorch's modules are followed, since they hold the user's state. Its functions hold none.
  for (const char* functions :
       {"torch.nn.functional", "torch.functional", "torch.overrides", "torch._tensor",
        "torch._jit_internal", "torch._ops", "torch._VF"}) {
    if (module == functions) return Relevance::Opaque;
  }
  const std::string package = package_of(globals);
  const auto is_among = [&](std::initializer_list<std::string_view> packages) {
    return std::ranges::find(packages, package) != packages.end();
  };
  if (is_among({"logging", "warnings", "_py_warnings", "traceback", "linecache", "importlib",
                "_frozen_importlib", "_frozen_importlib_external", "pdb", "bdb", "_weakrefset",
                "ipykernel"}))
    return Relevance::None;
  // The libraries among these keep caches, which do not change their answers.
  if (is_among(
          {"tegula", "contextlib", "functools", "re", "typing", "abc", "enum", "inspect", "numpy"}))
    return Relevance::Opaque;
  return Relevance::Followed;
}

bool is_ours(nb::handle function) {
  return PyFunction_Check(function.ptr()) &&
         package_of(PyFunction_GET_GLOBALS(function.ptr())) == "tegula";
}

std::string running_package() {
  const nb::handle globals = PyEval_GetGlobals();
  return globals.is_valid() ? package_of(globals) : "";
}

bool is_native_to_torch(nb::handle callee) {
  if (!PyCFunction_Check(callee.ptr())) return false;
  const std::string module = to_text(callee.attr("__module__"));
  return module == "torch" || module.starts_with("torch.");
}

bool note_callee(Accesses& accesses, nb::handle callee, bool uses_defaults) {
  PyObject* raw = callee.ptr();
  if (PyMethod_Check(raw)) return note_callee(accesses, PyMethod_GET_FUNCTION(raw), uses_defaults);
  if (is_partial(callee)) {
    if (uses_defaults) accesses.iterate(callee.attr("keywords"));
    return note_callee(accesses, callee.attr("func"), uses_defaults);
  }
  if (PyFunction_Check(raw)) {
    const Relevance relevance = relevance_of(PyFunction_GET_GLOBALS(raw));
    if (relevance != Relevance::Followed) return relevance == Relevance::None;
    accesses.read_code(callee, uses_defaults);
    return true;
  }
  // A jit function notes its own body.
  if (nb::isinstance<Function>(callee)) return !nb::inst_ptr<Function>(callee)->is_ours();
  const nb::object method =
      nb::borrow(PyType_Check(raw) ? accesses.read_from_class(callee, interned("__init__"))
                                   : accesses.read_from_class(callee.type(), interned("__call__")));
  return method.is_valid() && PyFunction_Check(method.ptr()) &&
         note_callee(accesses, method, /*uses_defaults=*/true);
}

void note_call(Accesses& accesses, nb::handle callee, std::vector<nb::object> arguments) {
  refuse_own_backward(accesses, callee, arguments);
  if (note_callee(accesses, callee, /*uses_defaults=*/true)) return;
  if (is_partial(callee)) {
    const nb::object given = callee.attr("args");
    for (size_t i = nb::len(given); i-- > 0;) arguments.insert(arguments.begin(), given[i]);
    for (const nb::handle value : callee.attr("keywords").attr("values")())
      arguments.push_back(nb::borrow(value));
    return note_call(accesses, callee.attr("func"), std::move(arguments));
  }
  PyObject* raw = callee.ptr();
  if (PyMethod_Check(raw)) {
    arguments.insert(arguments.begin(), nb::borrow(PyMethod_GET_SELF(raw)));
    return note_anything(accesses, arguments);
  }
  const nb::object owner = owner_of(callee);
  if (owner.is_valid()) arguments.insert(arguments.begin(), owner);
  const bool is_method = owner.is_valid() || Py_IS_TYPE(raw, &PyMethodDescr_Type) ||
                         Py_IS_TYPE(raw, &PyWrapperDescr_Type);
  std::string name =
      PyType_Check(raw) ? reinterpret_cast<PyTypeObject*>(raw)->tp_name : class_name(callee);
  if (is_method || PyCFunction_Check(raw)) name = to_text(callee.attr("__name__"));

  const Effect effect = effect_named(name);
  if (effect == Effect::GetsSetting && arguments.empty()) return accesses.depend_on(callee);
  if (effect == Effect::GetsSetting && is_native_to_torch(callee)) {
    return accesses.depend_on(
        nb::module_::import_("tegula._torch_calls").attr("setting")(callee, arguments[0]));
  }
  if (effect == Effect::Draws && !is_method) accesses.advance(callee);
  if (is_method && !arguments.empty() && is_array_metadata(name) && is_real_array(arguments[0]))
    return accesses.read_attribute(arguments[0], interned("shape"));
  if (!note_effect(accesses, effect, is_method, arguments)) note_anything(accesses, arguments);
}

}  // namespace tegula::python
