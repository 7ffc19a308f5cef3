#include "passes.h"

namespace tegula::sandbox {
namespace {

int temporaries_written(const ir::Program& traced) {
  const ir::Program program = after("forward_gathers", traced);
  return count_of(program.body, [&](const ir::Node& node) {
    return node.writes() && program.buffers[node.buffer].kind == ir::Buffer::Kind::Temporary;
  });
}

/// To gather `picks` of 4096 columns of what `source` gives.
int temporaries(int64_t picks, const std::function<Tensor(const Tensor&)>& source) {
  return temporaries_written(traced(
      {{{512, 4096}}, {{512, picks}, {}, int64}},
      [&](const Tensors& x) -> std::vector<Operand> { return {gather(source(x[0]), 1, x[1])}; }));
}

TEST(ForwardGathers, OnlyThePickedProbabilitiesAreComputed) {
  EXPECT_EQ(temporaries(1, [](const Tensor& x) { return softmax(x, -1); }), 0);
}

TEST(ForwardGathers, WhatIsPickedManyTimesIsComputedOnce) {
  EXPECT_EQ(temporaries(1 << 16, [](const Tensor& x) { return exp(x); }), 1);
}

TEST(ForwardGathers, OfNormalisedRowsOnlyTheStatisticIsStored) {
  const Body picked = [](const Tensors& x) -> std::vector<Operand> {
    return {index_select(x[0] - mean(x[0], 1, true), 0, x[1])};
  };
  const ir::Program program =
      after("forward_gathers", traced({{{4096, 512}}, {{100}, {}, int64}}, picked));
  const auto stores_rank = [&](size_t rank) {
    return count_of(program.body, [&](const ir::Node& node) {
      return node.writes() && program.buffers[node.buffer].kind == ir::Buffer::Kind::Temporary &&
             node.shape.size() == rank;
    });
  };
  EXPECT_EQ(stores_rank(1), 1);
  EXPECT_EQ(stores_rank(2), 0);
}

TEST(ForwardGathers, AScanIsStoredWhole) {
  EXPECT_EQ(temporaries(1, [](const Tensor& x) { return cumsum(x, 1) + 1; }), 1);
}

TEST(ForwardGathers, AnImageIsEnlargedInTwoStepsUnlessItsChannelsFillVectors) {
  const Body enlarged = [](const Tensors& x) -> std::vector<Operand> {
    const Tensor wide = index_select(x[0], 2, x[1]) + index_select(x[0], 2, x[2]);
    return {index_select(wide, 1, x[1]) + index_select(wide, 1, x[2])};
  };
  const Example places{{128}, {}, int64};
  EXPECT_EQ(temporaries_written(traced({{{64, 64, 64}}, places, places}, enlarged)), 1);
  EXPECT_EQ(temporaries_written(traced({{{64, 64, 64}, {1, 2, 0}}, places, places}, enlarged)), 0);
}

}  // namespace
}  // namespace tegula::sandbox
