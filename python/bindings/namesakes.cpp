#include "namesakes.h"

#include <map>

#include "calls.h"
#include "convert.h"
#include "ops/common.h"
#include "ops/lookalikes.h"
#include "torch_calls.h"

namespace tegula::python {
namespace {

using ops::ViewIn;

/// One call of a method.
struct MethodCall {
  nb::handle op;
  nb::handle self;
  nb::tuple arguments;
  nb::dict keywords;

  const Tensor& tensor() const { return nb::cast<const Tensor&>(self); }
  nb::object run() const { return op(self, *arguments, **keywords); }

  /// The first argument, as NumPy's methods of an axis name it; null if there is none.
  nb::object axis() const {
    if (!arguments.empty()) return arguments[0];
    return keywords.contains("axis") ? nb::object(keywords["axis"]) : nb::object();
  }

  /// Whether the line would run as NumPy's method without `jit`.
  bool is_numpys(size_t most_arguments) const {
    for (const auto [name, value] : keywords) {
      const std::string keyword = to_text(name);
      if (keyword != "axis" && keyword != "keepdims") return false;
    }
    return arguments.size() <= most_arguments && Trace::current().follows_numpy();
  }
};

[[noreturn]] void refuse(std::string_view there, std::string_view here) {
  reject(ErrorKind::Trace, "this has two meanings. For ", there, "; for ", here);
}

nb::object total(const MethodCall& call) {
  const nb::object axis = call.axis();
  if (axis.is_valid() && is_sequence(axis) && nb::len(axis) == 0 && call.is_numpys(1))
    refuse("NumPy's, which reduces no dim, leave the call out", "all dims, give None");
  return call.run();
}

nb::object variance(const MethodCall& call) {
  if (call.arguments.size() > 1) {
    refuse("PyTorch's second argument, `unbiased`, write correction=0 or correction=1",
           "keeping the dim, write keepdim=True or keepdim=False");
  }
  if (call.is_numpys(1))
    refuse("NumPy's, which divides by n, add ddof=0", "PyTorch's n - 1, add ddof=1");
  for (const char* name : {"ddof", "unbiased"}) {
    if (!call.keywords.contains(name)) continue;
    if (call.keywords.contains("correction"))
      reject(ErrorKind::Type, "got both '", name, "' and 'correction'");
    call.keywords["correction"] = call.keywords.attr("pop")(name);
  }
  return total(call);
}

nb::object extreme(const MethodCall& call) {
  const nb::object axis = call.axis();
  if (axis.is_valid() && !axis.is_none() && !nb::isinstance<Tensor>(axis) && call.is_numpys(1)) {
    refuse("NumPy's, which gives the values alone, use amax or amin",
           "PyTorch's (values, indices), name the dim, as in dim=1");
  }
  return call.run();
}

nb::object sorted(const MethodCall& call) {
  if (call.is_numpys(1)) {
    refuse("NumPy's, which sorts in place, write x[...] = tg.sort(x).values",
           "PyTorch's (values, indices), write tg.sort(x)");
  }
  return call.run();
}

nb::object transposed(const MethodCall& call) {
  nb::object result = call.run();
  const auto dim = [&](size_t k) {
    return ops::normalize_dim(Convert<int64_t>::from(call.arguments[k], "dim"), 2);
  };
  if (call.tensor().ndim() == 2 && call.arguments.size() == 2 && dim(0) < dim(1) &&
      call.is_numpys(2))
    refuse("NumPy's, which keeps the dims in this order, leave the call out", "a swap, write x.T");
  return result;
}

nb::object chosen(const MethodCall& call) {
  const auto is_mask = [](nb::handle x) {
    return nb::isinstance<Tensor>(x) && nb::cast<const Tensor&>(x).dtype() == bool_;
  };
  const auto named = [&](const char* name) { return call.keywords.attr("get")(name); };
  const size_t count = call.arguments.size();
  const nb::object condition = count > 0 ? nb::object(call.arguments[0]) : named("condition");
  const nb::object other = count > 1 ? nb::object(call.arguments[1]) : named("other");
  if (!is_mask(condition) || other.is_none() || count + call.keywords.size() != 2)
    return call.run();
  if (count == 2 && is_mask(call.self)) {
    refuse("PyTorch's a.where(b, c), write tg.where(b, a, c)",
           "a as the condition, write tg.where(a, b, c)");
  }
  return call.op(condition, call.self, other);
}

/// A reshape is a view in both libraries, and a flatten in PyTorch, if strides can express it.
template <ViewIn kLibrary>
nb::object reshaped(const MethodCall& call) {
  nb::object result = call.run();
  const auto& copy = nb::cast<const Tensor&>(result);
  if (kLibrary == ViewIn::PyTorch && copy.ndim() == call.tensor().ndim())
    return to_python(ops::as_itself(call.tensor()));
  if (copy.state().storage->is_plain_reshape && !call.keywords.contains("valid_shape"))
    ops::note_reshape(copy, call.tensor(), kLibrary);
  return result;
}

nb::object expanded(const MethodCall& call) {
  return to_python(ops::as_lookalike(nb::cast<Tensor>(call.run()), call.tensor(), ViewIn::PyTorch,
                                     "x itself, which ops broadcast,"));
}

/// PyTorch keeps the dim for a 0-d index.
nb::object selected(const MethodCall& call) {
  nb::object result = call.run();
  if (nb::cast<const Tensor&>(result).ndim() >= call.tensor().ndim() ||
      call.arguments.size() + call.keywords.size() != 2 || !means_torchs())
    return result;
  const nb::object dim = call.arguments.empty() ? nb::object(call.keywords["dim"]) : call.axis();
  return to_python(unsqueeze(nb::cast<Tensor>(result), Convert<int64_t>::from(dim, "dim")));
}

/// `x.size` is NumPy's number of elements, and PyTorch's method.
struct SizeAttribute : Scalar {
  Tensor tensor;
};

/// Whether `test` tells the class of the caller's arrays from that of traced tensors.
template <typename Test>
bool tells_apart(const Test& test) {
  if (!Trace::is_active() || test(nb::type<Tensor>())) return false;
  const auto passes = [&](const char* library, const char* name) {
    const nb::handle module = loaded_module(library);
    return module.is_valid() && test(module.attr(name));
  };
  const bool in_numpy = passes("numpy", "ndarray");
  const bool in_torch = passes("torch", "Tensor");
  return in_numpy == in_torch ? in_torch : Trace::current().follows_numpy() == in_numpy;
}

}  // namespace

void require_same_class_test(nb::handle object, nb::handle classes) {
  const auto is_among = [&](nb::handle type) {
    const int answer = PyObject_IsSubclass(type.ptr(), classes.ptr());
    // A protocol with data members takes only instances.
    if (answer < 0) PyErr_Clear();
    return answer == 1;
  };
  const nb::handle torch = loaded_module("torch");
  if (PyTuple_CheckExact(object.ptr()) && torch.is_valid() && !is_among(object.type()) &&
      is_among(torch.attr("Size")) && running_package() != "torch" && !is_in_our_code() &&
      means_torchs()) {
    const OpScope scope(here("isinstance"));
    reject(ErrorKind::Trace,
           "a traced tensor's shape is a tuple, not a torch.Size. Test for tuple");
  }
  if (!nb::isinstance<Tensor>(object) || !tells_apart(is_among)) return;
  const OpScope scope(here("isinstance"));
  if (running_package() == "torch") {
    reject(ErrorKind::Trace, "this part of PyTorch (",
           to_text(PyDict_GetItemString(PyEval_GetGlobals(), "__name__")),
           ") tests for torch.Tensor, and a traced tensor is a tg.Tensor. Use it outside the jit "
           "function");
  }
  reject(ErrorKind::Trace,
         "a traced tensor is a tg.Tensor, so this would be false here and true without jit. Add "
         "tg.Tensor to the classes, or test for tg.Tensor alone");
}

void require_same_attribute_test(nb::handle object, nb::handle name) {
  const auto has_it = [&](nb::handle type) { return nb::hasattr(type, name); };
  if (!PyUnicode_Check(name.ptr()) || !nb::isinstance<Tensor>(object) || !tells_apart(has_it) ||
      to_text(name).starts_with('_') || is_called_from_torch())
    return;
  const OpScope scope(here("getattr"));
  reject(ErrorKind::Trace, "a traced tensor has no `", to_text(name),
         "`, though the array that it stands for has. Read it in the caller, and pass the answer");
}

void note_identity_test(Presumptions& presumptions, nb::handle a, nb::handle b) {
  if (a.is(b) || !Trace::is_active()) return;
  if (nb::isinstance<Tensor>(a) && nb::isinstance<Tensor>(b) && running_package() != "torch") {
    if (ops::may_be_one_tensor(nb::cast<const Tensor&>(a), nb::cast<const Tensor&>(b)) &&
        !is_in_our_code() && means_torchs()) {
      const OpScope scope(here("is"));
      reject(ErrorKind::Trace,
             "these are two tensors here, but may be one in PyTorch. Compare their dtypes, or test "
             "in the caller");
    }
    return presumptions.note_distinct(here("is"));
  }
  if (b.is(nb::type<Tensor>())) std::swap(a, b);
  if (!a.is(nb::type<Tensor>()) || !tells_apart([&](nb::handle type) { return type.is(b); }))
    return;
  const OpScope scope(here("is"));
  reject(ErrorKind::Trace, "the type of a traced tensor is tg.Tensor. Test the type in the caller");
}

void def_namesakes(nb::module_& module, nb::class_<Tensor>& type) {
  using Method = nb::object (*)(const MethodCall&);
  const std::map<std::string, Method> namesakes = {{"sum", total},
                                                   {"prod", total},
                                                   {"mean", total},
                                                   {"var", variance},
                                                   {"max", extreme},
                                                   {"min", extreme},
                                                   {"sort", sorted},
                                                   {"transpose", transposed},
                                                   {"where", chosen},
                                                   {"index_select", selected},
                                                   {"reshape", reshaped<ViewIn::Both>},
                                                   {"flatten", reshaped<ViewIn::PyTorch>},
                                                   {"expand", expanded}};
  for (const auto [key, value] : nb::borrow<nb::dict>(module.attr("ops"))) {
    const std::string name = to_text(key);
    const nb::object first_type = nb::list(value.attr("__annotations__").attr("values")())[0];
    if (to_text(first_type) != "Operand" || name == "view") continue;
    const nb::handle op = forever(nb::borrow(value));
    const Method method = namesakes.contains(name) ? namesakes.at(name) : nullptr;
    type.def(
        name.c_str(),
        [=](nb::pointer_and_handle<Tensor> self, const nb::args& arguments,
            const nb::kwargs& keywords) {
          const auto own = [&] {
            const OpScope scope(here(name));
            ops::traced(*self.p);
            const MethodCall call{
                op, self.h, arguments,
                nb::steal<nb::dict>(checked(PyDict_Copy(keywords.ptr())).release())};
            return method != nullptr ? method(call) : call.run();
          };
          return call_either_method(own, self.h, name.c_str(), arguments, keywords);
        },
        to_text(op.attr("__doc__")).c_str());
  }

  nb::class_<SizeAttribute, Scalar>(type, "_Size")
      .def(
          "__call__",
          [](const SizeAttribute& self, nb::handle dim) {
            const OpScope scope(here("size"));
            return dim.is_none() ? to_python(self.tensor.shape())
                                 : to_python(self.tensor.size(Convert<int64_t>::from(dim, "dim")));
          },
          nb::arg("dim") = nb::none());
  type.def_prop_ro(
      "size", [](const Tensor& self) { return SizeAttribute{self.numel(), self}; },
      "The number of elements; or when called, the size of one dim, or the shape.");
  type.def_prop_ro("dtype", [](const Tensor& self) {
    const nb::handle own = dtype_object(self.dtype());
    if (!Trace::is_active() || is_in_our_code()) return nb::borrow(own);
    return nb::module_::import_("tegula._dtypes")
        .attr("as_read")(own, nb::cpp_function(is_called_from_torch));
  });
}

}  // namespace tegula::python
