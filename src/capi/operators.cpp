#include "descriptors/operators.h"

#include "capi/operator_call.h"

using tegula::capi::Integers;

/// Plans `nn::op` on the arguments in parentheses and the results after them.
#define TEGULA_PLAN(op, arguments, ...)                                                      \
  tegula::capi::plan_operator(tegula::nn::op, tegula::descriptors::op, std::tuple arguments, \
                              {__VA_ARGS__}, plan, workspace_bytes)

TegulaStatus tegula_rms_norm_plan(TegulaInput x, TegulaInput gamma, TegulaOptional beta, double eps,
                                  bool unit_offset, TegulaResult y, TegulaResult rstd,
                                  TegulaPlan** plan, size_t* workspace_bytes) {
  return TEGULA_PLAN(rms_norm, (x, gamma, beta, eps, unit_offset), y, rstd);
}

TegulaStatus tegula_add_rms_norm_plan(TegulaInput x1, TegulaInput x2, TegulaInput gamma,
                                      TegulaOptional beta, double eps, TegulaResult y,
                                      TegulaResult sum, TegulaResult rstd, TegulaResult y32,
                                      TegulaPlan** plan, size_t* workspace_bytes) {
  return TEGULA_PLAN(add_rms_norm, (x1, x2, gamma, beta, eps), y, sum, rstd, y32);
}

TegulaStatus tegula_layer_norm_plan(TegulaInput x, TegulaOptional gamma, TegulaOptional beta,
                                    const int64_t* shape_values, size_t shape_count, double eps,
                                    TegulaResult y, TegulaResult mean, TegulaResult rstd,
                                    TegulaPlan** plan, size_t* workspace_bytes) {
  const Integers shape{shape_values, shape_count};
  return TEGULA_PLAN(layer_norm, (x, gamma, beta, shape, eps), y, mean, rstd);
}

TegulaStatus tegula_add_layer_norm_plan(TegulaInput x1, TegulaInput x2, TegulaInput gamma,
                                        TegulaOptional beta, TegulaOptional bias, double eps,
                                        TegulaResult y, TegulaResult sum, TegulaResult mean,
                                        TegulaResult rstd, TegulaPlan** plan,
                                        size_t* workspace_bytes) {
  return TEGULA_PLAN(add_layer_norm, (x1, x2, gamma, beta, bias, eps), y, sum, mean, rstd);
}

TegulaStatus tegula_deep_norm_plan(TegulaInput x, TegulaInput gx, TegulaInput gamma,
                                   TegulaOptional beta, double alpha, double eps, TegulaResult y,
                                   TegulaResult mean, TegulaResult rstd, TegulaPlan** plan,
                                   size_t* workspace_bytes) {
  return TEGULA_PLAN(deep_norm, (x, gx, gamma, beta, alpha, eps), y, mean, rstd);
}

TegulaStatus tegula_rms_norm_quant_plan(TegulaInput x, TegulaInput gamma, TegulaOptional beta,
                                        const TegulaQuantizer* quant1,
                                        const TegulaQuantizer* quant2, double eps, TegulaResult q1,
                                        TegulaResult q2, TegulaResult scale1, TegulaResult scale2,
                                        TegulaResult sum, TegulaResult y, TegulaResult y32,
                                        TegulaPlan** plan, size_t* workspace_bytes) {
  const std::pair quant(quant1, quant2);
  return TEGULA_PLAN(rms_norm_quant, (x, gamma, beta, quant, eps), q1, q2, scale1, scale2, sum, y,
                     y32);
}

TegulaStatus tegula_add_rms_norm_quant_plan(TegulaInput x1, TegulaInput x2, TegulaInput gamma,
                                            TegulaOptional beta, const TegulaQuantizer* quant1,
                                            const TegulaQuantizer* quant2, double eps,
                                            TegulaResult q1, TegulaResult q2, TegulaResult scale1,
                                            TegulaResult scale2, TegulaResult sum, TegulaResult y,
                                            TegulaResult y32, TegulaPlan** plan,
                                            size_t* workspace_bytes) {
  const std::pair quant(quant1, quant2);
  return TEGULA_PLAN(add_rms_norm_quant, (x1, x2, gamma, beta, quant, eps), q1, q2, scale1, scale2,
                     sum, y, y32);
}

TegulaStatus tegula_add_layer_norm_quant_plan(
    TegulaInput x1, TegulaInput x2, TegulaInput gamma, TegulaOptional beta, TegulaOptional bias,
    const TegulaQuantizer* quant1, const TegulaQuantizer* quant2, double eps, TegulaResult q1,
    TegulaResult q2, TegulaResult scale1, TegulaResult scale2, TegulaResult sum, TegulaResult y,
    TegulaResult y32, TegulaPlan** plan, size_t* workspace_bytes) {
  const std::pair quant(quant1, quant2);
  return TEGULA_PLAN(add_layer_norm_quant, (x1, x2, gamma, beta, bias, quant, eps), q1, q2, scale1,
                     scale2, sum, y, y32);
}

TegulaStatus tegula_rms_norm_backward_plan(TegulaInput dy, TegulaInput x, TegulaInput rstd,
                                           TegulaInput gamma, TegulaOptional dsum, bool unit_offset,
                                           const TegulaQuantizer* quant, TegulaResult dx,
                                           TegulaResult dgamma, TegulaResult dbeta,
                                           TegulaPlan** plan, size_t* workspace_bytes) {
  return TEGULA_PLAN(rms_norm_backward, (dy, x, rstd, gamma, dsum, unit_offset, quant), dx, dgamma,
                     dbeta);
}

TegulaStatus tegula_add_rms_norm_backward_plan(TegulaOptional dy, TegulaInput sum, TegulaInput rstd,
                                               TegulaInput gamma, TegulaOptional dsum,
                                               TegulaOptional dy32, TegulaResult dx,
                                               TegulaResult dgamma, TegulaResult dbeta,
                                               TegulaPlan** plan, size_t* workspace_bytes) {
  return TEGULA_PLAN(add_rms_norm_backward, (dy, sum, rstd, gamma, dsum, dy32), dx, dgamma, dbeta);
}

TegulaStatus tegula_layer_norm_backward_plan(TegulaInput dy, TegulaInput x, TegulaInput mean,
                                             TegulaInput rstd, TegulaOptional gamma,
                                             const int64_t* shape_values, size_t shape_count,
                                             TegulaOptional x2, TegulaOptional bias,
                                             TegulaOptional dsum, TegulaResult dx,
                                             TegulaResult dgamma, TegulaResult dbeta,
                                             TegulaPlan** plan, size_t* workspace_bytes) {
  const Integers shape{shape_values, shape_count};
  return TEGULA_PLAN(layer_norm_backward, (dy, x, mean, rstd, gamma, shape, x2, bias, dsum), dx,
                     dgamma, dbeta);
}

TegulaStatus tegula_add_layer_norm_backward_plan(TegulaInput dy, TegulaInput sum, TegulaInput mean,
                                                 TegulaInput rstd, TegulaInput gamma,
                                                 TegulaOptional dsum, TegulaResult dx,
                                                 TegulaResult dgamma, TegulaResult dbeta,
                                                 TegulaResult dbias, TegulaPlan** plan,
                                                 size_t* workspace_bytes) {
  return TEGULA_PLAN(add_layer_norm_backward, (dy, sum, mean, rstd, gamma, dsum), dx, dgamma, dbeta,
                     dbias);
}

TegulaStatus tegula_deep_norm_backward_plan(TegulaInput dy, TegulaInput x, TegulaInput gx,
                                            TegulaInput mean, TegulaInput rstd, TegulaInput gamma,
                                            double alpha, TegulaResult dx, TegulaResult dgx,
                                            TegulaResult dgamma, TegulaResult dbeta,
                                            TegulaPlan** plan, size_t* workspace_bytes) {
  return TEGULA_PLAN(deep_norm_backward, (dy, x, gx, mean, rstd, gamma, alpha), dx, dgx, dgamma,
                     dbeta);
}

TegulaStatus tegula_group_norm_plan(TegulaInput x, int64_t groups, TegulaOptional gamma,
                                    TegulaOptional beta, double eps, TegulaResult y,
                                    TegulaResult mean, TegulaResult rstd, TegulaPlan** plan,
                                    size_t* workspace_bytes) {
  return TEGULA_PLAN(group_norm, (x, groups, gamma, beta, eps), y, mean, rstd);
}

TegulaStatus tegula_group_norm_backward_plan(TegulaInput dy, TegulaInput x, TegulaInput mean,
                                             TegulaInput rstd, int64_t groups, TegulaOptional gamma,
                                             TegulaResult dx, TegulaResult dgamma,
                                             TegulaResult dbeta, TegulaPlan** plan,
                                             size_t* workspace_bytes) {
  return TEGULA_PLAN(group_norm_backward, (dy, x, mean, rstd, groups, gamma), dx, dgamma, dbeta);
}

TegulaStatus tegula_batch_norm_elemt_plan(TegulaInput x, TegulaInput mean, TegulaInput invstd,
                                          TegulaOptional gamma, TegulaOptional beta, TegulaResult y,
                                          TegulaPlan** plan, size_t* workspace_bytes) {
  return TEGULA_PLAN(batch_norm_elemt, (x, mean, invstd, gamma, beta), y);
}

TegulaStatus tegula_batch_norm_elemt_backward_plan(TegulaInput dy, TegulaInput x, TegulaInput mean,
                                                   TegulaInput invstd, TegulaOptional gamma,
                                                   TegulaResult dx, TegulaResult dmean,
                                                   TegulaResult dinvstd, TegulaResult dgamma,
                                                   TegulaResult dbeta, TegulaPlan** plan,
                                                   size_t* workspace_bytes) {
  return TEGULA_PLAN(batch_norm_elemt_backward, (dy, x, mean, invstd, gamma), dx, dmean, dinvstd,
                     dgamma, dbeta);
}

TegulaStatus tegula_batch_norm_backward_plan(TegulaInput dy, TegulaInput x, TegulaOptional gamma,
                                             TegulaOptional running_mean,
                                             TegulaOptional running_var, TegulaOptional save_mean,
                                             TegulaOptional save_invstd, bool training, double eps,
                                             TegulaResult dx, TegulaResult dgamma,
                                             TegulaResult dbeta, TegulaPlan** plan,
                                             size_t* workspace_bytes) {
  return TEGULA_PLAN(
      batch_norm_backward,
      (dy, x, gamma, running_mean, running_var, save_mean, save_invstd, training, eps), dx, dgamma,
      dbeta);
}

TegulaStatus tegula_softmax_plan(TegulaInput x, int64_t dim, TegulaResult y, TegulaPlan** plan,
                                 size_t* workspace_bytes) {
  return TEGULA_PLAN(softmax, (x, dim), y);
}

TegulaStatus tegula_softmax_backward_plan(TegulaInput dy, TegulaInput y, int64_t dim,
                                          TegulaResult dx, TegulaPlan** plan,
                                          size_t* workspace_bytes) {
  return TEGULA_PLAN(softmax_backward, (dy, y, dim), dx);
}

TegulaStatus tegula_masked_softmax_with_rel_pos_bias_plan(TegulaInput x, TegulaInput bias,
                                                          TegulaOptional mask, double scale,
                                                          TegulaResult y, TegulaPlan** plan,
                                                          size_t* workspace_bytes) {
  return TEGULA_PLAN(masked_softmax_with_rel_pos_bias, (x, bias, mask, scale), y);
}

TegulaStatus tegula_masked_softmax_with_rel_pos_bias_backward_plan(
    TegulaInput dy, TegulaInput y, TegulaInput bias, TegulaOptional mask, double scale,
    TegulaResult dx, TegulaResult dbias, TegulaResult dmask, TegulaPlan** plan,
    size_t* workspace_bytes) {
  return TEGULA_PLAN(masked_softmax_with_rel_pos_bias_backward, (dy, y, bias, mask, scale), dx,
                     dbias, dmask);
}

TegulaStatus tegula_vector_norm_plan(TegulaInput x, double ord, const int64_t* dim_values,
                                     size_t dim_count, bool keepdim, const TegulaDataType* dtype,
                                     TegulaResult y, TegulaPlan** plan, size_t* workspace_bytes) {
  const Integers dim{dim_values, dim_count};
  return TEGULA_PLAN(vector_norm, (x, ord, dim, keepdim, dtype), y);
}

TegulaStatus tegula_vector_norm_backward_plan(TegulaInput dy, TegulaInput x, double ord,
                                              const int64_t* dim_values, size_t dim_count,
                                              bool keepdim, TegulaResult dx, TegulaPlan** plan,
                                              size_t* workspace_bytes) {
  const Integers dim{dim_values, dim_count};
  return TEGULA_PLAN(vector_norm_backward, (dy, x, ord, dim, keepdim), dx);
}

TegulaStatus tegula_attention_plan(TegulaInput q, TegulaInput k, TegulaInput v, TegulaOptional mask,
                                   bool causal, const int64_t* window, const double* scale,
                                   const double* softcap, TegulaResult y, TegulaResult lse,
                                   TegulaPlan** plan, size_t* workspace_bytes) {
  return TEGULA_PLAN(attention, (q, k, v, mask, causal, window, scale, softcap), y, lse);
}

TegulaStatus tegula_attention_backward_plan(TegulaInput dy, TegulaInput q, TegulaInput k,
                                            TegulaInput v, TegulaInput y, TegulaInput lse,
                                            TegulaOptional mask, bool causal, const int64_t* window,
                                            const double* scale, const double* softcap,
                                            TegulaResult dq, TegulaResult dk, TegulaResult dv,
                                            TegulaResult dmask, TegulaPlan** plan,
                                            size_t* workspace_bytes) {
  return TEGULA_PLAN(attention_backward,
                     (dy, q, k, v, y, lse, mask, causal, window, scale, softcap), dq, dk, dv,
                     dmask);
}

TegulaStatus tegula_linear_cross_entropy_plan(TegulaInput x, TegulaInput weight, TegulaInput target,
                                              TegulaOptional bias, int64_t ignore_index,
                                              int32_t reduction, TegulaResult loss,
                                              TegulaResult lse, TegulaPlan** plan,
                                              size_t* workspace_bytes) {
  return TEGULA_PLAN(linear_cross_entropy, (x, weight, target, bias, ignore_index, reduction), loss,
                     lse);
}

TegulaStatus tegula_linear_cross_entropy_backward_plan(
    TegulaInput dloss, TegulaInput x, TegulaInput weight, TegulaInput target, TegulaInput lse,
    TegulaOptional bias, int64_t ignore_index, int32_t reduction, TegulaResult dx,
    TegulaResult dweight, TegulaResult dbias, TegulaPlan** plan, size_t* workspace_bytes) {
  return TEGULA_PLAN(linear_cross_entropy_backward,
                     (dloss, x, weight, target, lse, bias, ignore_index, reduction), dx, dweight,
                     dbias);
}
