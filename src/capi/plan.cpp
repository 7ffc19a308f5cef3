#include "capi/plan.h"

#include "capi/rehearsal.h"
#include "capi/tensors.h"
#include "runtime/arrays.h"
#include "tegula/runtime.h"

using namespace tegula;
using namespace tegula::capi;

namespace {

/// Lends no memory, and holds the count of threads still.
class PlanningHost final : public Host {
 public:
  PlanningHost(Device device, int threads) : Host({device}), threads_(threads) {}

  void* allocate_output(int /*position*/, DType /*dtype*/,
                        std::span<const int64_t> /*shape*/) override {
    bug("a rehearsal allocates");
  }
  int most_threads() const override { return threads_; }

 private:
  int threads_;
};

std::span<const int64_t> shape_of(const ir::ArrayView& view) {
  return std::span(view.shape).first(view.rank);
}

std::string describe(const ir::ArrayView& view) {
  const std::string packed = view.packing.is_packed() ? text(" of ", view.packing.dtype) : "";
  return text(view.dtype, "[", join(shape_of(view)), "]", packed, " with strides [",
              join(std::span(view.strides).first(view.rank)), "] on ", view.device);
}

ir::ArrayView contiguous_view(DType dtype, std::span<const int64_t> shape, Device device) {
  ir::ArrayView view{nullptr, dtype, static_cast<int>(shape.size()), {}, {}, false, device};
  std::ranges::copy(shape, view.shape.begin());
  int64_t dense = 1;
  for (int dim = view.rank - 1; dim >= 0; dense *= shape[dim--]) view.strides[dim] = dense;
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
      : Host({plan.device_, plan.device_.is_cuda() ? stream : nullptr}),
        plan_(plan),
        tensors_(tensors),
        views_(views),
        start_((reinterpret_cast<uintptr_t>(workspace) + Workspace::kAlignmentBytes - 1) &
               -Workspace::kAlignmentBytes),
        workspace_(plan.aligned_workspace_bytes_),
        symbols_(plan.symbols_.size()) {
    std::ranges::copy(plan.symbols_, symbols_.data());
  }

  void operator()() {
    plan_.variant_->executable().run(views_.first(plan_.argument_count_), symbols_.data(), *this);
    for (size_t place = plan_.argument_count_; place < views_.size(); ++place) {
      if (result_at(place).kind == ir::Result::Kind::Scalar)
        ir::write_element(views_[place].data, views_[place].dtype, value_at(place));
    }
  }

  void* allocate_output(int position, DType dtype, std::span<const int64_t> shape) override {
    const size_t place = plan_.output_places_[position];
    const ir::ArrayView& room = views_[place];
    if (!plan_.places_[place].has_unknown_size()) return room.data;
    const TegulaTensor& tensor = *tensors_[place];
    std::ranges::copy(shape, tensor.shape);
    if (room.packing.is_packed() && tensor.dtype.lanes == 1)
      tensor.shape[room.rank - 1] = value_at(place);
    if (byte_count(dtype, shape) > byte_count(dtype, shape_of(room))) {
      fail(ErrorKind::Memory, plan_.places_[place].name, " has room for [", join(shape_of(room)),
           "], but needs [", join(shape), "]");
    }
    return room.data;
  }

  /// Only what a rehearsal cannot foresee comes from the allocator.
  void* allocate_workspace(size_t bytes) override {
    const std::optional<size_t> offset = workspace_.take(bytes);
    return offset ? reinterpret_cast<void*>(start_ + *offset) : Host::allocate_workspace(bytes);
  }

  void release_workspace(void* block) noexcept override {
    if (!workspace_.give_back(reinterpret_cast<uintptr_t>(block) - start_))
      Host::release_workspace(block);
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
  uintptr_t start_;
  Workspace workspace_;
  SmallBuffer<int64_t, 1024> symbols_;
};

TegulaPlan::TegulaPlan(std::shared_ptr<const Variant> variant,
                       std::span<const ir::ArrayView> arrays, std::vector<std::string> names,
                       std::span<const int64_t> symbols)
    : variant_(std::move(variant)),
      symbols_(symbols.begin(), symbols.end()),
      argument_count_(arrays.size()),
      device_(ir::Arguments{arrays, {}}.device()),
      most_threads_(get_num_threads()) {
  const ir::Traced& traced = variant_->traced();
  for (size_t i = 0; i < arrays.size(); ++i)
    places_.push_back({std::move(names[i]), arrays[i], traced.signature.arrays[i].written});

  const PlanningHost host(device_, most_threads_);
  const Rehearsal rehearsal(variant_->executable(), symbols, host);
  aligned_workspace_bytes_ = rehearsal.workspace_bytes();
  constexpr size_t kNowhere = SIZE_MAX;
  output_places_.resize(rehearsal.outputs().size(), kNowhere);
  for (const ir::Result& result : traced.results) {
    Place place{text("result ", places_.size() - argument_count_), {}, true};
    if (result.kind == ir::Result::Kind::Scalar) {
      place.view = contiguous_view(dtype_for(result.scalar_kind), {}, Device());
    } else if (result.kind == ir::Result::Kind::Argument) {
      place.view = arrays[place.same_as = result.position];
    } else {
      const auto& [dtype, shape] = rehearsal.outputs()[result.position];
      place.view = contiguous_view(dtype, shape, device_);
      place.view.packing = {result.packed_dtype, rehearsal.size_of(result.value) % 2 == 1};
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
  return aligned_workspace_bytes_ > 0 ? aligned_workspace_bytes_ + Workspace::kAlignmentBytes : 0;
}

void TegulaPlan::describe_result(size_t index, TegulaTensor& description, int64_t& same_as) const {
  if (index >= result_count())
    fail(ErrorKind::Index, "there is no result ", index, ": the plan has ", result_count());
  const Place& place = places_[argument_count_ + index];
  const ir::ArrayView& view = place.view;
  description = {.device = place_of(view.device),
                 .ndim = view.rank,
                 .dtype = type_of(view.packing.is_packed() ? view.packing.dtype : view.dtype),
                 .shape = const_cast<int64_t*>(place.shape.data())};
  same_as = place.same_as;
}

bool TegulaPlan::Place::has_unknown_size() const {
  return std::ranges::count(shape_of(view), kUnknownSize) > 0;
}

void TegulaPlan::Place::require_fit(const TegulaTensor& tensor, const ir::ArrayView& given) const {
  const bool is_open = has_unknown_size();
  if (is_open && tensor.strides != nullptr)
    fail(ErrorKind::Value, name, " has a size that depends on data, so its strides must be null");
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
    const ir::ArrayView& view = views[i] =
        is_as_planned ? place.view : capi::view_of(tensors[i], place.name);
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
  ir::ArrayView used = contiguous_view(uint8, std::array{static_cast<int64_t>(bytes)}, device_);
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
