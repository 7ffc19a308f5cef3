/* Tegula's C API: the fused operators, and functions exported from Python or C++. It is C99.
 * docs/c.md is the guide, and docs/nn.md gives the operators' rules.
 *
 * One call checks the arguments and makes a plan, and `tegula_run` runs that plan any number of
 * times. Every function is safe from many threads, and none keeps a pointer to a description. */
#ifndef TEGULA_C_API_H_
#define TEGULA_C_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TEGULA_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Errors. */

/* Later releases may add errors. */
typedef enum TegulaStatus {
  TEGULA_OK = 0,
  TEGULA_ERROR_VALUE = 1,         /* a null or malformed argument; a bad shape, size or overlap */
  TEGULA_ERROR_TYPE = 2,          /* a bad dtype */
  TEGULA_ERROR_INDEX = 3,         /* a dim or an index out of range */
  TEGULA_ERROR_OVERFLOW = 4,      /* an integer that does not fit its dtype */
  TEGULA_ERROR_ZERO_DIVISION = 5, /* integer division by zero */
  TEGULA_ERROR_COMPILE = 6,       /* no compiler, or an unusable kernel cache */
  TEGULA_ERROR_MEMORY = 7,        /* an allocation failed, or a result has too little room */
  TEGULA_ERROR_DEVICE = 8,        /* an error from CUDA, or an export for another machine */
  TEGULA_ERROR_FILE = 9,          /* a missing, damaged or newer export; a failed write */
  TEGULA_ERROR_INTERNAL = 10      /* a bug in Tegula */
} TegulaStatus;

/* The message of this thread's last failed call, valid until its next. Never null. */
TEGULA_API const char* tegula_last_error(void);

/* Tensors. */

/* A tensor is DLPack's. If dlpack.h is included first, these are its very types. Otherwise they
 * have the same layout, so a pointer to a DLTensor can be cast. */
#ifdef DLPACK_DLPACK_H_
typedef DLDevice TegulaDevice;
typedef DLDataType TegulaDataType;
typedef DLTensor TegulaTensor;
#else
typedef struct TegulaDevice {
  int32_t device_type;
  int32_t device_id;
} TegulaDevice;

typedef struct TegulaDataType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} TegulaDataType;

typedef struct TegulaTensor {
  void* data;
  TegulaDevice device;
  int32_t ndim;
  TegulaDataType dtype;
  int64_t* shape;
  int64_t* strides; /* in elements; null if contiguous */
  uint64_t byte_offset;
} TegulaTensor;
#endif

/* A `device_type`. Pinned host memory counts as the CPU's, and managed memory as the GPU's. */
enum { TEGULA_CPU = 1, TEGULA_CUDA = 2, TEGULA_CUDA_HOST = 3, TEGULA_CUDA_MANAGED = 13 };

/* A dtype's `code`, as in {TEGULA_FLOAT, 32, 1}. All but the last are DLPack's. */
enum {
  TEGULA_INT = 0,
  TEGULA_UINT = 1,
  TEGULA_FLOAT = 2,
  TEGULA_BFLOAT = 4,
  TEGULA_BOOL = 6,
  TEGULA_FLOAT8_E4M3FN = 10,
  TEGULA_FLOAT8_E5M2 = 12,
  TEGULA_FLOAT8_E8M0 = 14,
  TEGULA_FLOAT4_E2M1 = 17,
  TEGULA_HIFLOAT8 = 200
};

/* Plans. */

typedef struct TegulaPlan TegulaPlan;

/* Runs a plan, and allocates nothing, except for the few exports that docs/c.md describes.
 *
 * With null `tensors` and a `count` of 0, it runs on the memory that it was planned on. Otherwise
 * `tensors` stand for those of the planning call, in its order, without the null ones; an export's
 * results follow them. They must have the same descriptions and overlap in the same way.
 *
 * The workspace is on the tensors' device, needs no alignment, and serves one run at a time.
 * `stream` is a cudaStream_t, on which the work is only queued. The CPU ignores it. */
TEGULA_API TegulaStatus tegula_run(const TegulaPlan* plan, const TegulaTensor* const* tensors,
                                   size_t count, void* workspace, size_t workspace_bytes,
                                   void* stream);

/* Ignores null. */
TEGULA_API void tegula_plan_destroy(TegulaPlan* plan);

/* Waits for the GPUs, and reports any check that failed in their kernels. */
TEGULA_API TegulaStatus tegula_synchronize(void);

/* How many threads CPU kernels may use. A plan uses no more than were allowed when it was made,
 * since each has a part of the workspace. */
TEGULA_API TegulaStatus tegula_set_num_threads(int64_t count);

/* Exported functions. These need no compiler. */

typedef struct TegulaExport TegulaExport;

TEGULA_API TegulaStatus tegula_export_load(const char* folder, TegulaExport** exported);

/* Ignores null. The export's plans stay valid. */
TEGULA_API void tegula_export_destroy(TegulaExport* exported);

/* Null beyond the last one, and empty if it has no name. The text belongs to the export. */
TEGULA_API const char* tegula_export_argument_name(const TegulaExport* exported, size_t index);
TEGULA_API const char* tegula_export_result_name(const TegulaExport* exported, size_t index);

/* Puts a model's state, such as its KV cache, back as it was loaded. All the plans of an export
 * share its weights and its state, and runs that have state take turns. */
TEGULA_API TegulaStatus tegula_export_reset_state(const TegulaExport* exported);

enum {
  TEGULA_ARGUMENT_TENSOR = 1,
  TEGULA_ARGUMENT_FLOAT = 2,
  TEGULA_ARGUMENT_INTEGER = 3,
  TEGULA_ARGUMENT_BOOL = 4
};

/* Only the field that `kind` names is read. A bool is in `integer`. */
typedef struct TegulaArgument {
  int32_t kind;
  const TegulaTensor* tensor;
  double real;
  int64_t integer;
} TegulaArgument;

TEGULA_API TegulaStatus tegula_export_plan(const TegulaExport* exported,
                                           const TegulaArgument* arguments, size_t count,
                                           TegulaPlan** plan, size_t* workspace_bytes);

/* How many results an export's plan has. An operator's has none, since it was given them. */
TEGULA_API TegulaStatus tegula_plan_result_count(const TegulaPlan* plan, size_t* count);

/* Describes the dense tensor that `tegula_run` needs for a result, with null `data`. Its `shape`
 * and `strides` belong to the plan, and `strides` is null unless the function gave the result
 * another dim order. A scalar is a 0-d tensor on the CPU.
 *
 * A size that depends on tensor data is -1. Give such a result null `strides`, and a shape of your
 * own that says how much room it has: the run overwrites that with the true shape. If its
 * `strides` are described as not null, give it an array for them, which the run fills in too.
 *
 * `same_as` gets -1, unless the function returns an argument or an earlier result again. It then
 * gets that one's position in the run's `tensors`, and one tensor must stand in both places. */
TEGULA_API TegulaStatus tegula_plan_result(const TegulaPlan* plan, size_t index,
                                           TegulaTensor* description, int64_t* same_as);

/* Operators. Each takes the arguments of its namesake in tg.nn, then the results, and gives a plan
 * and the size of its workspace. The first plan of its kind compiles, or loads from the cache. */

typedef const TegulaTensor* TegulaInput;
/* Null if absent. */
typedef const TegulaTensor* TegulaOptional;
/* Null if unwanted, and then not computed. It may be the same view as an input of x's shape. */
typedef const TegulaTensor* TegulaResult;

enum {
  TEGULA_QUANT_DIVIDE = 1,   /* Static */
  TEGULA_QUANT_MULTIPLY = 2, /* Static with div_mode=False */
  TEGULA_QUANT_DYNAMIC = 3   /* Dynamic: `scale` is its smooth, and may be null */
};

typedef struct TegulaQuantizer {
  int32_t mode;
  const TegulaTensor* scale;
  TegulaOptional zero_point;
  TegulaDataType dtype;
} TegulaQuantizer;

/* A null list, dtype or quantiser stands for None. */

/* Row norms. */

TEGULA_API TegulaStatus tegula_rms_norm_plan(TegulaInput x, TegulaInput gamma, TegulaOptional beta,
                                             double eps, bool unit_offset, TegulaResult y,
                                             TegulaResult rstd, TegulaPlan** plan,
                                             size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_add_rms_norm_plan(TegulaInput x1, TegulaInput x2, TegulaInput gamma,
                                                 TegulaOptional beta, double eps, TegulaResult y,
                                                 TegulaResult sum, TegulaResult rstd,
                                                 TegulaResult y32, TegulaPlan** plan,
                                                 size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_layer_norm_plan(TegulaInput x, TegulaOptional gamma,
                                               TegulaOptional beta, const int64_t* shape_values,
                                               size_t shape_count, double eps, TegulaResult y,
                                               TegulaResult mean, TegulaResult rstd,
                                               TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_add_layer_norm_plan(TegulaInput x1, TegulaInput x2,
                                                   TegulaInput gamma, TegulaOptional beta,
                                                   TegulaOptional bias, double eps, TegulaResult y,
                                                   TegulaResult sum, TegulaResult mean,
                                                   TegulaResult rstd, TegulaPlan** plan,
                                                   size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_deep_norm_plan(TegulaInput x, TegulaInput gx, TegulaInput gamma,
                                              TegulaOptional beta, double alpha, double eps,
                                              TegulaResult y, TegulaResult mean, TegulaResult rstd,
                                              TegulaPlan** plan, size_t* workspace_bytes);

/* Quantised norms. `quant2` is null unless the outputs are dual. */

TEGULA_API TegulaStatus tegula_rms_norm_quant_plan(
    TegulaInput x, TegulaInput gamma, TegulaOptional beta, const TegulaQuantizer* quant1,
    const TegulaQuantizer* quant2, double eps, TegulaResult q1, TegulaResult q2,
    TegulaResult scale1, TegulaResult scale2, TegulaResult sum, TegulaResult y, TegulaResult y32,
    TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_add_rms_norm_quant_plan(
    TegulaInput x1, TegulaInput x2, TegulaInput gamma, TegulaOptional beta,
    const TegulaQuantizer* quant1, const TegulaQuantizer* quant2, double eps, TegulaResult q1,
    TegulaResult q2, TegulaResult scale1, TegulaResult scale2, TegulaResult sum, TegulaResult y,
    TegulaResult y32, TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_add_layer_norm_quant_plan(
    TegulaInput x1, TegulaInput x2, TegulaInput gamma, TegulaOptional beta, TegulaOptional bias,
    const TegulaQuantizer* quant1, const TegulaQuantizer* quant2, double eps, TegulaResult q1,
    TegulaResult q2, TegulaResult scale1, TegulaResult scale2, TegulaResult sum, TegulaResult y,
    TegulaResult y32, TegulaPlan** plan, size_t* workspace_bytes);

/* Gradients of row norms. */

TEGULA_API TegulaStatus tegula_rms_norm_backward_plan(TegulaInput dy, TegulaInput x,
                                                      TegulaInput rstd, TegulaInput gamma,
                                                      TegulaOptional dsum, bool unit_offset,
                                                      const TegulaQuantizer* quant, TegulaResult dx,
                                                      TegulaResult dgamma, TegulaResult dbeta,
                                                      TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_add_rms_norm_backward_plan(TegulaOptional dy, TegulaInput sum,
                                                          TegulaInput rstd, TegulaInput gamma,
                                                          TegulaOptional dsum, TegulaOptional dy32,
                                                          TegulaResult dx, TegulaResult dgamma,
                                                          TegulaResult dbeta, TegulaPlan** plan,
                                                          size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_layer_norm_backward_plan(
    TegulaInput dy, TegulaInput x, TegulaInput mean, TegulaInput rstd, TegulaOptional gamma,
    const int64_t* shape_values, size_t shape_count, TegulaOptional x2, TegulaOptional bias,
    TegulaOptional dsum, TegulaResult dx, TegulaResult dgamma, TegulaResult dbeta,
    TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_add_layer_norm_backward_plan(
    TegulaInput dy, TegulaInput sum, TegulaInput mean, TegulaInput rstd, TegulaInput gamma,
    TegulaOptional dsum, TegulaResult dx, TegulaResult dgamma, TegulaResult dbeta,
    TegulaResult dbias, TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_deep_norm_backward_plan(
    TegulaInput dy, TegulaInput x, TegulaInput gx, TegulaInput mean, TegulaInput rstd,
    TegulaInput gamma, double alpha, TegulaResult dx, TegulaResult dgx, TegulaResult dgamma,
    TegulaResult dbeta, TegulaPlan** plan, size_t* workspace_bytes);

/* Channel norms. */

TEGULA_API TegulaStatus tegula_group_norm_plan(TegulaInput x, int64_t groups, TegulaOptional gamma,
                                               TegulaOptional beta, double eps, TegulaResult y,
                                               TegulaResult mean, TegulaResult rstd,
                                               TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_group_norm_backward_plan(TegulaInput dy, TegulaInput x,
                                                        TegulaInput mean, TegulaInput rstd,
                                                        int64_t groups, TegulaOptional gamma,
                                                        TegulaResult dx, TegulaResult dgamma,
                                                        TegulaResult dbeta, TegulaPlan** plan,
                                                        size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_batch_norm_elemt_plan(TegulaInput x, TegulaInput mean,
                                                     TegulaInput invstd, TegulaOptional gamma,
                                                     TegulaOptional beta, TegulaResult y,
                                                     TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_batch_norm_elemt_backward_plan(
    TegulaInput dy, TegulaInput x, TegulaInput mean, TegulaInput invstd, TegulaOptional gamma,
    TegulaResult dx, TegulaResult dmean, TegulaResult dinvstd, TegulaResult dgamma,
    TegulaResult dbeta, TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_batch_norm_backward_plan(
    TegulaInput dy, TegulaInput x, TegulaOptional gamma, TegulaOptional running_mean,
    TegulaOptional running_var, TegulaOptional save_mean, TegulaOptional save_invstd, bool training,
    double eps, TegulaResult dx, TegulaResult dgamma, TegulaResult dbeta, TegulaPlan** plan,
    size_t* workspace_bytes);

/* Softmax and vector norms. */

TEGULA_API TegulaStatus tegula_softmax_plan(TegulaInput x, int64_t dim, TegulaResult y,
                                            TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_softmax_backward_plan(TegulaInput dy, TegulaInput y, int64_t dim,
                                                     TegulaResult dx, TegulaPlan** plan,
                                                     size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_masked_softmax_with_rel_pos_bias_plan(
    TegulaInput x, TegulaInput bias, TegulaOptional mask, double scale, TegulaResult y,
    TegulaPlan** plan, size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_masked_softmax_with_rel_pos_bias_backward_plan(
    TegulaInput dy, TegulaInput y, TegulaInput bias, TegulaOptional mask, double scale,
    TegulaResult dx, TegulaResult dbias, TegulaResult dmask, TegulaPlan** plan,
    size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_vector_norm_plan(TegulaInput x, double ord,
                                                const int64_t* dim_values, size_t dim_count,
                                                bool keepdim, const TegulaDataType* dtype,
                                                TegulaResult y, TegulaPlan** plan,
                                                size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_vector_norm_backward_plan(TegulaInput dy, TegulaInput x, double ord,
                                                         const int64_t* dim_values,
                                                         size_t dim_count, bool keepdim,
                                                         TegulaResult dx, TegulaPlan** plan,
                                                         size_t* workspace_bytes);

/* Attention, and the loss of a language model. A null `window`, `scale` or `softcap` is None. */

TEGULA_API TegulaStatus tegula_attention_plan(TegulaInput q, TegulaInput k, TegulaInput v,
                                              TegulaOptional mask, bool causal,
                                              const int64_t* window, const double* scale,
                                              const double* softcap, TegulaResult y,
                                              TegulaResult lse, TegulaPlan** plan,
                                              size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_attention_backward_plan(
    TegulaInput dy, TegulaInput q, TegulaInput k, TegulaInput v, TegulaInput y, TegulaInput lse,
    TegulaOptional mask, bool causal, const int64_t* window, const double* scale,
    const double* softcap, TegulaResult dq, TegulaResult dk, TegulaResult dv, TegulaResult dmask,
    TegulaPlan** plan, size_t* workspace_bytes);

enum { TEGULA_REDUCTION_MEAN = 1, TEGULA_REDUCTION_SUM = 2, TEGULA_REDUCTION_NONE = 3 };

TEGULA_API TegulaStatus tegula_linear_cross_entropy_plan(TegulaInput x, TegulaInput weight,
                                                         TegulaInput target, TegulaOptional bias,
                                                         int64_t ignore_index, int32_t reduction,
                                                         TegulaResult loss, TegulaResult lse,
                                                         TegulaPlan** plan,
                                                         size_t* workspace_bytes);
TEGULA_API TegulaStatus tegula_linear_cross_entropy_backward_plan(
    TegulaInput dloss, TegulaInput x, TegulaInput weight, TegulaInput target, TegulaInput lse,
    TegulaOptional bias, int64_t ignore_index, int32_t reduction, TegulaResult dx,
    TegulaResult dweight, TegulaResult dbias, TegulaPlan** plan, size_t* workspace_bytes);

#ifdef __cplusplus
}
#endif

#endif /* TEGULA_C_API_H_ */
