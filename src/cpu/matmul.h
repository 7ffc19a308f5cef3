// How the CPU cuts a matmul into blocks, and the call of the prelude's `multiply` on one of them.
#pragma once

#include "codegen/source.h"
#include "cpu/isa.h"
#include "cpu/loop_nest.h"
#include "passes/stage_matmuls.h"

namespace tegula::cpu {

/// For passes::Target.
ir::Shape matmul_tile(const ir::Shape& sizes, DType operand);
passes::MatmulRules matmul_rules();

ir::Expr matmul_scratch_bytes(const ir::Node& matmul);
/// As KernelCode::iteration_work counts it.
ir::Expr matmul_work(const ir::Node& matmul);

/// Prints a Sweep that is a Matmul.
void print_matmul(codegen::KernelWriter& writer, const ir::Node& sweep, const LoopNest& loops,
                  const std::string& scratch);

/// Those of `extensions` that a matmul in one of the kernels' sources would use.
Extensions extensions_used(const std::vector<std::string>& sources, Extensions extensions);

}  // namespace tegula::cpu
