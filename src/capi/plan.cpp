#include "capi/plan.h"

#include "capi/tensors.h"
#include "runtime/arrays.h"
#include "runtime/devices.h"
#include "runtime/rehearsal.h"
#include "tegula/runtime.h"

using namespace tegula;
using namespace tegula::capi;

namespace {

/// Stands for a size that depends on tensor data.
constexpr int64_t kUnknownSize = -1;

/// Finds the steps that make the outputs, and raises the faults that no data could avoid.
class Outputs final : public Rehearsal {
 public:
  Outputs(const Executable& executable, const int64_t* symbols, const CallSettings& settings)
      : Rehearsal(executable, symbols, settings),
        steps_(script().first_temporary - script().first_output) {
    rehearse(script().steps);
  }

  size_t size() const { return steps_.size(); }
  const step::Allocate& operator[](size_t position) const { return *steps_[position]; }
  /// The value of `e` at the end of a run, or kUnknownSize.
  int64_t size_of(const ir::Expr& e) const { return value_of(e).value_or(kUnknownSize); }
  std::vector<int64_t> shape_of(const step::Allocate& step) const {
    std::vector<int64_t> shape;
    for (const ir::Expr& size : step.shape) shape.push_back(size_of(size));
    return shape;
  }

 private:
  void on_allocate(const step::Allocate& step) override {
    if (step.slot >= script().first_temporary) return;
    if (are_known(step.shape)) byte_count(step.dtype, shape_of(step));
    steps_[step.slot - script().first_output] = &step;
  }

  void on_require(const step::Require& step) override {
    if (surely_fails(step) && are_known(step.values)) step.enforce(symbols());
  }

  std::vector<const step::Allocate*> steps_;
};

std::span<const int64_t> shape_of(const ir::ArrayView& view) {
  return std::span(view.shape).first(view.rank);
}

std::string describe(const ir::ArrayView& view) {
  const std::string packed = view.packing.is_packed() ? text(" of ", view.packing.dtype) : "";
  return text(view.dtype, "[", join(shape_of(view)), "]", packed, " with strides [",
              join(std::span(view.strides).first(view.rank)), "] on ", view.device);
}

ir::ArrayView dense_view(DType dtype, std::span<const int64_t> shape, Device device,
                         std::span<const int> order = {}) {
  ir::ArrayView view{nullptr, dtype, static_cast<int>(shape.size()), {}, {}, false, device};
  std::ranges::copy(shape, view.shape.begin());
  ir::fill_dense_strides(shape, order, view.strides.data());
  return view;
}

ir::Overlap overlap_across_devices(const ir::ArrayView& a, const ir::ArrayView& b) {
  return a.device == b.device ? ir::overlap_of(a, b) : ir::Overlap::Disjoint;
}

}  // namespace

/// The caller's tensors and workspace, as one run's Host.
class TegulaPlan::Run final : public Host {
 public:
  Run(const TegulaPlan& plan, const TegulaTensor* const* tensors,
      std::span<const ir::ArrayView> views, void* workspace, void* stream)
      : Host({plan.device_, stream}),
        plan_(plan),
        tensors_(tensors),
        views_(views),
        block_((reinterpret_cast<uintptr_t>(workspace) + WorkspacePlan::kAlignmentBytes - 1) &
               -WorkspacePlan::kAlignmentBytes),
        symbols_(plan.symbols_.size()) {
    std::ranges::copy(plan.symbols_, symbols_.data());
  }

  void operator()() {
    const auto turn = take_turn(plan_.constants_.get());
    plan_.variant_->executable().run({views_.first(plan_.argument_count_), plan_.constant_views_},
                                     symbols_.data(), *this, plan_.workspace_,
                                     reinterpret_cast<void*>(block_));
    for (size_t place = plan_.argument_count_; place < views_.size(); ++place) {
      if (result_at(place).kind == ir::Result::Kind::Scalar)
        ir::write_element(views_[place].data, views_[place].dtype, value_at(place));
    }
  }

  /// On the CPU, only a model has the launches to be worth breaking the promise of no allocation.
  bool wants_replays() const override {
    return !plan_.constant_views_.empty() || !engine_for(plan_.device_).shares_host_memory();
  }

  void* allocate_output(int position, DType dtype, std::span<const int64_t> shape,
                        std::span<const int> order) override {
    const size_t place = plan_.output_places_[position];
    const ir::ArrayView& room = views_[place];
    if (!plan_.places_[place].has_unknown_size()) return room.data;
    const TegulaTensor& tensor = *tensors_[place];
    std::ranges::copy(shape, tensor.shape);
    if (!order.empty()) ir::fill_dense_strides(shape, order, tensor.strides);
    if (room.packing.is_packed() && tensor.dtype.lanes == 1)
      tensor.shape[room.rank - 1] = value_at(place);
    if (byte_count(dtype, shape) > byte_count(dtype, shape_of(room))) {
      fail(ErrorKind::Memory, plan_.places_[place].name, " has room for [", join(shape_of(room)),
           "], but needs [", join(shape), "]");
    }
    return room.data;
  }

  int most_threads() const override { return std::min(plan_.most_threads_, get_num_threads()); }

 private:
  const ir::Result& result_at(size_t place) const {
    return plan_.variant_->traced().results[place - plan_.argument_count_];
  }
  int64_t value_at(size_t place) const {
    return ir::evaluate(result_at(place).value, symbols_.data());
  }

  const TegulaPlan& plan_;
  const TegulaTensor* const* tensors_;
  std::span<const ir::ArrayView> views_;
  uintptr_t block_;
  SmallBuffer<int64_t, 1024> symbols_;
};

TegulaPlan::TegulaPlan(std::shared_ptr<const Variant> variant,
                       std::span<const ir::ArrayView> arrays, std::vector<std::string> names,
                       std::span<const int64_t> symbols, std::shared_ptr<Constants> constants)
    : variant_(std::move(variant)),
      symbols_(symbols.begin(), symbols.end()),
      argument_count_(names.size()),
      constants_(std::move(constants)),
      constant_views_(arrays.begin() + std::ssize(names), arrays.end()),
      device_(ir::Arguments{arrays, {}}.device()),
      most_threads_(get_num_threads()) {
  const ir::Traced& traced = variant_->traced();
  for (size_t i = 0; i < argument_count_; ++i)
    places_.push_back({std::move(names[i]), arrays[i], traced.signature.arrays[i].written});

  const Executable& executable = variant_->executable();
  for (size_t i = 0; i < executable.script().kernels.size(); ++i)
    executable.kernel(i).prepare(device_);
  const CallSettings settings{engine_for(device_), {device_}, most_threads_};
  const Outputs outputs(executable, symbols.data(), settings);
  workspace_ = executable.plan_workspace(symbols.data(), settings);
  constexpr size_t kNowhere = SIZE_MAX;
  output_places_.resize(outputs.size(), kNowhere);
  for (const ir::Result& result : traced.results) {
    Place place{text("result ", places_.size() - argument_count_), {}, true};
    if (result.kind == ir::Result::Kind::Scalar) {
      place.view = dense_view(dtype_for(result.scalar_kind), {}, Device());
    } else if (result.kind == ir::Result::Kind::Argument) {
      place.view = arrays[place.same_as = result.position];
    } else {
      const step::Allocate& output = outputs[result.position];
      place.view = dense_view(output.dtype, outputs.shape_of(output), device_, output.order);
      place.strides.assign(place.view.strides.begin(),
                           place.view.strides.begin() + output.order.size());
      place.view.packing = {result.packed_dtype, outputs.size_of(result.value) % 2 == 1};
      size_t& first = output_places_[result.position];
      if (first != kNowhere) place.same_as = static_cast<int64_t>(first);
      first = std::min(first, places_.size());
    }
    place.shape.assign(shape_of(place.view).begin(), shape_of(place.view).end());
    if (place.view.packing.is_packed() && !place.shape.empty() && place.shape.back() > 0)
      place.shape.back() = 2 * place.shape.back() - (place.view.packing.is_odd ? 1 : 0);
    places_.push_back(std::move(place));
  }
  ensure(std::ranges::count(output_places_, kNowhere) == 0, "an output is not a result");
}

size_t TegulaPlan::workspace_bytes() const {
  return workspace_.bytes > 0 ? workspace_.bytes + WorkspacePlan::kAlignmentBytes : 0;
}

void TegulaPlan::describe_result(size_t index, TegulaTensor& description, int64_t& same_as) const {
  if (index >= result_count())
    fail(ErrorKind::Index, "there is no result ", index, ": the plan has ", result_count());
  const Place& place = places_[argument_count_ + index];
  const ir::ArrayView& view = place.view;
  description = {
      .device = place_of(view.device),
      .ndim = view.rank,
      .dtype = type_of(view.packing.is_packed() ? view.packing.dtype : view.dtype),
      .shape = const_cast<int64_t*>(place.shape.data()),
      .strides = place.strides.empty() ? nullptr : const_cast<int64_t*>(place.strides.data())};
  same_as = place.same_as;
}

bool TegulaPlan::Place::has_unknown_size() const {
  return std::ranges::count(shape_of(view), kUnknownSize) > 0;
}

ir::ArrayView TegulaPlan::Place::view_of(const TegulaTensor* tensor) const {
  if (tensor == nullptr || !has_unknown_size()) return capi::view_of(tensor, name);
  // Its strides are for the run to fill in, and may hold anything.
  TegulaTensor room = *tensor;
  room.strides = nullptr;
  return capi::view_of(&room, name);
}

void TegulaPlan::Place::require_fit(const TegulaTensor& tensor, const ir::ArrayView& given) const {
  const bool is_open = has_unknown_size();
  if (is_open && strides.empty() != (tensor.strides == nullptr)) {
    fail(ErrorKind::Value, name, " has a size that depends on data, so its strides must be ",
         strides.empty() ? "null" : "an array for the run to fill in");
  }
  bool fits = given.dtype == view.dtype && given.device == view.device && given.rank == view.rank &&
              given.packing.dtype == view.packing.dtype &&
              (is_open || given.packing.is_odd == view.packing.is_odd);
  for (int dim = 0; fits && dim < view.rank; ++dim) {
    const bool stride_matters = !is_open && view.shape[dim] > 1 && !view.is_empty();
    fits = (view.shape[dim] == kUnknownSize || given.shape[dim] == view.shape[dim]) &&
           (!stride_matters || given.strides[dim] == view.strides[dim]);
  }
  if (!fits)
    fail(ErrorKind::Value, name, " was planned as ", describe(view), ", got ", describe(given));
}

void TegulaPlan::require_planned_overlaps(std::span<const ir::ArrayView> views) const {
  for (size_t j = 0; j < views.size(); ++j) {
    const Place& later = places_[j];
    if (later.same_as >= 0 && views[j].data != views[later.same_as].data) {
      fail(ErrorKind::Value, later.name, " is ", places_[later.same_as].name,
           " again, so pass that same tensor for it");
    }
    for (size_t i = 0; later.same_as < 0 && i < j; ++i) {
      const Place& earlier = places_[i];
      if (earlier.same_as >= 0 || (!earlier.is_written && !later.is_written)) continue;
      const ir::Overlap planned =
          j < argument_count_ ? ir::overlap_of(earlier.view, later.view) : ir::Overlap::Disjoint;
      if (overlap_across_devices(views[i], views[j]) == planned) continue;
      fail(ErrorKind::Value, later.name, " and ", earlier.name,
           planned == ir::Overlap::Disjoint ? " must not overlap"
                                            : " must overlap as they did when they were planned");
    }
  }
}

void TegulaPlan::run(const TegulaTensor* const* tensors, size_t count, void* workspace,
                     size_t offered_bytes, void* stream) const {
  const bool is_as_planned = tensors == nullptr && count == 0 && result_count() == 0;
  if (!is_as_planned && (tensors == nullptr || count != places_.size())) {
    fail(ErrorKind::Value, "the plan takes ", places_.size(), " tensors (",
         join(places_, ", ", [](const Place& place) { return place.name; }), "), got ",
         tensors == nullptr ? "null" : text(count));
  }
  SmallBuffer<ir::ArrayView, 64> views(places_.size());
  for (size_t i = 0; i < views.size(); ++i) {
    const Place& place = places_[i];
    const ir::ArrayView& view = views[i] = is_as_planned ? place.view : place.view_of(tensors[i]);
    if (!is_as_planned) place.require_fit(*tensors[i], view);
    const bool is_aligned = reinterpret_cast<uintptr_t>(view.data) % itemsize(view.dtype) == 0;
    if (view.device.is_cuda() && !is_aligned && !view.is_empty())
      fail(ErrorKind::Value, place.name, " is not aligned to its elements, as a GPU needs");
  }
  if (!is_as_planned) require_planned_overlaps(views.span());

  const size_t bytes = workspace_bytes();
  if (bytes > 0 && (workspace == nullptr || offered_bytes < bytes)) {
    fail(ErrorKind::Value, "the workspace must have ", bytes, " bytes, got ",
         workspace == nullptr ? "null" : text(offered_bytes));
  }
  ir::ArrayView used = dense_view(uint8, std::array{static_cast<int64_t>(bytes)}, device_);
  used.data = workspace;
  for (size_t i = 0; i < views.size(); ++i) {
    if (overlap_across_devices(views[i], used) != ir::Overlap::Disjoint)
      fail(ErrorKind::Value, "the workspace overlaps ", places_[i].name);
  }
  Run(*this, tensors, views.span(), workspace, stream)();
}

TegulaStatus tegula_run(const TegulaPlan* plan, const TegulaTensor* const* tensors, size_t count,
                        void* workspace, size_t workspace_bytes, void* stream) {
  return guarded(__func__, [&] {
    required(plan, "plan").run(tensors, count, workspace, workspace_bytes, stream);
  });
}

void tegula_plan_destroy(TegulaPlan* plan) { delete plan; }

TegulaStatus tegula_plan_result_count(const TegulaPlan* plan, size_t* count) {
  return guarded(__func__,
                 [&] { required(count, "count") = required(plan, "plan").result_count(); });
}

TegulaStatus tegula_plan_result(const TegulaPlan* plan, size_t index, TegulaTensor* description,
                                int64_t* same_as) {
  return guarded(__func__, [&] {
    required(plan, "plan")
        .describe_result(index, required(description, "description"), required(same_as, "same_as"));
  });
}

TegulaStatus tegula_synchronize() { return guarded(__func__, synchronize); }

TegulaStatus tegula_set_num_threads(int64_t count) {
  return guarded(__func__, [&] { set_num_threads(count); });
}
