// What tegula/_gradients.py and tegula/torch build on. These take flat lists of traced tensors.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "convert.h"
#include "grad_mode.h"
#include "transforms/batching.h"
#include "transforms/split.h"
#include "trees.h"
#include "watch.h"

namespace tegula::python {
namespace {

using transforms::Recording;

TensorFunction function_from(nb::handle function) {
  return [function](const Tensors& tensors) { return nb::cast<Tensors>(function(tensors)); };
}

nb::object vjp(nb::handle function, const Tensors& primals) {
  Vjp made = [&] {
    const GradMode mode;
    return transforms::vjp(function_from(function), primals, no_grad_test());
  }();
  if (Trace::is_active() && ops::tape().is_paused()) {
    for (Tensor& result : made.results) result = stop_gradient(result);
  }
  return nb::make_tuple(made.results, nb::cpp_function([made](const Gradients& cotangents) {
                          return made.pullback(cotangents);
                        }));
}

Tensors with_rule(nb::handle forward, const nb::object& backward, const Tensors& inputs,
                  const std::vector<size_t>& constant_results) {
  const auto pull = [backward](const Backward& given) {
    return nb::cast<Gradients>(backward(given.inputs, given.results, given.cotangents));
  };
  const ir::Origin line = here("");
  return custom_vjp(function_from(forward), pull, inputs, constant_results,
                    Location(line.file.c_str(), line.line));
}

transforms::Split split(nb::handle function, const Tensors& arguments,
                        const std::vector<bool>& needs_gradient, bool notices_changes,
                        bool refuses_late) {
  const GradMode mode;
  return transforms::split(function_from(function), arguments,
                           {needs_gradient, notices_changes, refuses_late, no_grad_test()});
}

nb::object for_each_slice(nb::handle function, const Tensors& tensors,
                          const std::vector<OptionalDim>& dims) {
  const transforms::Batched batched = transforms::for_each_slice(
      [&](const Tensors& slices) -> std::vector<Operand> {
        return Convert<OperandList>::from(function(slices), "the results");
      },
      tensors, dims, here("vmap"));
  nb::list results;
  for (const Operand& each : batched.results)
    results.append(each.tensor() != nullptr ? to_python(*each.tensor())
                                            : to_python(*each.scalar()));
  return nb::make_tuple(results, batched.has_batch);
}

/// What a function read of Python's state.
struct State {
  std::shared_ptr<Guards> guards;

  void traverse(Visitor& visit) const { guards->traverse(visit); }
};

/// `roots` holds the function and its arguments. Dynamo's fake tensors lack the attributes of the
/// real ones.
nb::object record(nb::handle function, const Tensors& arguments, const nb::list& roots,
                  bool has_attributes) {
  Watch watch;
  const auto [recording, written] =
      transforms::record_function(function_from(function), arguments, no_grad_test());
  std::vector<PyObject*> arrays;
  const nb::list leaves = leaves_of(roots);
  for (const nb::handle leaf : leaves) {
    if (is_array(leaf)) arrays.push_back(leaf.ptr());
  }
  watch.presumptions().require(arrays);
  if (!has_attributes) watch.presumptions().refuse_attributes();
  watch.forget_settings();
  const std::shared_ptr<Guards> guards = watch.finish(roots);
  return nb::make_tuple(recording, written, guards ? nb::cast(State{guards}) : nb::none(),
                        watch.turns_gradients_on());
}

void bind_trees(nb::module_& module) {
  module.def("is_array", is_array, nb::arg().none());
  module.def("is_float",
             [](nb::handle dtype) { return is_float(dtype_from(dtype).value_or(bool_)); });
  module.def("items_of", items_of, nb::arg().none());
  module.def("leaves_of", leaves_of, nb::arg().none());
  module.def(
      "with_leaves",
      [](nb::handle tree, const nb::list& leaves) { return Copies().with_leaves(tree, leaves); },
      nb::arg().none(), nb::arg());
  module.def(
      "call_with_leaves",
      [](nb::handle function, nb::handle tree, const nb::list& leaves) {
        Copies copies;
        nb::object result = function(copies.with_leaves(tree, leaves));
        const OpScope scope(here("jit"));
        copies.require_unchanged();
        return result;
      },
      "`function(with_leaves(tree, leaves))`, which may not change the containers.");
}

void bind_classes(nb::module_& module) {
  nb::class_<Recording>(module, "RecordedTrace")
      .def("numbers", [](const Recording& self) { return to_python(self.numbers()); })
      .def("checks_or_prints", &Recording::checks_or_prints)
      .def("is_same_as", &Recording::is_same_as)
      .def("replay", [](const Recording& self, const Gradients& tensors, nb::handle numbers) {
        const OpScope scope(here("jit"));
        return self.replay(tensors, Convert<Sizes>::from(numbers, "the sizes"));
      });
  using transforms::Split;
  nb::class_<Split>(module, "Split")
      .def_prop_ro("outputs", [](const Split& self) { return to_python(self.outputs); })
      .def_ro("results", &Split::results)
      .def_ro("writes", &Split::writes)
      .def_ro("differentiable", &Split::differentiable)
      .def_ro("saved", &Split::saved)
      .def_prop_ro("backward", [](const Split& self) { return self.backward; });
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(Visitor::slot<State>)}, {0, nullptr}}};
  nb::class_<State>(module, "State", nb::type_slots(slots.data()))
      .def_prop_ro("holds", [](const State& self) { return self.guards->hold(); })
      .def("what_changed", [](const State& self) { return from_text(self.guards->what_changed()); })
      .def("places", [](const State& self) { return self.guards->places(); });
}

}  // namespace

void bind_transforms(nb::module_& module) {
  bind_trees(module);
  bind_classes(module);
  module.def("vjp", vjp);
  module.def("with_rule", with_rule);
  module.def("split", split);
  module.def("for_each_slice", for_each_slice);
  module.def("record", record);
  module.def(
      "lacks_data",
      [](nb::handle leaf) { return torch::is_tensor(leaf) && torch::is_stand_in(leaf); },
      nb::arg().none());
  module.def("is_differentiating", [] { return Trace::is_active() && ops::tape().is_on(); });
}

}  // namespace tegula::python
