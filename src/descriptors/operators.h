// The descriptor of each operator of tegula/nn.h and tegula/extras.h.
#pragma once

#include "descriptors/descriptor.h"

namespace tegula::descriptors {

// Row norms.

inline constexpr Descriptor rms_norm{
    "rms_norm",
    "Tensor x, Tensor gamma, Tensor? beta=None, *, float eps=1e-6, bool unit_offset=False",
    "y rstd", "RmsNormResult",
    "`x * rstd * gamma + beta`, over the last dims, which are gamma's. `unit_offset` uses `1 + "
    "gamma`."};
inline constexpr Descriptor add_rms_norm{
    "add_rms_norm", "Tensor x1, Tensor x2, Tensor gamma, Tensor? beta=None, *, float eps=1e-6",
    "y sum rstd [y32]", "AddRmsNormResult",
    "`rms_norm` of `sum = x1 + x2`. `y32` is `y` before it is rounded."};
inline constexpr Descriptor layer_norm{
    "layer_norm",
    "Tensor x, Tensor? gamma=None, Tensor? beta=None, *, SymInt[]? shape=None, float eps=1e-5",
    "y mean rstd", "NormResult",
    "`(x - mean) * rstd * gamma + beta`, over the last dims: `shape`, the parameters', or one."};
inline constexpr Descriptor add_layer_norm{
    "add_layer_norm",
    "Tensor x1, Tensor x2, Tensor gamma, Tensor? beta=None, Tensor? bias=None, *, float eps=1e-5",
    "y sum mean rstd", "AddLayerNormResult", "`layer_norm` of `sum = x1 + x2 + bias`."};
inline constexpr Descriptor deep_norm{
    "deep_norm",
    "Tensor x, Tensor gx, Tensor gamma, Tensor? beta=None, *, float alpha=0.3, float eps=1e-6",
    "y mean rstd", "NormResult", "`layer_norm` of `alpha * x + gx`, which is not rounded."};
inline constexpr Descriptor rms_norm_quant{
    "rms_norm_quant",
    "Tensor x, Tensor gamma, Tensor? beta=None, *, Quantizers quant, float eps=1e-6",
    "q1 q2 scale1 scale2 sum [y] [y32]", "QuantizedResult",
    "`rms_norm`, then one quantiser or two."};
inline constexpr Descriptor add_rms_norm_quant{
    "add_rms_norm_quant",
    "Tensor x1, Tensor x2, Tensor gamma, Tensor? beta=None, *, Quantizers quant, float eps=1e-6",
    "q1 q2 scale1 scale2 sum [y] [y32]", "QuantizedResult",
    "`add_rms_norm`, then one quantiser or two."};
inline constexpr Descriptor add_layer_norm_quant{
    "add_layer_norm_quant",
    "Tensor x1, Tensor x2, Tensor gamma, Tensor? beta=None, Tensor? bias=None, *, Quantizers "
    "quant, float eps=1e-5",
    "q1 q2 scale1 scale2 sum [y] [y32]", "QuantizedResult",
    "`add_layer_norm`, then one quantiser or two."};

// Gradients of row norms.

inline constexpr Descriptor rms_norm_backward{
    "rms_norm_backward",
    "Tensor dy, Tensor x, Tensor rstd, Tensor gamma, *, Tensor? dsum=None, bool unit_offset=False, "
    "Static? quant=None",
    "dx dgamma [dbeta]", "NormGradients",
    "The gradients of `rms_norm`. `dsum` is added to `dx`, before `quant`."};
inline constexpr Descriptor add_rms_norm_backward{
    "add_rms_norm_backward",
    "Tensor? dy, Tensor sum, Tensor rstd, Tensor gamma, *, Tensor? dsum=None, Tensor? dy32=None",
    "dx dgamma [dbeta]", "NormGradients",
    "The gradients of `add_rms_norm`, from those of `y`, `sum` and `y32`."};
inline constexpr Descriptor layer_norm_backward{
    "layer_norm_backward",
    "Tensor dy, Tensor x, Tensor mean, Tensor rstd, Tensor? gamma=None, *, SymInt[]? shape=None, "
    "Tensor? x2=None, Tensor? bias=None, Tensor? dsum=None",
    "dx dgamma dbeta", "NormGradients",
    "The gradients of `layer_norm`. With `x2` and `bias`, of `add_layer_norm`, whose sum it "
    "rebuilds."};
inline constexpr Descriptor add_layer_norm_backward{
    "add_layer_norm_backward",
    "Tensor dy, Tensor sum, Tensor mean, Tensor rstd, Tensor gamma, *, Tensor? dsum=None",
    "dx dgamma dbeta [dbias]", "AddLayerNormGradients",
    "The gradients of `add_layer_norm`. `dbias` is for a bias that is shaped like a row."};
inline constexpr Descriptor deep_norm_backward{
    "deep_norm_backward",
    "Tensor dy, Tensor x, Tensor gx, Tensor mean, Tensor rstd, Tensor gamma, *, float alpha=0.3",
    "dx dgx dgamma dbeta", "DeepNormGradients", "The gradients of `deep_norm`."};

// Channel norms.

inline constexpr Descriptor group_norm{
    "group_norm", "Tensor x, int groups, Tensor? gamma=None, Tensor? beta=None, *, float eps=1e-5",
    "y mean rstd", "NormResult",
    "A layer norm of each group of channels in each sample of [batch, channels, ...]."};
inline constexpr Descriptor group_norm_backward{
    "group_norm_backward",
    "Tensor dy, Tensor x, Tensor mean, Tensor rstd, int groups, Tensor? gamma=None",
    "dx dgamma dbeta", "NormGradients", "The gradients of `group_norm`."};
inline constexpr Descriptor batch_norm_elemt{
    "batch_norm_elemt",
    "Tensor x, Tensor mean, Tensor invstd, Tensor? gamma=None, Tensor? beta=None", "y", "",
    "`(x - mean) * invstd * gamma + beta`, all four by channel."};
inline constexpr Descriptor batch_norm_elemt_backward{
    "batch_norm_elemt_backward",
    "Tensor dy, Tensor x, Tensor mean, Tensor invstd, Tensor? gamma=None",
    "dx dmean dinvstd dgamma dbeta", "BatchNormElemtGradients",
    "The gradients of `batch_norm_elemt`."};
inline constexpr Descriptor batch_norm_backward{
    "batch_norm_backward",
    "Tensor dy, Tensor x, Tensor? gamma=None, Tensor? running_mean=None, Tensor? running_var=None, "
    "Tensor? save_mean=None, Tensor? save_invstd=None, *, bool training, float eps=1e-5",
    "dx dgamma dbeta", "NormGradients",
    "The gradients of a batch norm: in training by the saved statistics, else the running ones."};

// Softmax and vector norms.

inline constexpr Descriptor softmax{"softmax", "Tensor x, int dim=-1", "y", "",
                                    "`exp(x - max) / sum(exp(x - max))` along `dim`."};
inline constexpr Descriptor softmax_backward{"softmax_backward", "Tensor dy, Tensor y, int dim=-1",
                                             "dx", "", "`y * (dy - sum(dy * y))` along `dim`."};
inline constexpr Descriptor masked_softmax_with_rel_pos_bias{
    "masked_softmax_with_rel_pos_bias",
    "Tensor x, Tensor bias, Tensor? mask=None, *, float scale=1.0", "y", "",
    "`softmax(scale * x + mask + bias)`, with a bias for each head and a mask for each window."};
inline constexpr Descriptor masked_softmax_with_rel_pos_bias_backward{
    "masked_softmax_with_rel_pos_bias_backward",
    "Tensor dy, Tensor y, Tensor bias, Tensor? mask=None, *, float scale=1.0", "dx dbias dmask",
    "MaskedSoftmaxGradients", "The gradients of `masked_softmax_with_rel_pos_bias`."};
inline constexpr Descriptor vector_norm{
    "vector_norm",
    "Tensor x, float ord=2, int[1]? dim=None, *, bool keepdim=False, ScalarType? dtype=None", "y",
    "", "`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, as in `torch.linalg.vector_norm`."};
inline constexpr Descriptor vector_norm_backward{
    "vector_norm_backward",
    "Tensor dy, Tensor x, float ord=2, int[1]? dim=None, *, bool keepdim=False", "dx", "",
    "The gradient of `vector_norm`."};

// Attention, and the loss of a language model.

inline constexpr Descriptor attention{
    "attention",
    "Tensor q, Tensor k, Tensor v, Tensor? mask=None, *, bool causal=False, int? window=None, "
    "float? scale=None, float? softcap=None",
    "y [lse]", "AttentionResult",
    "`softmax(q @ k.mT * scale + mask) @ v` on [batch, heads, length, d], without storing the "
    "scores."};
inline constexpr Descriptor attention_backward{
    "attention_backward",
    "Tensor dy, Tensor q, Tensor k, Tensor v, Tensor y, Tensor lse, Tensor? mask=None, *, bool "
    "causal=False, int? window=None, float? scale=None, float? softcap=None",
    "dq dk dv [dmask]", "AttentionGradients", "The gradients of `attention`."};
inline constexpr Descriptor linear_cross_entropy{
    "linear_cross_entropy",
    "Tensor x, Tensor weight, Tensor target, Tensor? bias=None, *, int ignore_index=-100, str "
    "reduction='mean'",
    "loss [lse]", "LossResult",
    "The cross entropy of `x @ weight.T + bias`, without storing all those logits."};
inline constexpr Descriptor linear_cross_entropy_backward{
    "linear_cross_entropy_backward",
    "Tensor dloss, Tensor x, Tensor weight, Tensor target, Tensor lse, Tensor? bias=None, *, int "
    "ignore_index=-100, str reduction='mean'",
    "dx dweight dbias", "LossGradients", "The gradients of `linear_cross_entropy`."};

// The extra operators.

inline constexpr Descriptor iou{"iou", "Tensor boxes, Tensor gt, int mode=0", "y"};
inline constexpr Descriptor nms_with_mask{"nms_with_mask", "Tensor boxes, float iou_threshold",
                                          "boxes index keep"};
inline constexpr Descriptor batch_nms{"batch_nms",
                                      "Tensor boxes, Tensor scores, float score_threshold, float "
                                      "iou_threshold, SymInt max_per_class, SymInt max_total, "
                                      "bool transposed=False",
                                      "boxes scores classes count"};
inline constexpr Descriptor bounding_box_encode{
    "bounding_box_encode", "Tensor anchors, Tensor gt, float[] means, float[] stds", "y"};
inline constexpr Descriptor bounding_box_decode{
    "bounding_box_decode",
    "Tensor rois, Tensor deltas, float[] means, float[] stds, SymInt[] max_shape, float "
    "wh_ratio_clip=0.016",
    "y"};
inline constexpr Descriptor grid_assign_positive{
    "grid_assign_positive",
    "Tensor assigned, Tensor overlaps, Tensor responsible, Tensor max_overlaps, Tensor "
    "argmax_overlaps, Tensor gt_max, Tensor gt_argmax, float pos_iou_thr, float min_pos_iou, bool "
    "assign_all",
    "y"};
inline constexpr Descriptor sub_sample{
    "sub_sample", "Tensor labels, SymInt count, float positive_fraction, *, Tensor key", "y"};
inline constexpr Descriptor random_choice_with_mask{
    "random_choice_with_mask", "Tensor x, SymInt count=256, *, Tensor key", "index valid"};
inline constexpr Descriptor dropout_seeded{"dropout_seeded", "Tensor x, Tensor seed, float p",
                                           "y mask next_seed"};
inline constexpr Descriptor dropout_seeded_backward{"dropout_seeded_backward",
                                                    "Tensor dy, Tensor mask, float p", "dx"};
inline constexpr Descriptor masked_fill_range{
    "masked_fill_range", "Tensor x, Tensor start, Tensor end, Tensor value, int axis=-1", "y"};
inline constexpr Descriptor one_hot{
    "one_hot",
    "Tensor index, SymInt depth, int axis=-1, Scalar on=1, Scalar off=0, ScalarType? dtype=None",
    "y"};
inline constexpr Descriptor confusion_transpose{
    "confusion_transpose", "Tensor x, int[] perm, SymInt[] shape, bool transpose_first", "y"};
inline constexpr Descriptor confusion_transpose_backward{
    "confusion_transpose_backward",
    "Tensor dy, SymInt[] x_shape, int[] perm, SymInt[] shape, bool transpose_first", "dx"};
inline constexpr Descriptor bmm_v2{"bmm_v2", "Tensor a, Tensor b, SymInt[] output_sizes=()", "y"};
inline constexpr Descriptor bmm_v2_backward{
    "bmm_v2_backward", "Tensor dy, Tensor a, Tensor b, SymInt[] output_sizes=()", "da db"};
inline constexpr Descriptor normalize_batch{"normalize_batch",
                                            "Tensor x, Tensor seq_len, int mode=0", "y"};
inline constexpr Descriptor ifmr{
    "ifmr",
    "Tensor x, Tensor|float x_min, Tensor|float x_max, Tensor cumsum, float min_percentile, float "
    "max_percentile, float start, float end, float step, bool with_offset",
    "scale offset"};
inline constexpr Descriptor apply_adam{
    "apply_adam",
    "Tensor(a!) var, Tensor(b!) m, Tensor(c!) v, Tensor grad, Tensor|float beta1_power, "
    "Tensor|float beta2_power, Tensor|float lr, float beta1, float beta2, float eps, bool "
    "nesterov=False",
    "var m v"};

}  // namespace tegula::descriptors
