// Traces functions without data, and runs some of the passes for a named machine.
#pragma once

#include <gtest/gtest.h>

#include "cpu/layout.h"
#include "cpu/machine.h"
#include "cpu/target.h"
#include "ops/trace.h"
#include "passes/pipeline.h"
#include "runtime/arrays.h"
#include "tegula/tegula.h"

namespace tegula::sandbox {

/// An argument. As under `jit`, only its last size is a constant.
struct Example {
  std::vector<int64_t> shape;
  /// Outermost first; empty for row-major.
  ir::DimOrder order = {};
  DType dtype = float32;
};

using Tensors = std::vector<Tensor>;
using Body = std::function<std::vector<Operand>(const Tensors&)>;

inline ir::Program traced(const std::vector<Example>& examples, const Body& body) {
  const Trace::Active trace;
  Tensors arguments;
  for (const Example& example : examples) {
    ir::ArrayView view{.dtype = example.dtype, .rank = static_cast<int>(example.shape.size())};
    // Never read, and far enough apart not to overlap.
    view.data = std::bit_cast<void*>((arguments.size() + 1) << 40);
    std::ranges::copy(example.shape, view.shape.begin());
    ir::fill_dense_strides(example.shape, example.order, view.strides.data());
    arguments.push_back(trace->add_array(view, 1U << (view.rank - 1)));
  }
  return trace->finish(body(arguments)).program;
}

inline passes::Target target_named(std::string_view name) {
  return cpu::target_for(cpu::machine_named(name));
}

/// `program` after the pass of that name.
inline ir::Program after(std::string_view pass, const ir::Program& program,
                         const passes::Target& target = target_named("zen3")) {
  const std::vector<passes::Pass> all = passes::pipeline(
      target, [&](const ir::Program& tiled) { return cpu::layout(tiled, target); });
  const auto last = std::ranges::find(all, pass, &passes::Pass::name);
  return passes::run_passes(program.fork(), {all.begin(), last + 1});
}

/// The Groups or Parallels that a call runs, if its symbols are as `sizes` has them.
inline ir::Block kernels_at(const ir::Block& steps, const ir::Sizes& sizes) {
  ir::Block kernels;
  for (const ir::Node* step : steps) {
    if (step->op == ir::Op::Group || step->op == ir::Op::Parallel) kernels.push_back(step);
    if (step->op == ir::Op::When && sizes.of(step->condition) != 0)
      std::ranges::copy(kernels_at(step->body, sizes), std::back_inserter(kernels));
  }
  return kernels;
}

/// Those of the traced call, or of one with another first size.
inline ir::Block kernels_of(const ir::Program& program, std::optional<int64_t> rows = {}) {
  ir::Sizes sizes(program.hints);
  if (rows) sizes[0] = *rows;
  return kernels_at(program.body, sizes);
}

inline int count_of(const ir::Block& block, const std::function<bool(const ir::Node&)>& test) {
  int count = 0;
  ir::for_each_node(block, [&](const ir::Node& node) { count += test(node) ? 1 : 0; });
  return count;
}

inline int count_of(const ir::Block& block, ir::Op op) {
  return count_of(block, [op](const ir::Node& node) { return node.op == op; });
}

inline std::vector<Operand> row_softmax(const Tensors& x) { return {softmax(x[0], -1)}; }
inline std::vector<Operand> column_sum(const Tensors& x) { return {sum(x[0], 0)}; }

}  // namespace tegula::sandbox
