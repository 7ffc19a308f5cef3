#include "plan.h"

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
  return {{}, {}, std::move(loaded.variant), std::move(loaded.argument_kinds)};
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

}  // namespace

nb::object call_loaded(const Plan& plan, nb::handle arguments, nb::handle keywords) {
  if (Trace::is_active()) fail(ErrorKind::Trace, "[Plan] a plan cannot run inside a jit function");
  if (keywords.is_valid() && nb::len(keywords) > 0)
    fail(ErrorKind::Type, "[Plan] a loaded plan takes its arguments by position");
  Leaves leaves;
  ArgumentKinds kinds;
  for (const nb::handle argument : arguments) {
    try {
      kinds += add_leaf(leaves, argument);
    } catch (const Error& error) {
      fail(error.kind(), "[Plan] argument ", kinds.size(), " ", error.what());
    }
  }
  Symbols symbols;
  bind_plan_call(*plan.variant, plan.argument_kinds, kinds, leaves.arguments(), symbols);

  const ir::Traced& traced = plan.variant->traced();
  note_writes(traced.signature, leaves);
  PythonHost host(leaves);
  host.run(traced.results, [&] {
    plan.variant->executable().run(leaves.arguments().arrays, symbols.data(), host);
  });
  nb::list results;
  for (const ir::Result& result : traced.results)
    results.append(host.result(result, symbols.data()));
  return nb::tuple(results);
}

void bind_plan(nb::module_& module, ternaryfunc call) {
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
            for (const codegen::KernelCode& code : executable.script().kernels) {
              const std::string_view binary = executable.kernel(kernels.size()).binary();
              kernels.append(
                  PlanKernel{from_text(code.source), nb::bytes(binary.data(), binary.size())});
            }
            return kernels;
          },
          "The kernels, in the order of their launches.")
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
            write_export(*plan.variant, plan.argument_kinds, path);
          },
          nb::arg("folder").none(),
          "Writes the plan to a folder, from which C, C++ or Python can run it without a compiler. "
          "An earlier export there is replaced, and other files are left alone.")
      .def_static("load", load, nb::arg("folder").none(),
                  "Opens an export. The plan takes its arrays and run-time scalars by position, "
                  "flattened, and returns a flat tuple.");
}

}  // namespace tegula::python
