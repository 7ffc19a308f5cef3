// Overlaps, box coding and target assignment.
#include "extras/arguments.h"
#include "extras/box.h"

namespace tegula::extras {
namespace {

/// Boxes along x or y. Both ends are pixels of the box, so they count toward its length.
struct Span {
  Span(const Tensor& low, const Tensor& high)
      : centre((low + high) * 0.5), length(high - low + 1) {}

  Tensor centre;
  Tensor length;
};

void require_length(const std::string& name, const Numbers& numbers, size_t length) {
  if (numbers.size() == length) return;
  refuse(ErrorKind::Value, name + " must have " + std::to_string(length) + " numbers, got " +
                               std::to_string(numbers.size()));
}

/// As `stack`, which would compute all four columns for each element.
Tensor rows_of(const Tensors& columns, DType dtype) {
  Tensor rows = empty({columns[0].size(0), 4}, dtype);
  for (size_t i = 0; i < columns.size(); ++i) copy_(rows[{Slice{}, Scalar(i)}], columns[i]);
  return rows;
}

/// Every integer up to this one is exact in `dtype`.
int64_t largest_label(DType dtype) {
  switch (dtype) {
    case bfloat16: return 1 << 8;
    case float16: return 1 << 11;
    case float32: return 1 << 24;
    default: return INT32_MAX;
  }
}

}  // namespace

Tensor iou(In boxes, In gt, int64_t mode) {
  return run_lone(descriptors::iou, boxes.where(), [&] {
    Patterns sizes;
    const Tensor rows = sizes.match("boxes", boxes, kFloats, "N4");
    const Box truth = Box::from_rows(unsqueeze(sizes.match("gt", gt, {rows.dtype()}, "K4"), 1));
    require_mode(mode);
    // Stored with a row for each corner, the boxes need not be gathered again for each of gt.
    const Tensor corners = clone(wide(rows).T());
    depend({corners});
    const Box each = Box::from_rows(corners.T());
    return cast(mode == 0 ? intersection_over_union(truth, each)
                          : share_of(shared_area(truth, each), truth.area()),
                rows.dtype());
  });
}

Tensor bounding_box_encode(In anchors, In gt, const Numbers& means, const Numbers& stds) {
  return run_lone(descriptors::bounding_box_encode, anchors.where(), [&] {
    Patterns sizes;
    const Tensor rows = sizes.match("anchors", anchors, kFloats, "N4");
    const Box from = Box::from_rows(rows);
    const Box to = Box::from_rows(sizes.match("gt", gt, {rows.dtype()}, "N4"));
    require_length("means", means, 4);
    require_length("stds", stds, 4);

    const Span x(from.x1, from.x2), y(from.y1, from.y2), to_x(to.x1, to.x2), to_y(to.y1, to.y2);
    Tensors deltas = {(to_x.centre - x.centre) / x.length, (to_y.centre - y.centre) / y.length,
                      log(to_x.length / x.length), log(to_y.length / y.length)};
    for (size_t i = 0; i < deltas.size(); ++i) deltas[i] = (deltas[i] - means[i]) / stds[i];
    return rows_of(deltas, rows.dtype());
  });
}

Tensor bounding_box_decode(In rois, In deltas, const Numbers& means, const Numbers& stds,
                           const Sizes& max_shape, const Scalar& wh_ratio_clip) {
  return run_lone(descriptors::bounding_box_decode, rois.where(), [&] {
    Patterns sizes;
    const Tensor rows = sizes.match("rois", rois, kFloats, "N4");
    const Tensor coded = wide(sizes.match("deltas", deltas, {rows.dtype()}, "N4"));
    require_length("means", means, 4);
    require_length("stds", stds, 4);
    require_length("max_shape", max_shape, 2);
    require((max_shape[0] > 0) & (max_shape[1] > 0),
            [&] { return "max_shape must be positive, got " + describe_shape(max_shape); });
    require(wh_ratio_clip > 0, [] { return "wh_ratio_clip must be positive"; });

    const Tensor limit = wide(abs(log(number_of("wh_ratio_clip", wh_ratio_clip))));
    const auto delta = [&](int64_t i) { return coded[{Slice{}, Scalar(i)}] * stds[i] + means[i]; };
    const auto ends = [&](const Span& span, int64_t i, const Scalar& size) {
      const Tensor centre = span.centre + span.length * delta(i);
      const Tensor reach = (span.length * exp(clamp(delta(i + 2), -limit, limit)) - 1) * 0.5;
      return std::pair(clamp(centre - reach, 0, size - 1), clamp(centre + reach, 0, size - 1));
    };
    const Box box = Box::from_rows(rows);
    const auto [x1, x2] = ends({box.x1, box.x2}, 0, max_shape[1]);
    const auto [y1, y2] = ends({box.y1, box.y2}, 1, max_shape[0]);
    return rows_of({x1, y1, x2, y2}, rows.dtype());
  });
}

Tensor grid_assign_positive(In assigned, In overlaps, In responsible, In max_overlaps,
                            In argmax_overlaps, In gt_max, In gt_argmax, const Scalar& pos_iou_thr,
                            const Scalar& min_pos_iou, bool assign_all) {
  return run_lone(descriptors::grid_assign_positive, assigned.where(), [&] {
    Patterns sizes;
    const Tensor table = sizes.match("overlaps", overlaps, kFloats, "KN");
    const DTypes scores = {table.dtype()};
    const Tensor before = sizes.match("assigned", assigned, either({int32, int64}, kFloats), "N");
    const Tensor flags = sizes.match("responsible", responsible, either({bool_}, kIntegers), "N");
    const Tensor box_best = wide(sizes.match("max_overlaps", max_overlaps, scores, "N"));
    const Tensor box_choice = sizes.match("argmax_overlaps", argmax_overlaps, kIntegers, "N");
    const Tensor gt_best = unsqueeze(wide(sizes.match("gt_max", gt_max, scores, "K")), 1);
    const Tensor gt_choice = unsqueeze(sizes.match("gt_argmax", gt_argmax, kIntegers, "K"), 1);
    require_not_nan("pos_iou_thr", pos_iou_thr);
    require_not_nan("min_pos_iou", min_pos_iou);
    const DType dtype = before.dtype();
    require(sizes['K'] <= largest_label(dtype), [&] {
      return "assigned is " + to_string(dtype) + ", which cannot number the rows of overlaps " +
             describe_shape(table.shape());
    });

    const Tensor claims = gt_best > min_pos_iou;
    if (!assign_all) {
      const Tensor is_inside = (gt_choice >= 0) & (cast(gt_choice, int64) < sizes['N']);
      check(is_inside | ~claims | (sizes['N'] == 0), "gt_argmax must name columns of overlaps");
    }
    const Tensor is_best = assign_all ? wide(table) == gt_best : gt_choice == arange(sizes['N']);
    const Tensor labels = unsqueeze(arange(1, sizes['K'] + 1, 1, int32), 1);
    // Later rows overwrite earlier ones, so the largest label stays.
    const Tensor claimed = largest_or_zero(where(claims & is_best, labels, 0));
    const Tensor matched =
        where(box_best > pos_iou_thr, cast(cast(box_choice, int64) + 1, dtype), before);
    return where(cast(flags, bool_), where(claimed > 0, cast(claimed, dtype), matched), before);
  });
}

}  // namespace tegula::extras
