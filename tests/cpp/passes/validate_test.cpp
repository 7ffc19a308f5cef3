#include "../sandbox.h"
#include "passes.h"

namespace tegula::sandbox {
namespace {

using ir::Op;
using ir::Stage;

ir::Program sample() {
  return traced({{{8, 70}}}, [](const Tensors& x) -> std::vector<Operand> {
    return {softmax(x[0], -1), cumsum(x[0], -1), argsort(x[0])};
  });
}

void expect_refused(Op op, const std::string& why, const std::function<void(ir::Node&)>& spoil) {
  const ir::Program good = sample();
  ir::Builder builder(good.empty_copy());
  ir::rewrite_block(builder, good.body, [&](const ir::Node& /*original*/, ir::Node node) {
    if (node.op == op) spoil(node);
    return builder.add(std::move(node));
  });
  expect_error(ErrorKind::Internal, why, [&] { ir::validate(builder.finish()); });
}

TEST(Validate, FindsMalformedNodes) {
  expect_refused(Op::Reduce, "reduction", [](ir::Node& node) { node.shape.emplace_back(1); });
  expect_refused(Op::Scan, "scan", [](ir::Node& node) { node.primitive = ir::Primitive::Sub; });
  expect_refused(Op::Sort, "sort", [](ir::Node& node) { node.shape[0] = 3; });
  expect_refused(Op::Reindex, "map", [](ir::Node& node) { node.map.index.emplace_back(0); });
  expect_refused(Op::Store, "rivals", [](ir::Node& node) { node.rivals = ir::Rivals::InOrder; });
}

TEST(Validate, FindsAProgramThatHasNotReachedItsStage) {
  const auto refuses = [](std::string_view pass, Stage stage, const std::string& why) {
    expect_error(ErrorKind::Internal, why, [&] { ir::validate(after(pass, sample()), stage); });
  };
  refuses("simplify", Stage::Fused, "in no kernel");
  refuses("fuse", Stage::Scheduled, "no schedule");
  refuses("choose", Stage::Tiled, "group is out of its stage");
  refuses("tile", Stage::LaidOut, "in no sweep");
}

}  // namespace
}  // namespace tegula::sandbox
