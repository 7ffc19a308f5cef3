// Plants faults, and checks that verify names the pass, the op and the line.
#include "jit/verify.h"

#include <gtest/gtest.h>

#include "cpu/backend.h"
#include "ops/trace.h"
#include "runtime/arrays.h"
#include "sandbox.h"
#include "tegula/tegula.h"

namespace tegula {
namespace {

using ir::Primitive;

ir::Block replaced(ir::Builder& builder, const ir::Block& block, Primitive from, Primitive to) {
  return builder.build_block([&] {
    ir::rewrite_block(builder, block, [&](const ir::Node& /*original*/, ir::Node node) {
      if (node.is(from)) node.primitive = to;
      if (node.is_region()) node.body = replaced(builder, node.body, from, to);
      return builder.add(std::move(node));
    });
  });
}

passes::Pass swapping(Primitive from, Primitive to) {
  return {"planted", [=](const ir::Program& program) {
            ir::Builder builder(program.empty_copy());
            const ir::Block body = replaced(builder, program.body, from, to);
            ir::Program result = builder.finish();
            result.body = body;
            return result;
          }};
}

/// The CPU's back end, printing one function's name in place of another's.
class MisprintingBackend final : public codegen::Backend {
 public:
  MisprintingBackend() : Backend(cpu::make_backend()->target()) {}

  std::string name() const override { return "a faulty target"; }
  ir::Program layout(const ir::Program& tiled) const override { return cpu_->layout(tiled); }
  codegen::KernelCode emit(const ir::Program& program, const ir::Node& parallel) const override {
    codegen::KernelCode code = cpu_->emit(program, parallel);
    for (size_t at = 0; (at = code.source.find("exp(", at)) != std::string::npos;)
      code.source.replace(at, 3, "exp2");
    return code;
  }
  codegen::MachineCode machine_code(const std::vector<codegen::KernelCode>& codes) const override {
    return cpu_->machine_code(codes);
  }
  std::vector<std::unique_ptr<codegen::Kernel>> build(
      const std::vector<codegen::KernelCode>& codes) const override {
    return cpu_->build(codes);
  }

 private:
  std::shared_ptr<const codegen::Backend> cpu_ = cpu::make_backend();
};

class Verify : public testing::Test {
 protected:
  Verify() {
    for (size_t i = 0; i < data_.size(); ++i) data_[i] = static_cast<float>(i % 7) - 2.5F;
    const Trace::Active trace;
    const Tensor x = trace->add_array(view_, 2);
    sub_line_ = __LINE__ + 1;
    const Tensor shifted = x - amax(x, -1, true);
    const Tensor weights = exp(shifted);
    traced_ = trace->finish({weights / sum(weights, -1, true)});
  }

  void run(const codegen::Backend& backend, const std::vector<passes::Pass>& passes) {
    const Executable compiled(traced_.program, backend, passes);
    verify(traced_, {{&view_, 1}, {}}, backend, passes,
           [&]() -> const Executable& { return compiled; });
  }

  std::vector<float> data_ = std::vector<float>(120);
  ir::ArrayView view_ = view_of({data_.data(), float32, {3, 40}});
  ir::Traced traced_;
  int sub_line_;
  std::shared_ptr<const codegen::Backend> cpu_ = cpu::make_backend();
};

TEST_F(Verify, AcceptsTheRealPipeline) { EXPECT_NO_THROW(run(*cpu_, cpu_->pipeline())); }

TEST_F(Verify, NamesAFaultyPassWhereverItStands) {
  for (size_t position = 0; position <= cpu_->pipeline().size(); ++position) {
    std::vector<passes::Pass> passes = cpu_->pipeline();
    passes::Pass planted = swapping(Primitive::Sub, Primitive::Mul);
    if (position > 0) planted.stage = passes[position - 1].stage;
    passes.insert(passes.begin() + static_cast<ptrdiff_t>(position), planted);
    sandbox::expect_error(ErrorKind::Verify, "[sub] the pass 'planted' gives",
                          [&] { run(*cpu_, passes); });
    sandbox::expect_error(ErrorKind::Verify, text("verify_test.cpp:", sub_line_),
                          [&] { run(*cpu_, passes); });
  }
}

TEST_F(Verify, NamesACompiledFunctionThatMissesItsBound) {
  const MisprintingBackend faulty;
  sandbox::expect_error(ErrorKind::Verify, "[exp] the code compiled for a faulty target",
                        [&] { run(faulty, faulty.pipeline()); });
}

}  // namespace
}  // namespace tegula
