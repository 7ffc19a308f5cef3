#include "../sandbox.h"
#include "cuda/target.h"
#include "passes.h"

namespace tegula::sandbox {
namespace {

using ir::Schedule;
using Dims = std::vector<std::vector<int>>;

Schedule schedule_of(const std::vector<Example>& examples, const Body& body,
                     const passes::Target& target = target_named("zen3")) {
  const ir::Program program = after("choose", traced(examples, body), target);
  return kernels_of(program).at(0)->note->schedule.value();
}

std::vector<Operand> doubled(const Tensors& x) { return {x[0] * 2}; }

TEST(Choose, DenseDataIsOneDimInAnyOrder) {
  EXPECT_EQ(schedule_of({{{8, 64, 32, 32}}}, doubled).dims, (Dims{{0, 1, 2, 3}}));
  const Schedule last = schedule_of({{{8, 64, 32, 32}, {0, 2, 3, 1}}}, [](const Tensors& x) {
    return std::vector<Operand>{with_dim_order(x[0] * 2, {0, 2, 3, 1})};
  });
  EXPECT_EQ(last.dims, (Dims{{0, 2, 3, 1}}));
  EXPECT_FALSE(last.transposes);
}

TEST(Choose, DataThatCrossAreTransposedInSquares) {
  const Schedule schedule = schedule_of({{{2048, 2048}, {1, 0}}}, doubled);
  EXPECT_TRUE(schedule.transposes);
  for (const ir::Expr& block : schedule.blocks) EXPECT_GE(block.constant_term(), 16);
}

TEST(Choose, LanesRunTheWayTheDataDo) {
  const Body row_sum = [](const Tensors& x) { return std::vector<Operand>{sum(x[0], 1)}; };
  EXPECT_EQ(schedule_of({{{4096, 512}}}, row_sum).lanes, Schedule::kAlongRows);
  const Schedule across = schedule_of({{{65536, 20}, {1, 0}}}, row_sum);
  EXPECT_EQ(across.lanes, 0);
  EXPECT_FALSE(across.transposes);
}

TEST(Choose, ALoopOverSlicesIsScheduledForAWholeOne) {
  const ir::Program program = traced({{{32000, 512}}}, [](const Tensors& x) {
    const Tensor total = zeros({512}, float32);
    loop(0, x[0].size(0), 1024,
         [&](const Scalar& first) { total += sum(x[0][{Slice{first, first + 1024}}], 0); });
    return std::vector<Operand>{total};
  });
  const ir::Sizes sizes(program.hints);
  int64_t longest = 0;
  ir::for_each_node(program.body, [&](const ir::Node& node) {
    if (node.op == ir::Op::Reduce) longest = sizes.of(node.operands[0]->shape.back());
  });
  EXPECT_EQ(longest, 1024);
}

TEST(Choose, AProductOfOneColumnIsLaidOutForOne) {
  // The first size is no constant, so the plan must take more columns too.
  const ir::Program program =
      after("layout", traced({{{1000, 1000}}, {{1, 1000}}}, [](const Tensors& x) {
              return std::vector<Operand>{matmul(x[0], x[1], {.trans_b = true})};
            }));
  const auto sums_along = [&](bool is_along_rows) {
    return count_of(program.body, [&](const ir::Node& node) {
      return node.op == ir::Op::Sweep && ir::any_node(node.body, ir::Op::Reduce) &&
             (node.vector_axis + 1 == std::ssize(node.shape)) == is_along_rows;
    });
  };
  EXPECT_GT(sums_along(true), 0);
  EXPECT_EQ(sums_along(false), 0);
}

TEST(Choose, RowsOfThreeDoNotLeaveLanesIdle) {
  const Body length = [](const Tensors& x) { return std::vector<Operand>{sum(exp(x[0]), 1)}; };
  EXPECT_EQ(schedule_of({{{100'000, 3}}}, length).lanes, 0);
}

TEST(Choose, ATileTakesAllThatGathersFromItsLinesIfThoseFitTheCache) {
  const auto block = [](int64_t rows, int64_t width) {
    const Body picked = [](const Tensors& x) {
      return std::vector<Operand>{gather(x[0], 0, x[1])};
    };
    const ir::Program program =
        after("choose", traced({{{rows, width}}, {{rows, width}, {}, int64}}, picked));
    return kernels_of(program).back()->note->schedule.value().blocks.at(0).constant_term();
  };
  EXPECT_GE(block(100, 80'000), 100);
  EXPECT_LT(block(100'000, 80), 1000);
}

TEST(Choose, ATileTakesAllThatIsSelectedFromARow) {
  const Body picked = [](const Tensors& x) {
    return std::vector<Operand>{index_select(x[0], 1, x[1])};
  };
  const ir::Program program =
      after("choose", traced({{{1024, 10'000}}, {{6000}, {}, int64}}, picked));
  EXPECT_EQ(kernels_of(program).back()->note->schedule.value().blocks.back(), 6000);
}

TEST(Choose, AnExpandedIndexScattersWholeRuns) {
  const Body summed = [](const Tensors& x) {
    return std::vector<Operand>{
        scatter(zeros_like(x[0]), 0, expand(x[1], x[0].shape()), x[0], Join::Add)};
  };
  const ir::Program program =
      after("choose", traced({{{4096, 1024}}, {{4096, 1}, {}, int64}}, summed));
  const Schedule schedule = kernels_of(program).back()->note->schedule.value();
  EXPECT_EQ(schedule.lanes, 0);
  EXPECT_FALSE(schedule.transposes);
}

TEST(Choose, PartialTotalsLieAsTheirDataDo) {
  const Body last = [](const Tensors& x) { return std::vector<Operand>{sum(x[0], 2)}; };
  const ir::Program program = after("fuse", traced({{{3, 12, 30'000}, {2, 1, 0}}}, last));
  const ir::Buffer& partials = program.buffers[kernels_of(program).at(0)->body.back()->buffer];
  ASSERT_EQ(partials.kind, ir::Buffer::Kind::Temporary);
  EXPECT_EQ(partials.strides.rbegin()[1], 1);
}

TEST(Choose, MoreCoresGetNarrowerBlocksOfColumns) {
  const Body columns = [](const Tensors& x) { return std::vector<Operand>{cumsum(x[0], 0)}; };
  const auto block = [&](std::string_view machine) {
    return schedule_of({{{512, 1024}}}, columns, target_named(machine))
        .blocks.at(0)
        .constant_term();
  };
  EXPECT_LE(block("zen3x16") * 16, 1024);
  EXPECT_GT(block("zen3x1"), block("zen3x16"));
}

TEST(Choose, TheSizesOfTheCallDecide) {
  const Body norm = [](const Tensors& x) { return std::vector<Operand>{softmax(x[0], 1)}; };
  // The run-time dim in the middle is the contiguous one.
  EXPECT_EQ(schedule_of({{{64, 512, 64}, {0, 2, 1}}}, norm).lanes, Schedule::kAlongRows);
  EXPECT_NE(schedule_of({{{64, 2, 16384}, {0, 2, 1}}}, norm).lanes, Schedule::kAlongRows);
}

TEST(Choose, ARankPicksAnotherCandidate) {
  passes::Target target = target_named("zen3");
  const Schedule best = schedule_of({{{2048, 2048}, {1, 0}}}, doubled, target);
  target.ranks = {1};
  EXPECT_NE(schedule_of({{{2048, 2048}, {1, 0}}}, doubled, target), best);
}

TEST(Choose, ASeedDrawsSchedulesRepeatably) {
  passes::Target target = target_named("zen3");
  std::set<std::string> drawn;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    target.seed = seed;
    const Schedule schedule = schedule_of({{{8, 9, 70}}}, row_softmax, target);
    EXPECT_EQ(schedule_of({{{8, 9, 70}}}, row_softmax, target), schedule);
    drawn.insert(to_string(schedule));
  }
  EXPECT_GE(drawn.size(), 10U);
}

TEST(Choose, ShortDimsJoinOnceSmallOperandsAreRepeatedAlongThem) {
  const Body scaled = [](const Tensors& x) { return std::vector<Operand>{x[0] * x[1] * x[2]}; };
  const ir::Program program =
      after("choose", traced({{{80000, 12, 3, 3}}, {{3, 3}}, {{12, 1, 3}}}, scaled));
  EXPECT_EQ(kernels_of(program).back()->note->schedule.value().dims, (Dims{{0}, {1, 2, 3}}));
}

TEST(Choose, ASortDownLongColumnsTakesOneVectorOfThem) {
  const Body top = [](const Tensors& x) { return std::vector<Operand>{topk(x[0], 27, 0).values}; };
  EXPECT_EQ(schedule_of({{{8192, 1584}}}, top).blocks, ir::Shape{8});
}

TEST(Choose, AGpuTotalsPartialSumsAcrossColumnsThoughThereIsOneChunk) {
  const Body both = [](const Tensors& x) {
    return std::vector<Operand>{x[0] - sum(x[0], 1, true), sum(x[0], 0)};
  };
  const ir::Program program =
      after("choose", traced({{{16384, 4096}}}, both), cuda::target_for(90));
  const Schedule totals = kernels_of(program).at(1)->note->schedule.value();
  ASSERT_EQ(totals.dims, Dims{{0}});
  EXPECT_EQ(totals.blocks, ir::Shape{16});
}

TEST(Choose, AGpuGetsConstantBlocksAndOneForEachMultiprocessor) {
  const Schedule schedule = schedule_of({{{4096, 128}}}, row_softmax, cuda::target_for(90));
  EXPECT_EQ(schedule.blocks, ir::Shape{16});
}

TEST(Machine, IsFoundByName) {
  EXPECT_EQ(cpu::machine_named("zen4x16").cores, 16);
  EXPECT_EQ(cpu::machine_named("zen4").lanes, 16);
  EXPECT_FALSE(cpu::machine_named("icelake").features.contains("avx512bf16"));
  for (const char* name : {"zen", "zen4x", "zen4x0", "zen4x2b", "x4"})
    expect_error(ErrorKind::Value, "unknown processor", [&] { cpu::machine_named(name); });
}

}  // namespace
}  // namespace tegula::sandbox
