// Non-maximum suppression.
#include <cmath>

#include "extras/arguments.h"
#include "extras/box.h"

namespace tegula::extras {
namespace {

Scalar smaller(const Scalar& a, const Scalar& b) { return Scalar(minimum(a, b)); }

/// Greedy suppression of `boxes` [B, N, 1 or C, 4], for each image and class. The candidates are
/// the first `counts` [B, C] of `order` [B, C, N]. Gives [B, C, limit]: the places in `order` of
/// the first boxes to be kept, and then -1.
///
/// A candidate meets only the boxes kept before it. So no table of all pairs is made, and once
/// `limit` are kept the other candidates cost nothing.
Tensor kept_places(const Tensor& boxes, const Tensor& order, const Tensor& counts,
                   const Scalar& threshold, const Scalar& limit) {
  const Sizes groups = counts.shape();
  const bool is_shared = static_cast<bool>(boxes.size(2) == 1);
  Tensor places = full({groups[0], groups[1], limit}, -1, int32);
  parallel(groups, {1, 1}, [&](const Sizes& group) {
    const Scalar &image = group[0], &kind = group[1];
    // A row for each corner, so that the boxes lie across the lanes.
    const Tensor kept = empty({4, limit});
    const Tensor total = zeros({}, int64);
    loop(0, Scalar(counts[{image, kind}]), 1, [&](const Scalar& place) {
      const Scalar length(total);
      when(length < limit, [&] {
        const Tensor box =
            boxes[{image, Scalar(order[{image, kind, place}]), is_shared ? Scalar(0) : kind}];
        const Box earlier = Box::from_rows(kept[{Slice{}, Slice{.stop = length}}].T());
        when(~any(intersection_over_union(earlier, Box::from_rows(box)) > threshold), [&] {
          copy_(kept[{Slice{}, length}], box);
          copy_(places[{image, kind, length}], place);
          copy_(total, length + 1);
        });
      });
    });
  });
  return places;
}

}  // namespace

Tensors nms_with_mask(In boxes, const Scalar& iou_threshold) {
  return run(descriptors::nms_with_mask, boxes.where(), [&] {
    Patterns sizes;
    const Tensor rows = sizes.match("boxes", boxes, kFloats, "N5");
    const Scalar count = sizes['N'];
    require_count("the number of boxes", count);
    require_not_nan("iou_threshold", iou_threshold);

    const Tensor order = argsort(rows[{Slice{}, Scalar(4)}], 0, true);
    const Tensor corners = rows[{NewAxis{}, Slice{}, NewAxis{}, Slice{.stop = 4}}];
    const Tensor places = flatten(kept_places(corners, reshape(order, {1, 1, count}),
                                              full({1, 1}, count), iou_threshold, count));
    const Tensor keep = index_put(zeros({count}, bool_), {places}, true, false,
                                  {.mask = places >= 0, .unique = true});
    return Tensors{index_select(rows, 0, order), cast(order, int32), keep};
  });
}

Tensors batch_nms(In boxes, In scores, const Scalar& score_threshold, const Scalar& iou_threshold,
                  const Scalar& max_per_class, const Scalar& max_total, bool transposed) {
  return run(descriptors::batch_nms, boxes.where(), [&] {
    Patterns sizes;
    const Tensor table = sizes.match("scores", scores, kFloats, "BNC");
    const Tensor given = tensor_of("boxes", boxes, {table.dtype()});
    const bool is_shared =
        given.ndim() == 4 && static_cast<bool>(given.size(transposed ? 1 : 2) == 1);
    const Tensor corners =
        transposed ? permute(sizes.match("boxes", given, kFloats, is_shared ? "B14N" : "BC4N"),
                             {0, 3, 1, 2})
                   : sizes.match("boxes", given, kFloats, is_shared ? "BN14" : "BNC4");
    require_count("the number of boxes", sizes['N']);
    require_not_nan("score_threshold", score_threshold);
    require_not_nan("iou_threshold", iou_threshold);
    require_count("max_per_class", max_per_class);
    require_count("max_total", max_total);

    // A score that is above a threshold is above this, so this sorts after every candidate.
    constexpr double kNone = -HUGE_VAL;
    const Tensor by_class = wide(table.mT());
    const Tensor is_candidate = by_class > score_threshold;
    const auto [ranked, order] = sort(where(is_candidate, by_class, kNone), 2, true);
    const Scalar limit = smaller(smaller(max_per_class, max_total), sizes['N']);
    const Tensor places = kept_places(corners, order, sum(is_candidate, 2), iou_threshold, limit);

    // The sort is stable, which leaves equal scores in the order of classes, and then of boxes.
    const Tensor is_kept = places >= 0;
    const Tensor pool = flatten(gather(ranked, 2, places, {.mask = is_kept, .fill = kNone}), 1);
    const Tensor count = minimum(sum(is_kept, {1, 2}), max_total);
    const Tensor winners = argsort(pool, 1, true);

    // With a limit of 0 nothing is divided, but it would still need kernels of its own.
    const Scalar divisor = limit + (limit == 0);
    const Sizes shape = {sizes['B'], max_total};
    Tensors best = {zeros({shape[0], shape[1], 4}, table.dtype()), zeros(shape, table.dtype()),
                    zeros(shape, int32), cast(count, int32)};
    // As tensor gathers, these four lookups in a row take seconds to compile for a GPU.
    parallel(shape, {1, 1}, [&](const Sizes& at) {
      const Scalar &image = at[0], &slot = at[1];
      when(count[image] > slot, [&] {
        const Scalar winner(winners[{image, slot}]);
        const Scalar kind = floor_divide(winner, divisor);
        const Scalar place(places[{image, kind, winner % divisor}]);
        const Scalar source(order[{image, kind, place}]);
        copy_(best[0][{image, slot}], corners[{image, source, is_shared ? Scalar(0) : kind}]);
        copy_(best[1][{image, slot}], table[{image, source, kind}]);
        copy_(best[2][{image, slot}], kind);
      });
    });
    return best;
  });
}

}  // namespace tegula::extras
