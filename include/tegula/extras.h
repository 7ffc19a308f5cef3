// Operators for detection, sampling, calibration and training, which Python has in
// `torch.ops.tegula`. docs/extra-operators.md gives their rules.
#pragma once

#include <cstdint>
#include <vector>

#include "tegula/ops.h"

namespace tegula::extras {

using Numbers = std::vector<Scalar>;
/// An operator's results, in the order of its comment.
using Tensors = std::vector<Tensor>;

// Boxes.

Tensor iou(In boxes, In gt, int64_t mode = 0);
/// boxes, index, keep
Tensors nms_with_mask(In boxes, const Scalar& iou_threshold);
/// boxes, scores, classes, count
Tensors batch_nms(In boxes, In scores, const Scalar& score_threshold, const Scalar& iou_threshold,
                  const Scalar& max_per_class, const Scalar& max_total, bool transposed = false);
Tensor bounding_box_encode(In anchors, In gt, const Numbers& means, const Numbers& stds);
Tensor bounding_box_decode(In rois, In deltas, const Numbers& means, const Numbers& stds,
                           const Sizes& max_shape, const Scalar& wh_ratio_clip = 0.016);
Tensor grid_assign_positive(In assigned, In overlaps, In responsible, In max_overlaps,
                            In argmax_overlaps, In gt_max, In gt_argmax, const Scalar& pos_iou_thr,
                            const Scalar& min_pos_iou, bool assign_all);

// Random draws. A `key` is an integer or a 0-d int64 tensor, and decides the draw.

Tensor sub_sample(In labels, const Scalar& count, const Scalar& positive_fraction, In key);
/// index, valid
Tensors random_choice_with_mask(In x, const Scalar& count, In key);
/// y, mask, next_seed
Tensors dropout_seeded(In x, In seed, const Scalar& p);
Tensor dropout_seeded_backward(In dy, In mask, const Scalar& p);

// Filling and rearranging.

Tensor masked_fill_range(In x, In start, In end, In value, int64_t axis = -1);
Tensor one_hot(In index, const Scalar& depth, int64_t axis = -1, const Scalar& on = 1,
               const Scalar& off = 0, OptionalDType dtype = {});
Tensor confusion_transpose(In x, const std::vector<int64_t>& perm, const Sizes& shape,
                           bool transpose_first);
Tensor confusion_transpose_backward(In dy, const Sizes& x_shape, const std::vector<int64_t>& perm,
                                    const Sizes& shape, bool transpose_first);

// Arithmetic.

Tensor bmm_v2(In a, In b, const Sizes& output_sizes = {});
/// da, db
Tensors bmm_v2_backward(In dy, In a, In b, const Sizes& output_sizes = {});
Tensor normalize_batch(In x, In seq_len, int64_t mode = 0);
/// scale, offset. `x_min` and `x_max` are numbers, or tensors of one element.
Tensors ifmr(In x, In x_min, In x_max, In cumsum, const Scalar& min_percentile,
             const Scalar& max_percentile, const Scalar& start, const Scalar& end,
             const Scalar& step, bool with_offset);
/// var, m, v, which it writes. The powers and `lr` are numbers, or tensors of one element.
Tensors apply_adam(In var, In m, In v, In grad, In beta1_power, In beta2_power, In lr,
                   const Scalar& beta1, const Scalar& beta2, const Scalar& eps,
                   bool nesterov = false);

}  // namespace tegula::extras
