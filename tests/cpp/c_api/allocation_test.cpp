// What the C API costs: no allocation in a run, and no trace in a second plan. This program
// replaces `malloc`, so it is apart from the other tests.
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <thread>

#include "../sandbox.h"
#include "resources/allocator.h"
#include "tegula/c_api.h"
#include "tegula/tegula.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): glibc's names for its own allocator.
extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);

void* malloc(size_t bytes) { return ++allocations, __libc_malloc(bytes); }
void* calloc(size_t count, size_t bytes) { return ++allocations, __libc_calloc(count, bytes); }
void* aligned_alloc(size_t alignment, size_t bytes) {
  return ++allocations, __libc_memalign(alignment, bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier)

namespace tegula {
namespace {

/// A contiguous float32 tensor that owns its elements.
struct Floats {
  Floats(std::vector<int64_t> sizes, float value)
      : shape(std::move(sizes)), values(Array{.shape = shape}.numel(), value) {}
  Floats(const Floats&) = delete;

  std::vector<int64_t> shape;
  std::vector<float> values;
  TegulaTensor tensor = {values.data(),
                         {TEGULA_CPU, 0},
                         static_cast<int32_t>(shape.size()),
                         {TEGULA_FLOAT, 32, 1},
                         shape.data()};
};

class CApi : public testing::Test {
 protected:
  CApi() { set_num_threads(1); }
  ~CApi() override {
    tegula_plan_destroy(plan_);
    set_num_threads(threads_);
  }

  /// Blocks that Tegula's own allocator maps, and then keeps, count too.
  int64_t allocations_in_run(const std::vector<const TegulaTensor*>& tensors) {
    std::vector<char> workspace(workspace_bytes_);
    drop_idle_host_blocks();
    const int64_t before = allocations;
    const TegulaStatus status =
        tegula_run(plan_, tensors.empty() ? nullptr : tensors.data(), tensors.size(),
                   workspace.data(), workspace.size(), nullptr);
    const int64_t made = allocations - before;
    EXPECT_EQ(status, TEGULA_OK) << tegula_last_error();
    return made + static_cast<int64_t>(idle_host_bytes());
  }

  /// Rows of ones with an rstd of 1, so dgamma is the count of rows and dx is 0.
  struct Backward {
    int64_t rows;
    Floats dy{{rows, 512}, 1}, x{{rows, 512}, 1}, rstd{{rows, 1}, 1};
    Floats gamma{{512}, 1}, dgamma{{512}, 0};
  };

  void plan_in_place(const Backward& b) {
    tegula_plan_destroy(plan_);
    ASSERT_EQ(tegula_rms_norm_backward_plan(&b.dy.tensor, &b.x.tensor, &b.rstd.tensor,
                                            &b.gamma.tensor, nullptr, false, nullptr, &b.dy.tensor,
                                            &b.dgamma.tensor, nullptr, &plan_, &workspace_bytes_),
              TEGULA_OK)
        << tegula_last_error();
  }

  int threads_ = get_num_threads();
  TegulaPlan* plan_ = nullptr;
  size_t workspace_bytes_ = 0;
};

TEST_F(CApi, AnOperatorsRunAllocatesNothing) {
  const Backward planned{1000};
  const Backward other{1000};
  const int64_t before = allocations;
  plan_in_place(planned);
  EXPECT_GT(allocations, before);
  EXPECT_GT(workspace_bytes_, 0);
  EXPECT_EQ(allocations_in_run({}), 0);
  // More threads than it was planned for must not need more scratch.
  set_num_threads(4);
  EXPECT_EQ(allocations_in_run({&other.dy.tensor, &other.x.tensor, &other.rstd.tensor,
                                &other.gamma.tensor, &other.dy.tensor, &other.dgamma.tensor}),
            0);
  for (const Backward* b : {&planned, &other}) {
    EXPECT_EQ(b->dgamma.values, std::vector<float>(512, 1000));
    EXPECT_EQ(b->dy.values, std::vector<float>(512'000, 0));
  }
}

TEST_F(CApi, AnExportsTemporariesAndScratchAreInTheWorkspace) {
  const Function function = jit([](const Tensor& x) { return matmul(exp(matmul(x, x)), x); });
  Floats x({200, 200}, 0.0625);
  const Floats y({200, 200}, 0);
  const sandbox::Folder folder;
  function.compile(Array{x.values.data(), float32, x.shape}).export_to(folder.path);
  TegulaExport* exported = nullptr;
  ASSERT_EQ(tegula_export_load(folder.path.c_str(), &exported), TEGULA_OK);
  const TegulaArgument argument{TEGULA_ARGUMENT_TENSOR, &x.tensor};
  ASSERT_EQ(tegula_export_plan(exported, &argument, 1, &plan_, &workspace_bytes_), TEGULA_OK);
  EXPECT_EQ(allocations_in_run({&x.tensor, &y.tensor}), 0);

  const size_t for_one_thread = workspace_bytes_;
  tegula_plan_destroy(plan_);
  set_num_threads(2);
  ASSERT_EQ(tegula_export_plan(exported, &argument, 1, &plan_, &workspace_bytes_), TEGULA_OK);
  tegula_export_destroy(exported);
  EXPECT_GT(workspace_bytes_, for_one_thread);
  allocations_in_run({&x.tensor, &y.tensor});  // OpenMP starts its pool
  EXPECT_EQ(allocations_in_run({&x.tensor, &y.tensor}), 0);
  EXPECT_NEAR(y.values.back(), 12.5 * std::exp(200.0 / 256), 1e-3);
}

TEST_F(CApi, PlanningTheSameKindOfCallAgainBuildsNothing) {
  plan_in_place(Backward{1000});
  const Stats before = stats();
  plan_in_place(Backward{777});
  // A new trace would look for its kernels.
  EXPECT_EQ(stats().cache_hits, before.cache_hits);
  EXPECT_EQ(stats().compiles, before.compiles);
}

TEST_F(CApi, EachThreadHasItsOwnLastError) {
  EXPECT_EQ(tegula_set_num_threads(0), TEGULA_ERROR_VALUE);
  std::thread([] {
    EXPECT_STREQ(tegula_last_error(), "");
    EXPECT_EQ(tegula_run(nullptr, nullptr, 0, nullptr, 0, nullptr), TEGULA_ERROR_VALUE);
    EXPECT_STREQ(tegula_last_error(), "[tegula_run] plan must not be null");
  }).join();
  EXPECT_TRUE(std::string(tegula_last_error()).starts_with("[set_num_threads]"));
}

}  // namespace
}  // namespace tegula
