#include "function.h"

#include <nanobind/stl/optional.h>

#include "convert.h"
#include "host.h"
#include "plan.h"
#include "runtime/devices.h"

namespace tegula::python {
namespace {

/// `seeds`, with each int of 2^63 or more replaced by the int64 that has its bits.
nb::object as_signed(nb::handle seeds) {
  if (is_sequence(seeds)) {
    nb::list items;
    for (const nb::handle item : seeds)
      items.append(is_sequence(item) ? nb::borrow(item) : as_signed(item));
    return items;
  }
  const std::optional<Scalar> number = scalar_from(seeds);
  if (!number || !number->state().beyond_int64) return nb::borrow(seeds);
  return nb::int_(number->state().value.constant_term());
}

}  // namespace

/// One call of a Function.
class Call {
 public:
  Call(nb::handle self, PyObject* arguments, PyObject* keywords)
      : self_(self), function_(*nb::inst_ptr<Function>(self)) {
    blaming_caller("", [&] { function_.parameters_.bind(arguments, keywords, slots_); });
  }

  /// Inside a trace: the body runs on the arguments as they are.
  nb::object run_inline() const {
    std::vector<nb::object> values;
    for (PyObject* value : slots_.values.span()) values.push_back(nb::borrow(value));
    return run_body(values);
  }

  /// Outside a trace.
  nb::object run_or_differentiate() {
    take_leaves(function_.is_differentiable_);
    if (!leaves_.needs_gradients()) return run(find());
    nb::dict arguments;
    for (const Parameter& parameter : function_.parameters_.list)
      arguments[parameter.name] = nb::handle(slots_.values[arguments.size()]);
    return nb::module_::import_("tegula.torch._functional")
        .attr("call")(from_text(function_.name_), arguments);
  }

  const Variant& select() {
    take_leaves();
    return find();
  }

  const Variant& find() {
    const size_t hash = leaves_.hash();
    // Comparing keys may run Python code, and with it other threads, so no iterator is held.
    SmallBuffer<const Function::Specialization*, 4> candidates;
    for (auto [it, end] = function_.specializations_.equal_range(hash); it != end; ++it)
      candidates.append() = &it->second;
    for (const Function::Specialization* candidate : candidates.span()) {
      if (leaves_.matches(candidate->key)) specialization_ = candidate;
    }
    if (specialization_ == nullptr) {
      Function::Specialization fresh{leaves_.key(),
                                     std::make_shared<Dispatcher>(function_.dynamic_)};
      specialization_ = &function_.specializations_.emplace(hash, std::move(fresh))->second;
    }
    const Variant* found = specialization_->dispatcher->find(leaves_.arguments(), symbols_);
    return found != nullptr ? *found : trace();
  }

  void require_fit(const Plan& plan) {
    take_leaves();
    if (!leaves_.matches(plan.key))
      reject_plan_call("they nest differently, or one that it specialised on has another value");
    bind_plan_call(*plan.variant, plan.argument_kinds, plan.argument_kinds, leaves_.arguments(),
                   symbols_);
  }

  Plan plan(const Variant& selected, const std::string& target) const {
    std::shared_ptr<const Variant> variant(specialization_->dispatcher, &selected);
    if (!target.empty()) variant = variant->retargeted(target);
    compile(*variant);
    return {nb::borrow(self_), specialization_->key, variant, leaves_.argument_kinds()};
  }

  nb::object run(const Variant& variant) {
    compile(variant);
    return with_host(variant, [&](Host& host) {
      variant.run(leaves_.arguments().arrays, symbols_.data(), host);
    });
  }

  nb::object calculate(const Variant& variant) {
    return with_host(variant, [&](Host& host) {
      variant.calculate(leaves_.arguments().arrays, symbols_, host);
    });
  }

  void verify(const Variant& variant) const {
    const Stream stream = leaves_.choose_stream();
    const nb::gil_scoped_release unlocked;
    variant.verify(leaves_.arguments(), stream);
  }

  double seconds(const Variant& variant) const {
    const Stream stream = leaves_.choose_stream();
    const nb::gil_scoped_release unlocked;
    return variant.seconds_for(leaves_.arguments(), stream);
  }

  nb::object hardware() {
    take_leaves();
    return from_text(backend_for(leaves_.arguments().device())->name());
  }

 private:
  /// Also notes the arguments, for the next trace to be compared with.
  std::string why_traced() const {
    // A copy, since comparing keys may run Python code, and with it other threads.
    const std::vector<Key> last = function_.last_traced_;
    std::vector<Key> keys;
    std::string changed;
    for (const Parameter& parameter : function_.parameters_.list) {
      Leaves own;
      own.add(slots_.values[keys.size()], parameter.is_size);
      if (changed.empty() && !last.empty() && !own.matches(last[keys.size()]))
        changed = to_text(parameter.name);
      keys.push_back(own.key());
    }
    function_.last_traced_ = std::move(keys);
    const std::string misfit =
        why_none_fits(*specialization_->dispatcher, leaves_.argument_kinds(), leaves_.arguments());
    if (!misfit.empty() || changed.empty()) return misfit;
    return text("the argument '", changed,
                "' has a new value, type or nesting, on which it specialises");
  }

  /// Finding the caller's line is too slow for every call, so it is added to errors afterwards.
  template <typename Subject, typename Action>
  void blaming_caller(const Subject& subject, const Action& action) const {
    try {
      action();
    } catch (const Error& error) {
      std::string message = error.what();
      if constexpr (std::is_same_v<Subject, Parameter>) {
        const std::string name = text("the argument '", to_text(subject.name), "'");
        message =
            error.kind() == ErrorKind::Trace ? text(name, ": ", message) : text(name, " ", message);
      }
      throw Error(error.kind(), here(function_.name_).describe(message));
    }
  }

  void take_leaves(bool allows_gradients = false) {
    if (Trace::is_active()) {
      const OpScope scope(here(function_.name_));
      reject(ErrorKind::Trace,
             "inside a jit function another can be called, but not run as a plan, compiled or "
             "verified");
    }
    for (size_t i = 0; i < slots_.values.size(); ++i) {
      const Parameter& parameter = function_.parameters_.list[i];
      blaming_caller(parameter, [&] {
        PyObject*& value = slots_.values[i];
        if (parameter.is_seed) value = converted_.emplace_back(as_signed(value)).ptr();
        // An op leaves a set unchanged, so its items are key enough.
        if (function_.is_differentiable_ && PyAnySet_Check(value))
          value = converted_.emplace_back(checked(PySequence_Tuple(value))).ptr();
        leaves_.add(value, parameter.is_size);
        if (leaves_.needs_gradients() && !allows_gradients) {
          fail(ErrorKind::Value,
               "requires gradients, but a jit function is not differentiable. Call it under "
               "torch.no_grad(), detach() the tensor, or give it a backward with "
               "tegula.torch.custom_op");
        }
      });
    }
  }

  nb::object run_body(std::span<const nb::object> values) const {
    if (!function_.native_) return function_.parameters_.call(self_.attr("__wrapped__"), values);
    const OpScope scope(here(function_.name_));
    return function_.native_(values);
  }

  const Variant& trace() {
    const auto tracer = [&](const std::vector<Tensor>& tensors,
                            const std::vector<Scalar>& scalars) {
      StandIns stand_ins(tensors, scalars);
      std::vector<nb::object> values;
      for (const Parameter& parameter : function_.parameters_.list) {
        values.push_back(stand_ins.replace(slots_.values[values.size()], parameter.is_size));
      }
      const nb::object result = run_body(values);
      Dispatcher::Returned returned{.origin = here(function_.name_)};
      const OpScope scope(returned.origin);
      stand_ins.require_unchanged();
      returned.layout = std::make_shared<const ResultLayout>(result, returned.values);
      return returned;
    };
    return specialization_->dispatcher->trace(leaves_.arguments(), leaves_.scalar_kinds(), tracer,
                                              symbols_, why_traced());
  }

  static void compile(const Variant& variant) {
    if (variant.is_compiled()) return;
    const nb::gil_scoped_release unlocked;
    variant.executable();
  }

  template <typename Run>
  nb::object with_host(const Variant& variant, const Run& run) {
    const ir::Traced& traced = variant.traced();
    note_writes(traced.signature, leaves_);
    PythonHost host(leaves_);
    run(host);
    host.finish(traced.results);
    return static_cast<const ResultLayout*>(variant.result_layout())->build([&](int position) {
      return host.result(traced.results[position], symbols_.data());
    });
  }

  nb::handle self_;
  Function& function_;
  Slots slots_;
  std::vector<nb::object> converted_;
  Leaves leaves_;
  Symbols symbols_;
  const Function::Specialization* specialization_ = nullptr;
};

namespace {

/// Runs `action` as the body of a raw type slot.
template <typename Action>
PyObject* as_slot(const Action& action) noexcept {
  try {
    return action().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (...) {
    set_python_error(std::current_exception());
  }
  return nullptr;
}

// Raw slots, since nanobind's own dispatch would be a tenth of a warm call.
PyObject* call_function(PyObject* self, PyObject* arguments, PyObject* keywords) {
  return as_slot([&] {
    if (!nb::inst_ready(self)) fail(ErrorKind::Type, "this Function was not made by tg.jit");
    Call call(self, arguments, keywords);
    return Trace::is_active() ? call.run_inline() : call.run_or_differentiate();
  });
}

PyObject* call_plan(PyObject* self, PyObject* arguments, PyObject* keywords) {
  return as_slot([&] {
    if (!nb::inst_ready(self))
      fail(ErrorKind::Type, "this Plan was not made by compile() or load()");
    const Plan& plan = *nb::inst_ptr<Plan>(self);
    if (!plan.function.is_valid()) return call_loaded(plan, arguments, keywords);
    Call call(plan.function, arguments, keywords);
    call.require_fit(plan);
    return call.run(*plan.variant);
  });
}

/// Makes a Function in a class a method, as a plain function would be.
PyObject* bind_method(PyObject* self, PyObject* instance, PyObject* /*owner*/) {
  return instance == nullptr || instance == Py_None ? Py_NewRef(self)
                                                    : PyMethod_New(self, instance);
}

/// `described` holds (name, kind, is_size) or (name, kind, is_size, default) for each parameter,
/// with the kinds numbered as `inspect.Parameter` numbers them.
Parameters parameters_from(const nb::list& described) {
  enum Kind { kPositionalOnly, kPositionalOrKeyword, kRest, kKeywordOnly, kOtherKeywords };
  Parameters parameters;
  for (const nb::handle entry : described) {
    const int kind = nb::cast<int>(entry[1]);
    parameters.list.push_back({entry[0], nb::len(entry) > 3 ? nb::object(entry[3]) : nb::object(),
                               nb::cast<bool>(entry[2])});
    if (kind == kPositionalOnly) ++parameters.positional_only;
    if (kind <= kPositionalOrKeyword) ++parameters.positional;
    parameters.has_rest |= kind == kRest;
    parameters.has_other_keywords |= kind == kOtherKeywords;
  }
  return parameters;
}

}  // namespace

void bind_function(nb::module_& module) {
  bind_plan(module, call_plan);
  bind_device_plans(module);
  using Self = nb::pointer_and_handle<Function>;
  static const std::array<PyType_Slot, 3> slots = {
      {{Py_tp_call, reinterpret_cast<void*>(call_function)},
       {Py_tp_descr_get, reinterpret_cast<void*>(bind_method)},
       {0, nullptr}}};
  nb::class_<Function>(module, "Function", nb::type_slots(slots.data()), nb::dynamic_attr(),
                       nb::is_weak_referenceable(),
                       "A function that is traced and compiled when it is called on real arrays, "
                       "and inlined when it is "
                       "called in another. Made by `tg.jit`.")
      .def(
          "__init__",
          [](Function* self, nb::handle name, const nb::list& parameters,
             std::optional<bool> dynamic) {
            new (self) Function(to_text(name), parameters_from(parameters), dynamic);
          },
          nb::arg("name"), nb::arg("parameters"), nb::arg("dynamic").none())
      .def("__repr__",
           [](Self self) {
             return from_text(text("<tegula function ",
                                   to_text(nb::getattr(self.h, "__name__", nb::str("?"))), ">"));
           })
      .def("__reduce__", [](Self self) { return nb::object(self.h.attr("__qualname__")); })
      .def(
          "reference",
          [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
            Call call(self.h, arguments.ptr(), keywords.ptr());
            return call.calculate(call.select());
          },
          "Runs the function in the calculator, a plain interpreter. It needs no compiler.")
      .def(
          "verify",
          [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
            Call call(self.h, arguments.ptr(), keywords.ptr());
            call.verify(call.select());
          },
          "Compares each pass and the compiled code with the calculator, and raises `VerifyError` "
          "naming the pass, "
          "the op and the line that differ. The arguments are left unchanged.")
      .def("_seconds",
           [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
             Call call(self.h, arguments.ptr(), keywords.ptr());
             return call.seconds(call.select());
           })
      .def("_hardware",
           [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
             return Call(self.h, arguments.ptr(), keywords.ptr()).hardware();
           })
      .def(
          "compile",
          [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
            // An array of that name is meant for the function, as a loss's target is.
            const nb::object given = keywords.attr("get")("target");
            const nb::object target =
                is_array(given) ? nb::none() : keywords.attr("pop")("target", nb::none());
            Call call(self.h, arguments.ptr(), keywords.ptr());
            return call.plan(call.select(), target.is_none() ? "" : to_text(target));
          },
          "Compiles the function for these arguments without running it, and returns the `Plan`. "
          "The keyword `target` is \"cpu\", or as \"cuda:sm_90\", which needs no GPU. By default "
          "it is the arguments' device.");
}

}  // namespace tegula::python
