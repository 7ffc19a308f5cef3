// How the CPU cuts a matmul into blocks, and the call of the prelude's `multiply` on one of them.
#pragma once

#include "codegen/source.h"
#include "cpu/isa.h"
#include "cpu/loop_nest.h"
#include "passes/stage_matmuls.h"

namespace tegula::cpu {

/// The rows and columns that one iteration takes. `sizes` are M, N, K and the number of matrices.
ir::Shape matmul_tile(const ir::Shape& sizes);
passes::MatmulRules matmul_rules();

ir::Expr matmul_scratch_bytes(const ir::Node& matmul);
/// As KernelCode::iteration_work counts it.
ir::Expr matmul_work(const ir::Node& matmul);

/// Prints a Sweep that is a Matmul.
void print_matmul(codegen::KernelWriter& writer, const ir::Node& sweep, const LoopNest& loops,
                  const std::string& scratch);

/// `features`, without those for matmuls that none of the kernels' sources has.
Features features_used(const std::vector<std::string>& sources, Features features);

}  // namespace tegula::cpu
