// The object that `compile` and `Plan.load` give.
#pragma once

#include "export/constants.h"
#include "traces.h"

namespace tegula::python {

struct Plan {
  /// Null if the plan was loaded. It then takes its arguments, and gives its results, flattened.
  nb::object function;
  Key key;
  std::shared_ptr<const Variant> variant;
  ArgumentKinds argument_kinds;
  PlanNames names;
  /// See Variant::kernels_for.
  std::vector<size_t> kernels;
  /// An Attachment. Null if the plan was loaded.
  nb::object attachment = {};
  /// Null unless it was loaded with some.
  std::shared_ptr<Constants> constants = {};

  void traverse(Visitor& visit) const {
    visit(function);
    visit(key.objects);
    visit(attachment);
  }
};

nb::object call_loaded(const Plan& plan, nb::handle arguments, nb::handle keywords);

/// `call` is the type's slot. `steps` serves the plans that were not loaded.
using StepsOf = std::vector<PlanStep> (*)(const Plan& plan, nb::handle arguments,
                                          nb::handle keywords);
void bind_plan(nb::module_& module, ternaryfunc call, StepsOf steps);

/// What the PyTorch device needs to run plans.
void bind_device_plans(nb::module_& module);

}  // namespace tegula::python
