// A compiled program, bound to the sizes and scalars of one call.
#pragma once

#include "capi/status.h"
#include "export/constants.h"

struct TegulaPlan {
 public:
  /// `symbols` comes from binding the arrays, which errors call `names`. Those beyond the names are
  /// the constants'.
  TegulaPlan(std::shared_ptr<const tegula::Variant> variant,
             std::span<const tegula::ir::ArrayView> arrays, std::vector<std::string> names,
             std::span<const int64_t> symbols, std::shared_ptr<tegula::Constants> constants = {});

  size_t workspace_bytes() const;
  size_t result_count() const { return variant_->traced().results.size(); }
  /// As `tegula_plan_result` and `tegula_run`.
  void describe_result(size_t index, TegulaTensor& description, int64_t& same_as) const;
  void run(const TegulaTensor* const* tensors, size_t count, void* workspace, size_t offered_bytes,
           void* stream) const;

 private:
  /// One of a run's tensors: the arguments, and then the results.
  struct Place {
    std::string name;
    /// A result has no data, and may have unknown sizes.
    tegula::ir::ArrayView view;
    bool is_written;
    /// Of a result: its shape as DLPack counts it, and the earlier place that it repeats.
    std::vector<int64_t> shape = {};
    int64_t same_as = -1;
    /// Of a result that has a dim order.
    std::vector<int64_t> strides = {};

    bool has_unknown_size() const;
    tegula::ir::ArrayView view_of(const TegulaTensor* tensor) const;
    void require_fit(const TegulaTensor& tensor, const tegula::ir::ArrayView& given) const;
  };
  class Run;

  void require_planned_overlaps(std::span<const tegula::ir::ArrayView> views) const;

  std::shared_ptr<const tegula::Variant> variant_;
  std::vector<int64_t> symbols_;
  std::vector<Place> places_;
  size_t argument_count_;
  std::shared_ptr<tegula::Constants> constants_;
  std::vector<tegula::ir::ArrayView> constant_views_;
  /// By output, its first place.
  std::vector<size_t> output_places_;
  tegula::Device device_;
  int most_threads_;
  tegula::WorkspacePlan workspace_;
};

namespace tegula::capi {

/// The frame of a planning call. `make` gives a `unique_ptr<TegulaPlan>`.
TegulaStatus hand_over_plan(std::string_view subject, TegulaPlan** plan, size_t* workspace_bytes,
                            const auto& make) noexcept {
  return guarded(subject, [&] {
    required(plan, "plan") = nullptr;
    required(workspace_bytes, "workspace_bytes") = 0;
    *plan = make().release();
    *workspace_bytes = (*plan)->workspace_bytes();
  });
}

}  // namespace tegula::capi
