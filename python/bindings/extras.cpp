// The operators that Python has only in `torch.ops.tegula`, which takes their signatures from here.
#include "extras.h"

#include "op_table.h"
#include "tegula/extras.h"

namespace tegula::python {

void bind_extras(nb::module_& module) {
  OpTable t;
  t.def("iou", "boxes, gt, mode=0", "", extras::iou);
  t.def("nms_with_mask", "boxes, iou_threshold", "", extras::nms_with_mask);
  t.def("batch_nms", "boxes, scores, score_threshold, iou_threshold, max_per_class, max_total", "",
        extras::batch_nms);
  t.def("bounding_box_encode", "anchors, gt, means, stds", "", extras::bounding_box_encode);
  t.def("bounding_box_decode", "rois, deltas, means, stds, max_shape, wh_ratio_clip=0.016", "",
        extras::bounding_box_decode);
  t.def("grid_assign_positive",
        "assigned, overlaps, responsible, max_overlaps, argmax_overlaps, gt_max, gt_argmax, "
        "pos_iou_thr, min_pos_iou, assign_all",
        "", extras::grid_assign_positive);
  t.def("sub_sample", "labels, count, positive_fraction, *, key", "", extras::sub_sample);
  t.def("random_choice_with_mask", "x, count=256, *, key", "", extras::random_choice_with_mask);
  t.def("dropout_seeded", "x, seed, p", "", extras::dropout_seeded);
  t.def("dropout_seeded_backward", "dy, mask, p", "", extras::dropout_seeded_backward);
  t.def("masked_fill_range", "x, start, end, value, axis=-1", "", extras::masked_fill_range);
  t.def("one_hot", "index, depth, axis=-1, on=1, off=0, dtype=None", "", extras::one_hot);
  t.def("confusion_transpose", "x, perm, shape, transpose_first", "", extras::confusion_transpose);
  t.def("confusion_transpose_backward", "dy, x_shape, perm, shape, transpose_first", "",
        extras::confusion_transpose_backward);
  t.def("bmm_v2", "a, b, output_sizes=()", "", extras::bmm_v2);
  t.def("bmm_v2_backward", "dy, a, b, output_sizes=()", "", extras::bmm_v2_backward);
  t.def("normalize_batch", "x, seq_len, mode=0", "", extras::normalize_batch);
  t.def("ifmr",
        "x, x_min, x_max, cumsum, min_percentile, max_percentile, start, end, step, with_offset",
        "", extras::ifmr);
  t.def("apply_adam",
        "var, m, v, grad, beta1_power, beta2_power, lr, beta1, beta2, eps, nesterov=False", "",
        extras::apply_adam);
  module.attr("extras") = t.ops();
}

}  // namespace tegula::python
