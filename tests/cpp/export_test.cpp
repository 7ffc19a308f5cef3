// Exports through the C++ API. tests/python/test_export.py has the format and the bad folders.
#include <gtest/gtest.h>

#include "sandbox.h"
#include "tegula/tegula.h"

namespace tegula {
namespace {

TEST(Export, ALoadedPlanTakesTheSameArgumentsAtOtherSizes) {
  const Function scale = jit([](const Scalar& by, const Tensor& x, const Scalar& negates) {
    return std::tuple(where(negates, -x, x) * by, x.shape()[0] * 2);
  });
  std::vector<float> data = {1, 2, 3, 4, 5, 6};
  const sandbox::Folder folder;
  scale.compile(0.5, Array{data.data(), float32, {2, 2}}, false).export_to(folder.path);

  const sandbox::Setting no_compiler("CXX", "/no/such/compiler");
  const Plan plan = Plan::load(folder.path);
  const Array x{data.data(), float32, {3, 2}};
  const std::vector<Tensor> results = plan(3.0, x, true);
  const float* y = results.at(0).array().data_as<float>();
  EXPECT_EQ(std::vector(y, y + 6), (std::vector<float>{-3, -6, -9, -12, -15, -18}));
  EXPECT_EQ(*results.at(1).array().data_as<int64_t>(), 6);
  ASSERT_EQ(plan.steps(3.0, x, true).size(), 1);
  EXPECT_EQ(plan.steps(3.0, x, true)[0].kind, PlanStep::Kind::Kernel);
  EXPECT_TRUE(plan.steps(3.0, Array{data.data(), float32, {0, 2}}, true).empty());
  EXPECT_EQ(plan.argument_names(), std::vector<std::string>(3));
  sandbox::expect_error(ErrorKind::Value, "argument 2 must be a bool", [&] { plan(3.0, x, 1); });
  sandbox::expect_error(ErrorKind::File, "No such file", [&] { Plan::load(folder.path + "/no"); });
}

}  // namespace
}  // namespace tegula
