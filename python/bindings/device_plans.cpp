// The table through which the PyTorch device runs plans.
#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "../tegula/torch/device/shim/plan_api.h"
#include "plan.h"

namespace tegula::python {
namespace {

namespace api = device::api;

static_assert(api::kMostDims == ir::kMaxRank && api::kDTypeCount == kDTypeCount);

struct KeptPlan {
  std::shared_ptr<const Variant> variant;
  /// Null but for a user's `custom_op`.
  Guards* guards;
  /// Owns them.
  nb::object attachment;
};

const Variant& variant_of(const void* plan) { return *static_cast<const KeptPlan*>(plan)->variant; }

ir::ArrayView view_of(const api::Array& array, int gpu) {
  const auto dtype = static_cast<DType>(array.dtype);
  ir::ArrayView view{array.data, dtype, array.rank, {}, {}, false, {gpu}};
  if (dtype == float4_e2m1) view.packing.dtype = std::exchange(view.dtype, uint8);
  std::copy_n(array.shape, array.rank, view.shape.begin());
  std::copy_n(array.strides, array.rank, view.strides.begin());
  return view;
}

struct Views : SmallBuffer<ir::ArrayView, 8> {
  explicit Views(const api::Call& call) {
    for (const api::Array& array : std::span(call.arrays, call.array_count))
      append() = view_of(array, call.gpu);
  }
};

/// Ends a run whose caller already holds the error.
struct Refused : std::exception {};

class ShimHost final : public Host {
 public:
  ShimHost(const api::Call& call, api::Caller& caller)
      : Host({{call.gpu}, call.cuda_stream}),
        results_(variant_of(call.plan).traced().results),
        caller_(caller) {}

  void* allocate_output(int position, DType dtype, std::span<const int64_t> shape,
                        std::span<const int> order) override {
    if (results_.at(position).packed_dtype == float4_e2m1) dtype = float4_e2m1;
    void* data = nullptr;
    const auto strides = Extents{shape, order}.strides();
    if (!caller_.allocate_output(position, static_cast<int>(dtype), shape.data(), strides.data(),
                                 static_cast<int>(shape.size()), &data))
      throw Refused();
    return data;
  }

  void* allocate_workspace(size_t bytes) override {
    void* data = nullptr;
    if (!caller_.allocate_workspace(std::max<size_t>(bytes, 1), &data)) throw Refused();
    return data;
  }

  void release_workspace(void* block) noexcept override { caller_.release_workspace(block); }

 private:
  const std::vector<ir::Result>& results_;
  api::Caller& caller_;
};

template <typename Action>
void with_host(const api::Call& call, api::Caller& caller, const Action& action) noexcept {
  try {
    ShimHost host(call, caller);
    action(host);
  } catch (const Refused&) {
    return;
  } catch (const Error& error) {
    caller.report(error.kind() == ErrorKind::Index, error.what());
  } catch (const std::exception& error) {
    caller.report(false, error.what());
  }
}

size_t symbol_count(const void* plan) noexcept {
  return variant_of(plan).traced().program.symbol_count;
}

bool bind(const api::Call& call) noexcept {
  try {
    const Views views(call);
    const ir::Arguments arguments{views.span(), {call.scalars, call.scalar_count}};
    if (!variant_of(call.plan).traced().signature.bind(arguments, call.symbols)) return false;
    Guards* guards = static_cast<const KeptPlan*>(call.plan)->guards;
    if (guards == nullptr) return true;
    const nb::gil_scoped_acquire locked;
    return guards->hold();
  } catch (const std::exception&) {
    // The trace that follows meets the same trouble, and can explain it.
    return false;
  }
}

bool reads_sizes(const StepList& steps) {
  return std::ranges::any_of(steps, [](const Step& each) {
    if (const auto* loop = std::get_if<step::Loop>(&each.action)) return reads_sizes(loop->body);
    if (const auto* when = std::get_if<step::When>(&each.action)) return reads_sizes(when->body);
    return std::holds_alternative<step::Bind>(each.action);
  });
}

bool allocate_outputs(const api::Call& call, api::Caller& caller) noexcept {
  bool is_possible = true;
  with_host(call, caller, [&](Host& host) {
    const Script& script = variant_of(call.plan).executable().script();
    is_possible = !reads_sizes(script.steps);
    for (const Step& each : script.steps) {
      const auto* output = std::get_if<step::Allocate>(&each.action);
      if (!is_possible || output == nullptr || output->slot >= script.first_temporary) continue;
      SmallBuffer<int64_t, ir::kMaxRank> shape;
      for (const ir::Expr& size : output->shape) shape.append() = ir::evaluate(size, call.symbols);
      host.allocate_output(output->slot - script.first_output, output->dtype, shape.span(),
                           output->order);
    }
  });
  return is_possible;
}

void run(const api::Call& call, api::Caller& caller) noexcept {
  with_host(call, caller,
            [&](Host& host) { variant_of(call.plan).run(Views(call).span(), call.symbols, host); });
}

bool are_disjoint(const api::Array& a, const api::Array& b) noexcept {
  return ir::overlap_of(view_of(a, -1), view_of(b, -1)) == ir::Overlap::Disjoint;
}

}  // namespace

void bind_device_plans(nb::module_& module) {
  static constexpr api::Plans kTable = {symbol_count, bind, allocate_outputs, run, are_disjoint};
  module.def(
      "device_plan_table", [] { return reinterpret_cast<uintptr_t>(&kTable); },
      "The address of the functions with which the PyTorch device runs plans.");
  module.def(
      "device_plan",
      [](const Plan& plan) {
        // Never freed, since a stream may still run a plan while Python shuts down.
        static auto* const kept = new std::map<const Variant*, KeptPlan>;
        Guards* guards =
            plan.attachment.is_valid() ? Attachment::of(plan.attachment).guards.get() : nullptr;
        if (guards != nullptr && !guards->can_ever_hold()) {
          fail(ErrorKind::Trace,
               here("custom_op")
                   .describe(text("the function changes ", guards->what_changed(),
                                  " and uses it. Change it outside, and pass it as an argument")));
        }
        const auto entry =
            kept->try_emplace(plan.variant.get(), KeptPlan{plan.variant, guards, plan.attachment});
        return reinterpret_cast<uintptr_t>(&entry.first->second);
      },
      "What stands for the plan in that table. It lasts as long as the process.");
  module.def(
      "device_plan_steps",
      [](uintptr_t plan, const nb::list& values, int gpu) {
        std::vector<int64_t> symbols;
        for (const nb::handle value : values) symbols.push_back(nb::cast<int64_t>(value));
        nb::list steps;
        for (PlanStep& step :
             variant_of(std::bit_cast<const void*>(plan)).steps(symbols.data(), {gpu}))
          steps.append(std::move(step));
        return steps;
      },
      "What a plan of that table runs, for the symbols that a call has bound.");
}

}  // namespace tegula::python
