#include "function.h"

#include <nanobind/stl/optional.h>

#include "calls.h"
#include "convert.h"
#include "dynamo.h"
#include "eager_views.h"
#include "host.h"
#include "plan.h"
#include "runtime/devices.h"
#include "torch_calls.h"
#include "watch.h"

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

void Function::traverse(Visitor& visit) const {
  visit(parameters_.function);
  for (const Parameter& parameter : parameters_.list) visit(parameter.default_value);
  traces_.traverse(visit);
  retracing_.traverse(visit);
}

void Function::clear() {
  traces_.clear();
  retracing_.clear();
}

/// One call of a Function.
class Call {
 public:
  Call(nb::handle self, PyObject* arguments, PyObject* keywords)
      : self_(self), function_(*nb::inst_ptr<Function>(self)) {
    blaming_caller("", [&] { function_.parameters_.bind(arguments, keywords, slots_); });
  }

  /// With a value for each parameter.
  Call(nb::handle self, const nb::tuple& values)
      : self_(self), function_(*nb::inst_ptr<Function>(self)) {
    ensure(values.size() == function_.parameters_.list.size(), "a call lacks values");
    for (const nb::handle value : values) slots_.values.append() = value.ptr();
  }

  nb::object operator()() {
    if (Trace::is_active()) return run_inline();
    try {
      if (!function_.draws_) return run_or_hand_over();
    } catch (const nb::python_error& error) {
      const nb::object wanted = nb::module_::import_("tegula.errors").attr("KeyNeededError");
      if (function_.is_variation_ || !error.matches(wanted)) throw;
      function_.draws_ = true;
    }
    return hand_over_to("tegula.torch._keys");
  }

  nb::tuple values() const {
    nb::list values;
    for (PyObject* value : slots_.values.span()) values.append(nb::handle(value));
    return nb::tuple(values);
  }

  /// For a use that gives no results.
  Call& ignoring_gradients() {
    leaves_.ignore_gradients();
    return *this;
  }

  /// Inside a trace: the body runs on the arguments as they are.
  nb::object run_inline() const {
    std::vector<nb::object> values;
    for (PyObject* value : slots_.values.span()) values.push_back(nb::borrow(value));
    return run_body(values, /*is_inlined=*/true);
  }

  /// Outside a trace.
  nb::object run_or_hand_over() {
    if (function_.ignores_gradients_) leaves_.ignore_gradients();
    const bool gives_views =
        function_.gives_views_ != nullptr && function_.gives_views_(slots_.values.span());
    take_leaves(/*may_hand_over=*/!gives_views);
    if (gives_views) {
      nb::object views = eager_views(
          leaves_, [&](StandIns stand_ins) { return run_body(replaced(stand_ins), false); });
      if (views.is_valid()) return views;
    }
    if (leaves_.needs_torch()) return hand_over_to("tegula.torch._calls");
    const Variant& variant = find();
    if (Attachment::of(attachment_).turns_gradients_on) {
      nb::object result = hand_over_to("tegula.torch._enabling");
      if (result.ptr() != Py_NotImplemented) return result;
    }
    return run(variant);
  }

  const Variant& select() {
    take_leaves();
    return find();
  }

  /// As `select`, for a search that tries many arguments on purpose.
  const Variant& select_quietly() {
    may_warn_ = false;
    return select();
  }

  /// As `select`, for a plan. A first trace may have set up state that later ones find ready.
  const Variant& select_lasting() {
    const Variant& first = select();
    return Attachment::of(attachment_).can_ever_hold() ? first : find();
  }

  const Variant& find() {
    specialization_ = function_.traces_.specialization_for(leaves_);
    entry_ = specialization_->dispatcher.find(leaves_.arguments(), symbols_, [](void* attachment) {
      return Attachment::of(static_cast<PyObject*>(attachment)).holds();
    });
    if (entry_ == nullptr) trace();
    attach(Attachment::object_of(*entry_));
    return *entry_->variant;
  }

  void require_fit(const Plan& plan, PlanUse use = PlanUse::Run) {
    take_leaves();
    if (!leaves_.matches(plan.key))
      reject_plan_call("they nest differently, or one that it specialised on has another value");
    bind_plan_call(*plan.variant, plan.argument_kinds, plan.argument_kinds, leaves_.arguments(),
                   symbols_, use);
    attach(plan.attachment);
    const Attachment& attachment = Attachment::of(attachment_);
    if (attachment.holds()) return;
    fail(ErrorKind::Trace, here("Plan").describe(text(
                               attachment.guards->what_changed(),
                               " has changed since this plan was compiled, and a plan never "
                               "compiles again. Compile another, or call the function itself")));
  }

  std::vector<PlanStep> steps(const Plan& plan) {
    require_fit(plan, PlanUse::Preview);
    return plan.variant->steps(symbols_.data(), leaves_.arguments().device());
  }

  Plan plan(const Variant& selected, const std::string& target) const {
    const std::shared_ptr<const Variant> variant =
        target.empty() ? entry_->variant : selected.retargeted(target);
    compile(*variant);
    return {nb::borrow(self_),
            specialization_->key,
            variant,
            leaves_.argument_kinds(),
            names(),
            variant->kernels_for(symbols_.data()),
            nb::borrow(attachment_)};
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
    if (variant.is_tuned()) compile(variant);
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
  void attach(nb::handle attachment) {
    attachment_ = attachment;
    const Presumptions& presumptions = Attachment::of(attachment).presumptions;
    if (!presumptions.is_empty()) presumptions.require(leaves_.arrays());
  }

  nb::object hand_over_to(const char* module) const {
    const OutsideDynamo outside;
    return nb::module_::import_(module).attr("call")(self_, values());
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

  void take_leaves(bool may_hand_over = false) {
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
        if (function_.is_operator_ && PyAnySet_Check(value))
          value = converted_.emplace_back(checked(PySequence_Tuple(value))).ptr();
        leaves_.add(value, parameter.is_size);
        if (leaves_.needs_torch() && !may_hand_over) {
          fail(ErrorKind::Value,
               "requires gradients, or is PyTorch's stand-in for a tensor. A jit function takes "
               "those, but a plan, the calculator and a view outside jit do not. Use "
               "torch.no_grad(), or detach() the tensor");
        }
      });
    }
  }

  PlanNames names() const {
    PlanNames names;
    for (size_t i = 0; i < slots_.values.size(); ++i) {
      const Parameter& parameter = function_.parameters_.list[i];
      name_leaves(slots_.values[i], parameter.is_size, to_text(parameter.name), names.arguments);
    }
    Attachment::of(attachment_).layout.name_leaves("", names.results);
    return names;
  }

  nb::object run_body(std::span<const nb::object> values, bool is_inlined) const {
    if (function_.native_) {
      const OpScope scope(here(function_.name_));
      if (!function_.is_operator_) return function_.native_(values);
      return function_.native_(with_autocast(self_, values));
    }
    const nb::object body = self_.attr("__wrapped__");
    if (function_.is_variation_) {
      nb::list all;
      for (const nb::object& value : values) all.append(value);
      return body(nb::tuple(all));
    }
    const auto call = [&] { return function_.parameters_.call(body, values); };
    Watch* watch = Watch::current();
    // The defaults of the outermost function are arguments like any other.
    return watch == nullptr || function_.is_ours_ ? call() : watch->run(body, is_inlined, call);
  }

  std::vector<nb::object> replaced(StandIns& stand_ins) const {
    std::vector<nb::object> values;
    for (const Parameter& parameter : function_.parameters_.list)
      values.push_back(stand_ins.replace(slots_.values[values.size()], parameter.is_size));
    return values;
  }

  ResultLayout trace_body(StandIns stand_ins, Watch& watch, Dispatcher::Returned& returned) const {
    const nb::object result = run_body(replaced(stand_ins), /*is_inlined=*/false);
    const OpScope scope(returned.origin);
    stand_ins.require_unchanged();
    watch.note_result(result);
    return {result, returned.values};
  }

  void trace() {
    const OutsideDynamo outside;
    const torch::TracedPlace place(leaves_.framework());
    const Retracing::Cause cause =
        function_.retracing_.find_cause(function_.parameters_, slots_, leaves_, *specialization_);
    function_.traces_.make_room();
    Watch watch;
    const auto tracer = [&](const std::vector<Tensor>& tensors,
                            const std::vector<Scalar>& scalars) {
      Dispatcher::Returned returned{.origin = here(function_.name_)};
      ResultLayout layout = trace_body({tensors, scalars}, watch, returned);
      nb::list roots;
      roots.append(self_);
      for (PyObject* value : slots_.values.span()) roots.append(nb::handle(value));
      returned.attachment = Attachment{std::move(layout), watch.finish(roots),
                                       watch.turns_gradients_on(), watch.presumptions()}
                                .shared();
      return returned;
    };
    entry_ = specialization_->dispatcher.trace(leaves_.arguments(), leaves_.scalar_kinds(), tracer,
                                               symbols_, cause.reason);
    if (!watch.has_run() || !may_warn_) return;
    function_.retracing_.warn_if_frequent(
        cause, function_.name_,
        watch.line_that_needed(cause.symbol, entry_->variant->traced().signature));
  }

  void compile(const Variant& variant) const {
    if (variant.is_compiled()) return;
    const Stream stream = variant.is_tuned() ? leaves_.choose_stream() : Stream();
    const nb::gil_scoped_release unlocked;
    variant.compile(
        leaves_.arguments(), stream, [&](int done, int total, const std::string& remark) {
          const nb::gil_scoped_acquire locked;
          nb::module_::import_("tegula._progress")
              .attr("show_progress")(from_text(function_.name_), done, total, from_text(remark));
        });
  }

  template <typename Run>
  nb::object with_host(const Variant& variant, const Run& run) {
    const ir::Traced& traced = variant.traced();
    note_writes(traced.signature, leaves_);
    PythonHost host(leaves_, function_.shares_torch_memory_);
    host.run(traced.results, [&] { run(host); });
    return Attachment::of(attachment_).layout.build([&](int position) {
      return host.result(traced.results[position], symbols_.data());
    });
  }

  nb::handle self_;
  Function& function_;
  Slots slots_;
  std::vector<nb::object> converted_;
  Leaves leaves_;
  Symbols symbols_;
  // Held, since another thread may evict them.
  std::shared_ptr<Specialization> specialization_;
  Dispatcher::EntryRef entry_;
  /// The entry's, or the plan's.
  nb::handle attachment_;
  bool may_warn_ = true;
};

namespace {

// Raw slots, since nanobind's own dispatch would be a tenth of a warm call.
PyObject* call_function(PyObject* self, PyObject* arguments, PyObject* keywords) {
  return as_slot([&] {
    if (!nb::inst_ready(self)) fail(ErrorKind::Type, "this Function was not made by tg.jit");
    return Call(self, arguments, keywords)();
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

int clear_function(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<Function>(self)->clear();
  return 0;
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

/// The Python function whose defaults are those of `callable`, or null.
nb::object owner_of_defaults(nb::handle callable) {
  if (PyMethod_Check(callable.ptr())) callable = PyMethod_GET_FUNCTION(callable.ptr());
  const bool is_plain = PyFunction_Check(callable.ptr()) && !nb::hasattr(callable, "__signature__");
  return is_plain ? nb::borrow(callable) : nb::object();
}

}  // namespace

void bind_function(nb::module_& module) {
  bind_attachment(module);
  bind_plan(module, call_plan, [](const Plan& plan, nb::handle arguments, nb::handle keywords) {
    return Call(plan.function, arguments.ptr(), keywords.ptr()).ignoring_gradients().steps(plan);
  });
  bind_device_plans(module);
  using Self = nb::pointer_and_handle<Function>;
  static const std::array<PyType_Slot, 5> slots = {
      {{Py_tp_call, reinterpret_cast<void*>(call_function)},
       {Py_tp_descr_get, reinterpret_cast<void*>(bind_method)},
       {Py_tp_traverse, reinterpret_cast<void*>(Visitor::slot<Function>)},
       {Py_tp_clear, reinterpret_cast<void*>(clear_function)},
       {0, nullptr}}};
  nb::class_<Function>(module, "Function", nb::type_slots(slots.data()), nb::dynamic_attr(),
                       nb::is_weak_referenceable(),
                       "A function that is traced and compiled when it is called on real arrays, "
                       "and inlined when it is "
                       "called in another. Made by `tg.jit`.")
      .def(
          "__init__",
          [](Function* self, nb::handle name, nb::handle body, const nb::list& described,
             std::optional<bool> dynamic, bool keeps_order, bool tunes) {
            Parameters parameters = parameters_from(described);
            parameters.function = owner_of_defaults(body);
            const JitOptions options{
                .dynamic = dynamic,
                .order = keeps_order ? ResultOrder::Keep : ResultOrder::Contiguous,
                .tune = tunes};
            new (self) Function(to_text(name), std::move(parameters), options, is_ours(body));
          },
          nb::arg("name"), nb::arg("body"), nb::arg("parameters"), nb::arg("dynamic").none(),
          nb::arg("keeps_order") = false, nb::arg("tunes") = false)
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
            call.verify(call.ignoring_gradients().select());
          },
          "Compares each pass and the compiled code with the calculator, and raises `VerifyError` "
          "naming the pass, "
          "the op and the line that differ. The arguments are left unchanged.")
      .def("_bind",
           [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
             return Call(self.h, arguments.ptr(), keywords.ptr()).values();
           })
      .def("_call", [](Self self, const nb::tuple& values) { return Call(self.h, values)(); })
      .def("_keyed", &Function::keyed)
      .def("_variation", &Function::variation)
      .def_prop_ro("_ignores_gradients", &Function::ignores_gradients)
      .def("_take_workspace_from_torch", &Function::take_workspace_from_torch)
      .def("_seconds",
           [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
             Call call(self.h, arguments.ptr(), keywords.ptr());
             return call.seconds(call.ignoring_gradients().select_quietly());
           })
      .def("_hardware",
           [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
             return Call(self.h, arguments.ptr(), keywords.ptr()).ignoring_gradients().hardware();
           })
      .def(
          "compile",
          [](Self self, const nb::args& arguments, const nb::kwargs& keywords) {
            // An array of that name is meant for the function, as a loss's target is.
            const nb::object given = keywords.attr("get")("target");
            const nb::object target =
                is_array(given) ? nb::none() : keywords.attr("pop")("target", nb::none());
            Call call(self.h, arguments.ptr(), keywords.ptr());
            return call.plan(call.ignoring_gradients().select_lasting(),
                             target.is_none() ? "" : to_text(target));
          },
          "Compiles the function for these arguments without running it, and returns the `Plan`. "
          "The keyword `target` is \"cpu\", or as \"cuda:sm_90\", which needs no GPU. By default "
          "it is the arguments' device.");
  // Dynamo reads the attribute, and every real call takes the slot, which this leaves as it is.
  module.def("show_call_as", [](nb::handle method) {
    auto* type = reinterpret_cast<PyTypeObject*>(nb::type<Function>().ptr());
    nb::borrow<nb::dict>(type->tp_dict)["__call__"] = method;
    PyType_Modified(type);
  });
}

}  // namespace tegula::python
