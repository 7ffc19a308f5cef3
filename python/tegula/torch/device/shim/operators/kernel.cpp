#include "operators/kernel.h"

#include <c10/core/DeviceGuard.h>

#include "operators/blocked.h"
#include "operators/host.h"
#include "operators/launch.h"
#include "operators/placement.h"

namespace tegula::device {
namespace {

Stack run_plan(Launch& launch, const Call& call) {
  Stack results = launch.run();
  if (call.op.form == Form::InPlace) {
    results.push_back(call.arguments.front());
  } else if (call.gives_blocks()) {
    results.front() = from_blocks(results.front().toTensor(), call.tensors.front()->sizes());
  }
  return results;
}

/// Steps that fail on the first call of a kind give way to the host, which raises the error if it
/// is the input's.
Stack run_steps(const Call& call, const Entry& entry, bool is_first) {
  const Operator& op = call.op;
  // So that an earlier kernel's fault is not taken for theirs.
  if (is_first) current_stream(call.device.index()).synchronize();
  note_call(op.name, entry.text, call.device);
  Answer answer;
  try {
    answer = ask("run_steps", {entry.steps, is_first, list_of(call.arguments)});
  } catch (const std::exception&) {
    replay(op, call.arguments);
    throw;
  }
  if (!answer.text.empty()) {
    Stack results = fall_back(op, call.arguments, call.device, answer.text);
    if (is_first) op.remember(call.key(), {.route = Route::Host, .text = answer.text});
    return results;
  }
  Stack results = std::move(answer.tensors);
  for (c10::IValue& result : results) {
    if (result.isNone()) result = at::Tensor();
  }
  for (const int64_t truth : answer.numbers) results.emplace_back(truth != 0);
  return results;
}

Stack run_unplanned(const Call& call, const Entry& entry, bool is_first) {
  if (entry.route == Route::Functional) return run_functional(call.op, call.arguments);
  if (has_blocked_storage(call.arguments)) return run_unblocked(call.op, call.arguments);
  if (entry.route == Route::Steps) return run_steps(call, entry, is_first);
  return fall_back(call.op, call.arguments, call.device, entry.text);
}

Stack run_general(const Operator& op, Arguments arguments, c10::Device device) {
  Call call(op, arguments, device, /*ignores_layout=*/false);
  const std::shared_ptr<const Entry> known = op.find(call.key());
  if (known && known->route != Route::Plan) return run_unplanned(call, *known, false);
  Arrays arrays;
  for (const at::Tensor* tensor : call.tensors) {
    const Extent extent = extent_of(*tensor);
    if (extent == Extent::Part) continue;
    const auto array = array_of(extent == Extent::Plain ? *tensor : blocks_of(*tensor));
    if (array) arrays.push_back(*array);
  }
  if (known) {
    Launch launch(call, arrays, known->plans);
    if (launch.is_found()) return run_plan(launch, call);
  }

  Rehearsal expected = rehearse(op, arguments);
  Entry entry = choose_route(call, known.get(), arguments, expected.results);
  if (entry.route == Route::Plan) {
    Launch launch(call, arrays, entry.plans);
    TORCH_INTERNAL_ASSERT(launch.is_found(), "the plan for ", op.name, " refuses its call");
    if (expected.results.empty() || call.gives_blocks() || launch.gives_shapes_of(expected)) {
      expected = {};
      op.remember(call.key(), entry);
      return run_plan(launch, call);
    }
    entry = {.route = Route::Host, .text = "its lowering gives other shapes than PyTorch"};
  }
  // One call that no plan can serve does not take their plans from the others of its kind.
  if (known) return run_unplanned(call, entry, false);
  op.remember(call.key(), entry);
  try {
    return run_unplanned(call, entry, !has_trusted_indices(op, arguments));
  } catch (const std::exception&) {
    // Nor does a bad one that its stand-ins let through.
    op.forget_kind(call.key());
    throw;
  }
}

}  // namespace

Entry choose_route(const Call& call, const Entry* earlier, Arguments arguments,
                   const Stack& expected, const at::Tensor& destination) {
  const Answer answer = ask(
      "choose_route", {call.op.name, call.roles, list_of(arguments), list_of(expected), destination,
                       uses_gpu() ? call.device.index() : -1, options.dynamic_shapes.load()});
  auto number = answer.numbers.begin();
  Entry entry{.route = static_cast<Route>(*number++), .text = answer.text};
  if (entry.route == Route::Steps) entry.steps = *number;
  if (entry.route != Route::Plan) return entry;

  if (earlier != nullptr) entry.plans = earlier->plans;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const void* handle = reinterpret_cast<const void*>(*number++);
  entry.plans.push_back({handle, std::vector<bool>(number, answer.numbers.end()), answer.text});
  return entry;
}

Stack run_operator(const Operator& op, Arguments arguments) {
  const c10::Device device = place(op, arguments);
  const c10::DeviceGuard guard(device);
  if (op.is_elementwise) require_no_partial_overlap(op, arguments);
  if (has_blocked_storage(arguments)) {
    return can_read_blocks(op, arguments) ? run_general(op, arguments, device)
                                          : run_unblocked(op, arguments);
  }
  if (op.collapses) {
    if (std::optional<at::Tensor> result = run_collapsed(op, arguments, device))
      return {std::move(*result)};
  }
  return run_general(op, arguments, device);
}

void boxed_kernel(const c10::OperatorHandle& handle, Stack* stack) {
  const Operator& op = Operator::of(handle);
  Stack results = run_operator(op, op.arguments_in(*stack));
  torch::jit::drop(*stack, op.treatments.size());
  for (c10::IValue& result : results) stack->push_back(std::move(result));
}

}  // namespace tegula::device
