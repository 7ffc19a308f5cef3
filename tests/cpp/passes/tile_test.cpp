#include "passes/tile.h"

#include "../sandbox.h"
#include "passes.h"

namespace tegula::sandbox {
namespace {

using ir::Op;
using ir::Schedule;

/// The program's one group, tiled as `change` leaves its schedule.
ir::Program tiled(const std::vector<Example>& examples, const Body& body,
                  const std::function<void(Schedule&)>& change) {
  const ir::Program chosen = after("choose", traced(examples, body));
  ir::Builder builder(chosen.empty_copy());
  ir::rewrite_steps(builder, chosen.body, [&](const ir::Node& /*original*/, ir::Node group) {
    const auto note = std::make_shared<ir::KernelNote>(*group.note);
    change(note->schedule.value());
    group.note = note;
    return builder.add(std::move(group));
  });
  ir::Program program = passes::tile(builder.finish(), cpu::kTree);
  ir::validate(program, ir::Stage::Tiled);
  return program;
}

std::vector<int64_t> values_of(const ir::Program& program, const ir::Shape& shape) {
  std::vector<int64_t> values;
  for (const ir::Expr& extent : shape) values.push_back(ir::Sizes(program.hints).of(extent));
  return values;
}

using Values = std::vector<int64_t>;

TEST(Tile, TheGridAndTheTileAreAsTheScheduleSays) {
  const ir::Program program = tiled({{{10, 20, 30, 70}}}, row_softmax, [](Schedule& schedule) {
    schedule.dims = {{2}, {0, 1}};
    schedule.blocks = {4, 7};
  });
  const ir::Node& kernel = *program.body.at(0);
  EXPECT_EQ(values_of(program, kernel.shape), (Values{8, 29}));
  EXPECT_EQ(values_of(program, kernel.body.back()->shape), (Values{4, 7, 70}));
}

TEST(Tile, ABlockOfOneLeavesNoDim) {
  const ir::Program program =
      tiled({{{10, 70}}}, row_softmax, [](Schedule& schedule) { schedule.blocks = {1}; });
  EXPECT_EQ(program.body.at(0)->body.back()->shape, ir::Shape{70});
}

TEST(Tile, WhatOnlyTheGroupUsesNeverReachesMemory) {
  const ir::Program program = tiled({{{512, 1000}}}, row_softmax, [](Schedule& /*schedule*/) {});
  EXPECT_EQ(count_of(program.body, Op::Load), 1);
  EXPECT_EQ(count_of(program.body, Op::Store), 1);
}

TEST(Tile, AnotherSizeClassDoesNotMakeAValueReachMemory) {
  const ir::Program program = after("tile", traced({{{64, 1 << 20}}}, row_softmax));
  ASSERT_GT(count_of(program.body, Op::Parallel), 1);
  EXPECT_EQ(count_of(kernels_of(program), Op::Store), 1);
}

TEST(Tile, PartialTotalsBecomeALoopOverTheRowsOfALane) {
  const Body gradient = [](const Tensors& x) -> std::vector<Operand> {
    const Tensor y = softmax(x[0], -1);
    return {y, sum(y, 0)};
  };
  const ir::Program program = after("tile", traced({{{8192, 1024}}}, gradient));
  const ir::Node& kernel = *kernels_of(program).at(0);
  EXPECT_EQ(values_of(program, kernel.shape), (Values{cpu::kTree.lanes, 2}));
  ASSERT_EQ(kernel.body.back()->op, Op::Loop);
  EXPECT_EQ(values_of(program, kernel.body.back()->shape), Values{128});
}

TEST(Tile, AScheduleThatDoesNotFitIsRefused) {
  const auto refuses = [](const std::string& why, const std::function<void(Schedule&)>& change) {
    expect_error(ErrorKind::Internal, why, [&] { tiled({{{10, 20, 70}}}, row_softmax, change); });
  };
  refuses("each dim once", [](Schedule& schedule) { schedule.dims = {{0, 0}}; });
  refuses("a block for each dim", [](Schedule& schedule) { schedule.blocks.clear(); });
  refuses("another kind", [](Schedule& schedule) { schedule.tiling = Schedule::Tiling::Product; });
}

}  // namespace
}  // namespace tegula::sandbox
