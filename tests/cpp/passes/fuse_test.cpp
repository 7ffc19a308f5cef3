#include "cuda/target.h"
#include "passes.h"
#include "passes/direction.h"

namespace tegula::sandbox {
namespace {

using ir::Op;

ir::Program fused(const std::vector<Example>& examples, const Body& body,
                  std::string_view machine = "zen3") {
  return after("fuse", traced(examples, body), target_named(machine));
}

bool is_exp(const ir::Node& node) { return node.is(ir::Primitive::Exp); }

TEST(Fuse, StatementsThatShareRowsAreOneGroupForEveryBatch) {
  const ir::Program program = fused({{{512, 1000}}}, row_softmax);
  ASSERT_EQ(program.body.size(), 1U);
  EXPECT_EQ(program.body[0]->row_axes, std::vector<std::vector<int>>(4, {0}));
}

TEST(Fuse, ACostlyValueIsStoredAndACheapOneComputedAgain) {
  const auto twice = [](Tensor (*function)(In)) {
    return fused({{{512, 1000}}}, [=](const Tensors& x) -> std::vector<Operand> {
      const Tensor y = function(x[0]);
      return {y / sum(y, -1, true)};
    });
  };
  EXPECT_EQ(count_of(twice([](In x) { return exp(x); }).body, Op::Store), 3);
  EXPECT_EQ(count_of(twice([](In x) { return abs(x); }).body, Op::Store), 2);
}

TEST(Fuse, AGpuStoresEachRoundOfAStencil) {
  constexpr int kRounds = 6;
  const ir::Program program = traced({{{512, 1024}}}, [](const Tensors& x) -> std::vector<Operand> {
    Tensor y = x[0];
    for (int round = 0; round < kRounds; ++round)
      y = y + pad(view(y, {y.shape()[0], 1023}, {0, 0}), {1, 0});
    return {y};
  });
  const ir::Program fused = after("fuse", program, cuda::target_for(90));
  EXPECT_EQ(count_of(fused.body, Op::Load), 2 * kRounds);
}

TEST(Fuse, AGroupsStatisticIsRepeatedForItsChannels) {
  const auto statements = [](const ir::DimOrder& order) {
    const ir::Program program =
        fused({{{8, 4096, 32, 10}, order}}, [](const Tensors& x) -> std::vector<Operand> {
          const Tensor deviation = x[0] - mean(sum(x[0], 1, true), 3, true);
          return {sum(exp(deviation), 1)};
        });
    return count_of(kernels_of(program), &ir::Node::writes);
  };
  EXPECT_EQ(statements({}), statements({0, 2, 3, 1}) + 1);
}

TEST(Fuse, FewLongRowsAreCutIntoChunksWhicheverCallCameFirst) {
  for (const int64_t first : {1, 64}) {
    const ir::Program program = fused({{{first, 1 << 20}}}, row_softmax);
    EXPECT_EQ(kernels_of(program, 64).size(), 1U);
    EXPECT_GT(kernels_of(program, 1).size(), 2U);
    for (const int64_t rows : {1, 64}) {
      for (const ir::Node* kernel : kernels_of(program, rows))
        EXPECT_EQ(kernel->note->size_class.is_spare(program), rows != first);
    }
  }
}

TEST(Fuse, WhatCountsAsFewRowsFollowsTheCores) {
  const auto kernels = [](std::string_view machine) {
    return kernels_of(fused({{{4, 1 << 20}}}, row_softmax, machine)).size();
  };
  EXPECT_EQ(kernels("zen3x1"), 1U);
  EXPECT_EQ(kernels("zen3x4"), 1U);
  EXPECT_GT(kernels("zen3x32"), 1U);
}

TEST(Fuse, ExactlyOneSizeClassServesEachCall) {
  const ir::Program program = fused({{{300, 40}}}, column_sum);
  for (const int64_t rows : {0, 1, 7, 300, 5000, 1 << 20, 1 << 30}) {
    const auto writes_result = [&](const ir::Node& node) {
      return node.writes() && program.buffers[node.buffer].kind == ir::Buffer::Kind::Output;
    };
    EXPECT_EQ(count_of(kernels_of(program, rows), writes_result), 1) << rows;
  }
  EXPECT_GT(kernels_of(program, 1 << 20).size(), 1U);
}

TEST(Fuse, AShortRunTimeSizeIsFixedOnlyWhereThatPays) {
  const auto fixed_in = [](const ir::Block& kernels) {
    return kernels.at(0)->note->size_class.fixed.description();
  };
  const ir::Program program = fused({{{4096, 8, 13}, {0, 2, 1}}}, [](const Tensors& x) {
    return std::vector<Operand>{sum(x[0], {0, 1})};
  });
  EXPECT_EQ(fixed_in(kernels_of(program)), "s1 = 8");
  EXPECT_EQ(fixed_in(kernels_of(program, 100)), "s1 = 8");
  ir::Sizes other(program.hints);
  other[1] = 9;
  EXPECT_EQ(fixed_in(kernels_at(program.body, other)), "");
  EXPECT_EQ(fixed_in(kernels_of(fused({{{512, 8, 1024}}}, row_softmax))), "");
}

TEST(Fuse, OnlyAReductionWhoseOrderIsFreeTakesItsDimsAsTheyLie) {
  const auto divides = [](const Body& body) {
    const ir::Program program = fused({{{4000, 64, 100}, {1, 2, 0}}}, body);
    return count_of(kernels_of(program), [&](const ir::Node& node) {
      return node.op == Op::Load && contains(passes::offset_of(program, {node.buffer, node.map}),
                                             ir::Atom::Kind::FloorDiv);
    });
  };
  EXPECT_GT(divides([](const Tensors& x) { return std::vector<Operand>{sum(x[0], {0, 2})}; }), 0);
  EXPECT_EQ(divides([](const Tensors& x) { return std::vector<Operand>{amax(x[0], {0, 2})}; }), 0);
}

TEST(Fuse, WhatIsScatteredIntoLiesAsItsSourceDoes) {
  const ir::Program program =
      fused({{{64, 256, 32}, {2, 1, 0}}, {{32}, {}, int64}}, [](const Tensors& x) {
        return std::vector<Operand>{exp(index_add(zeros_like(x[0]), 2, x[1], x[0]))};
      });
  const auto lies_reversed = [&](const ir::Node& node) {
    return node.op == Op::Atomic && program.buffers[node.buffer].order == ir::DimOrder{2, 1, 0};
  };
  EXPECT_EQ(count_of(kernels_of(program), lies_reversed), 1);
}

TEST(Fuse, AColumnSumRidesOnTheRowsThatMakeItsTerms) {
  const ir::Program program = fused({{{4096, 1024}}}, [](const Tensors& x) -> std::vector<Operand> {
    const Tensor y = softmax(x[0], -1);
    return {y, sum(y, 0)};
  });
  const ir::Block kernels = kernels_of(program);
  ASSERT_EQ(kernels.size(), 2U);
  EXPECT_EQ(count_of(kernels[0]->body, Op::Accumulate), 1);
  EXPECT_EQ(count_of(kernels[0]->body, is_exp), 1);
  EXPECT_EQ(count_of(kernels[1]->body, is_exp), 0);
}

TEST(Fuse, RowsAreWhicheverDimsAllTheStatementsShare) {
  const ir::Program program =
      fused({{{16, 12, 1 << 16}}}, [](const Tensors& x) -> std::vector<Operand> {
        const Tensor y = x[0] - mean(x[0], 0, true);
        return {y / sum(y, 1, true)};
      });
  const ir::Block kernels = kernels_of(program);
  ASSERT_EQ(kernels.size(), 1U);
  EXPECT_EQ(kernels[0]->row_axes.back(), std::vector{2});
}

TEST(Fuse, AValueIsMadeBesideUsersWhoseRowsCutAcrossItsOperands) {
  const ir::Program program =
      fused({{{64, 1 << 17}}}, [](const Tensors& x) -> std::vector<Operand> {
        const Tensor y = exp(x[0] - amax(x[0], 1, true));
        return {y / sum(y, 0, true)};
      });
  const ir::Block kernels = kernels_of(program);
  ASSERT_EQ(kernels.size(), 2U);
  EXPECT_EQ(count_of(kernels[0]->body, is_exp), 0);
  EXPECT_EQ(count_of(kernels[1]->body, is_exp), 1);
}

TEST(Fuse, AWholeTensorTotalDoesNotPutItsNeighboursOnOneCore) {
  const ir::Program program = fused({{{4096, 1024}}}, [](const Tensors& x) -> std::vector<Operand> {
    return {x[0] / sum(exp(x[0]))};
  });
  const ir::Block kernels = kernels_of(program);
  ASSERT_EQ(kernels.size(), 3U);
  EXPECT_FALSE(kernels[0]->row_axes[0].empty());
  EXPECT_FALSE(kernels[2]->row_axes[0].empty());
}

TEST(Fuse, ATemporaryLiesAsItsSourceDoes) {
  const ir::DimOrder order = {2, 0, 1};
  const ir::Program program = fused({{{64, 64, 64}, order}}, row_softmax);
  const auto is_whole_temporary = [](const ir::Buffer& buffer) {
    return buffer.kind == ir::Buffer::Kind::Temporary && buffer.shape.size() == 3;
  };
  EXPECT_EQ(std::ranges::find_if(program.buffers, is_whole_temporary)->order, order);
}

TEST(Fuse, AScatterRunsInOrderWithNoTableOfItsTarget) {
  const ir::Program program =
      fused({{{1 << 24}}, {{5000}, {}, int64}, {{5000}}}, [](const Tensors& x) {
        index_put_(x[0], {x[1]}, x[2]);
        return std::vector<Operand>();
      });
  const auto is_in_order = [](const ir::Node& node) { return node.rivals == ir::Rivals::InOrder; };
  EXPECT_EQ(count_of(program.body, is_in_order), 1);
  EXPECT_EQ(count_of(program.body, &ir::Node::writes), 1);
}

}  // namespace
}  // namespace tegula::sandbox
