// Prints a product as calls of the prelude's routines.
#pragma once

#include "cpu/isa.h"
#include "cpu/loop_nest.h"
#include "cpu/sweep_emitter.h"

namespace tegula::cpu {

/// As KernelCode::iteration_work counts it.
ir::Expr matmul_work(const ir::Node& matmul);

/// At the start of a kernel: configures AMX until its end, if any product needs that.
void declare_amx(Context& context);

/// Prints a Sweep that is a Matmul, and takes the scratch memory that it needs.
void print_matmul(Context& context, const ir::Node& sweep, const LoopNest& loops);

/// `features`, without those for matmuls that none of the kernels' sources has.
Features features_used(const std::vector<std::string>& sources, Features features);

}  // namespace tegula::cpu
