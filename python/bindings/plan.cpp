#include "plan.h"

#include <nanobind/stl/optional.h>

#include "convert.h"
#include "export/folder.h"
#include "host.h"
#include "insight/report.h"

namespace tegula::python {
namespace {

struct PlanKernel {
  nb::object source;
  nb::bytes binary;
};

/// Through Python's own cache of sources, which also has a notebook's cells.
std::optional<std::string> read_source(const std::string& file) {
  const nb::object lines = nb::module_::import_("linecache").attr("getlines")(from_text(file));
  if (nb::len(lines) == 0) return std::nullopt;
  return to_text(nb::str("").attr("join")(lines));
}

Plan load(nb::handle folder) {
  const std::string path = path_of(folder, "Plan.load");
  LoadedPlan loaded = [&] {
    const nb::gil_scoped_release unlocked;
    return load_export(path);
  }();
  return {.function = {},
          .key = {},
          .variant = loaded.variant,
          .argument_kinds = std::move(loaded.argument_kinds),
          .names = std::move(loaded.names),
          .kernels = loaded.variant->kernels_for(nullptr),
          .constants = std::move(loaded.constants)};
}

/// Adds one argument of a loaded plan, and returns its letter.
char add_leaf(Leaves& leaves, nb::handle argument) {
  if (is_array(argument)) {
    leaves.add(argument, /*is_size=*/false);
    return kTensorLetter;
  }
  // Python specialises on bools, but a plan from C++ may take one.
  if (PyBool_Check(argument.ptr())) {
    leaves.add(nb::int_(argument.ptr() == Py_True ? 1 : 0), /*is_size=*/true);
    return letter_of(ir::ScalarKind::Bool);
  }
  if (PyLong_CheckExact(argument.ptr()) || PyFloat_Check(argument.ptr())) {
    leaves.add(argument, /*is_size=*/true);
    return letter_of(leaves.scalar_kinds().back());
  }
  if (const nb::object number = numpy_scalar_value(argument); number.is_valid())
    return add_leaf(leaves, number);
  fail(ErrorKind::Type, "is a ", class_name(argument),
       ". A loaded plan takes only its arrays and run-time scalars, flattened");
}

/// Those given by name follow the others, in the plan's order.
nb::list in_order(const Plan& plan, nb::handle arguments, nb::handle keywords) {
  nb::list ordered(arguments);
  if (!keywords.is_valid()) return ordered;
  const std::vector<std::string>& names = plan.names.arguments;
  const size_t count = ordered.size() + nb::len(keywords);
  while (ordered.size() < count) {
    const size_t next = ordered.size();
    if (next >= names.size() || !nb::borrow<nb::dict>(keywords).contains(from_text(names[next]))) {
      fail(ErrorKind::Type, "[Plan] it takes (", join(names), "), by position or by name, but got ",
           nb::len(arguments), " by position and the names ",
           to_text(nb::repr(nb::list(keywords))));
    }
    ordered.append(keywords[from_text(names[next])]);
  }
  return ordered;
}

std::vector<ir::ArrayView> bind_loaded(const Plan& plan, nb::handle arguments, nb::handle keywords,
                                       Leaves& leaves, Symbols& symbols, PlanUse use) {
  if (Trace::is_active()) fail(ErrorKind::Trace, "[Plan] a plan cannot run inside a jit function");
  ArgumentKinds kinds;
  for (const nb::handle argument : in_order(plan, arguments, keywords)) {
    try {
      kinds += add_leaf(leaves, argument);
    } catch (const Error& error) {
      fail(error.kind(), "[Plan] argument ", kinds.size(), " ", error.what());
    }
  }
  return bind_with_constants(*plan.variant, plan.constants.get(), plan.argument_kinds, kinds,
                             leaves.arguments(), symbols, use);
}

std::vector<PlanStep> steps_of_loaded(const Plan& plan, nb::handle arguments, nb::handle keywords) {
  Leaves leaves;
  Symbols symbols;
  bind_loaded(plan, arguments, keywords, leaves, symbols, PlanUse::Preview);
  return plan.variant->steps(symbols.data(), leaves.arguments().device());
}

nb::list list_of(const std::vector<std::string>& names) {
  nb::list list;
  for (const std::string& name : names) list.append(from_text(name));
  return list;
}

std::vector<std::string> texts_of(const nb::list& list) {
  std::vector<std::string> texts;
  for (const nb::handle item : list) texts.push_back(to_text(item));
  return texts;
}

/// The plan's arguments after the named ones are `tensors`, to be stored under `keys`.
void export_model(const Plan& plan, nb::handle folder, const nb::list& argument_names,
                  const nb::list& result_names, const nb::list& keys, const nb::list& tensors) {
  const std::string path = path_of(folder, "export");
  Leaves leaves;
  std::vector<ConstantSource> constants;
  for (size_t i = 0; i < keys.size(); ++i) {
    leaves.add(tensors[i], /*is_size=*/false);
    constants.push_back({to_text(keys[i]), leaves.arguments().arrays.back()});
  }
  const LoadedPlan model{plan.variant,
                         plan.argument_kinds.substr(0, argument_names.size()),
                         {texts_of(argument_names), texts_of(result_names)}};
  const nb::gil_scoped_release unlocked;
  write_export(model, constants, path, "export");
}

const char* kind_of(const PlanStep& step) {
  return step.kind == PlanStep::Kind::Kernel ? "kernel" : "library";
}

void bind_step(nb::module_& module) {
  nb::class_<PlanStep>(module, "Step", "One thing that a call of a plan would run.")
      .def_prop_ro("kind", kind_of, "\"kernel\" or \"library\".")
      .def_prop_ro(
          "schedule", [](const PlanStep& step) { return from_text(step.schedule); },
          "How a kernel was scheduled, or what a library is asked for.")
      .def_ro("is_certain", &PlanStep::is_certain,
              "False if tensor data decides whether it runs, or how often.")
      .def_ro("blocks", &PlanStep::blocks,
              "The size of a CUDA kernel's grid, unless tensor data decides it.")
      .def_ro("registers", &PlanStep::registers, "Of each thread of a CUDA kernel.")
      .def_ro("spill_bytes", &PlanStep::spill_bytes,
              "The stack of each thread of a CUDA kernel: spilled registers, and arrays that could "
              "not be kept in registers.")
      .def("__repr__", [](const PlanStep& step) {
        return from_text(text("<tegula step, ", kind_of(step), ": ", step.schedule, ">"));
      });
}

}  // namespace

nb::object call_loaded(const Plan& plan, nb::handle arguments, nb::handle keywords) {
  Leaves leaves;
  Symbols symbols;
  const std::vector<ir::ArrayView> arrays =
      bind_loaded(plan, arguments, keywords, leaves, symbols, PlanUse::Run);
  const ir::Traced& traced = plan.variant->traced();
  note_writes(traced.signature, leaves);
  PythonHost host(leaves);
  host.run(traced.results, [&] {
    // The thread whose turn it is may need Python's lock.
    if (plan.constants) host.before_launch();
    const auto turn = take_turn(plan.constants.get());
    plan.variant->executable().run(arrays, symbols.data(), host);
  });
  nb::list results;
  for (const ir::Result& result : traced.results)
    results.append(host.result(result, symbols.data()));
  return nb::tuple(results);
}

void bind_plan(nb::module_& module, ternaryfunc call, StepsOf steps) {
  bind_step(module);
  nb::class_<PlanKernel>(module, "Kernel", "One compiled kernel.")
      .def_ro("source", &PlanKernel::source, "Its generated C++.")
      .def_ro("binary", &PlanKernel::binary, "Its cubin; empty for the CPU.");

  static const std::array<PyType_Slot, 3> slots = {
      {{Py_tp_call, reinterpret_cast<void*>(call)},
       {Py_tp_traverse, reinterpret_cast<void*>(Visitor::slot<Plan>)},
       {0, nullptr}}};
  nb::class_<Plan>(
      module, "Plan", nb::type_slots(slots.data()),
      "A function compiled for one kind of call. Calling it never compiles: other "
      "arguments are an error, and so is a change to Python state that its trace read.")
      .def_prop_ro(
          "kernels",
          [](const Plan& plan) {
            nb::list kernels;
            const Executable& executable = plan.variant->executable();
            const std::vector<codegen::KernelCode>& codes = executable.script().kernels;
            for (const size_t i : plan.kernels) {
              const std::string_view binary = executable.kernel(i).binary();
              kernels.append(
                  PlanKernel{from_text(codes[i].source), nb::bytes(binary.data(), binary.size())});
            }
            return kernels;
          },
          "The kernels, in the order of their launches. Those that serve only other sizes than the "
          "ones it was compiled for are left out.")
      .def(
          "steps",
          [steps](const Plan& plan, const nb::args& arguments, const nb::kwargs& keywords) {
            const StepsOf steps_of = plan.function.is_valid() ? steps : steps_of_loaded;
            nb::list list;
            for (PlanStep& step : steps_of(plan, arguments, keywords)) list.append(std::move(step));
            return list;
          },
          "What a call with these arguments would run, in order. Nothing is run, and a plan for a "
          "named target takes host arrays, so this needs no GPU.")
      .def_prop_ro(
          "argument_names", [](const Plan& plan) { return list_of(plan.names.arguments); },
          "Of the arrays and run-time scalars, flattened as an export takes them.")
      .def_prop_ro(
          "result_names", [](const Plan& plan) { return list_of(plan.names.results); },
          "Of the results, flattened as an export gives them.")
      .def(
          "explain", [](const Plan& plan) { return from_text(plan.variant->explain()); },
          "What each kernel fuses and moves, why it is apart from the others, and why this plan "
          "was needed.")
      .def(
          "report",
          [](const Plan& plan, nb::handle path) {
            write_report(*plan.variant, path_of(path, "Plan.report"), read_source);
          },
          nb::arg("path").none(),
          "Writes one HTML page with the source, the graph coloured by kernel, the IR after each "
          "pass and the generated code.")
      .def(
          "export",
          [](const Plan& plan, nb::handle folder) {
            const std::string path = path_of(folder, "Plan.export");
            const nb::gil_scoped_release unlocked;
            write_export({plan.variant, plan.argument_kinds, plan.names, plan.constants}, path);
          },
          nb::arg("folder").none(),
          "Writes the plan to a folder, from which C, C++ or Python can run it without a compiler. "
          "An earlier export there is replaced, and other files are left alone.")
      .def("_export_model", export_model)
      .def(
          "reset_state",
          [](const Plan& plan) {
            const nb::gil_scoped_release unlocked;
            if (plan.constants) plan.constants->reset_state();
          },
          "Puts an exported model's state, such as its KV cache, back as it was loaded.")
      .def_static(
          "load", load, nb::arg("folder").none(),
          "Opens an export. The plan takes its arrays and run-time scalars flattened, by position "
          "or by name, and returns a flat tuple.");
}

}  // namespace tegula::python
