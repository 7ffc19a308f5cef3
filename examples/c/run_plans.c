/* Runs a function that export_swiglu.py exported, and then one of Tegula's own operators:
 *
 *   run_plans <folder> [--export-only]
 *
 * The export needs no compiler. The operator needs one until its kernel is in the cache. */
#include <stdio.h>
#include <stdlib.h>
#include <tegula/c_api.h>

enum { kRows = 3, kWidth = 4 };

static void check(TegulaStatus status) {
  if (status == TEGULA_OK) return;
  fprintf(stderr, "error %d: %s\n", (int)status, tegula_last_error());
  exit(1);
}

/* A description of your memory. Null strides mean that it is contiguous. */
static TegulaTensor floats(float* data, int32_t ndim, int64_t* shape) {
  const TegulaTensor tensor = {data, {TEGULA_CPU, 0}, ndim, {TEGULA_FLOAT, 32, 1}, shape, NULL, 0};
  return tensor;
}

static void print_first_row(const char* name, const float* y) {
  printf("%s: %.3f %.3f %.3f %.3f\n", name, y[0], y[1], y[2], y[3]);
}

static void run_export(const char* folder, const TegulaTensor* x) {
  TegulaExport* swiglu = NULL;
  check(tegula_export_load(folder, &swiglu));

  const TegulaArgument arguments[] = {{.kind = TEGULA_ARGUMENT_TENSOR, .tensor = x},
                                      {.kind = TEGULA_ARGUMENT_TENSOR, .tensor = x},
                                      {.kind = TEGULA_ARGUMENT_FLOAT, .real = 0.5}};
  TegulaPlan* plan = NULL;
  size_t workspace_bytes = 0;
  check(tegula_export_plan(swiglu, arguments, 3, &plan, &workspace_bytes));

  /* The plan describes its result, and we give it memory. */
  TegulaTensor y;
  int64_t same_as = 0;
  check(tegula_plan_result(plan, 0, &y, &same_as));
  y.data = malloc((size_t)(y.shape[0] * y.shape[1]) * y.dtype.bits / 8);
  void* workspace = malloc(workspace_bytes);

  const TegulaTensor* tensors[] = {x, x, &y};
  check(tegula_run(plan, tensors, 3, workspace, workspace_bytes, NULL));
  print_first_row("swiglu", y.data);

  free(workspace);
  free(y.data);
  tegula_plan_destroy(plan);
  tegula_export_destroy(swiglu);
}

static void run_operator(const TegulaTensor* x) {
  float weights[kWidth] = {1, 1, 2, 2};
  const TegulaTensor gamma = floats(weights, 1, &x->shape[1]);

  /* No beta, y in place of x, and no rstd. */
  TegulaPlan* plan = NULL;
  size_t workspace_bytes = 0;
  check(tegula_rms_norm_plan(x, &gamma, NULL, 1e-6, false, x, NULL, &plan, &workspace_bytes));

  /* With no tensors, a run uses those that it was planned on. */
  void* workspace = malloc(workspace_bytes);
  check(tegula_run(plan, NULL, 0, workspace, workspace_bytes, NULL));
  print_first_row("rms_norm", x->data);

  free(workspace);
  tegula_plan_destroy(plan);
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: run_plans <folder> [--export-only]\n");
    return 2;
  }
  float data[kRows * kWidth];
  for (int i = 0; i < kRows * kWidth; ++i) data[i] = (float)(i + 1);
  int64_t shape[] = {kRows, kWidth};
  const TegulaTensor x = floats(data, 2, shape);

  run_export(argv[1], &x);
  if (argc == 2) run_operator(&x);
  return 0;
}
