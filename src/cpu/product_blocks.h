// How the CPU cuts a product into blocks, and which unit multiplies them.
#pragma once

#include "passes/kernel_facts.h"
#include "passes/machine.h"
#include "passes/stage_matmuls.h"

namespace tegula::cpu {

/// `sizes` start with M, N and K. Those that are not bounded count as large.
bool is_faster_on_amx(const ir::Shape& sizes, DType operand, const passes::Machine& machine);

/// The rows and columns that one iteration may take, the best first.
std::vector<ir::Shape> product_tiles(const passes::KernelFacts& kernel, bool uses_amx,
                                     const passes::Machine& machine);

passes::MatmulRules matmul_rules(const ir::Schedule& schedule, const passes::Machine& machine);

/// Whether the schedule has products of this dtype run on AMX.
bool runs_on_amx(const ir::Schedule& schedule, DType operand, const passes::Machine& machine);

/// Whether a product of few rows may read this Load as a stream. On AMX that changes the bits of a
/// float sum, and only an argument lies the same way in the copy of a program that `verify` builds.
bool may_stream(const ir::Program& program, const ir::Node& b, bool is_on_amx);

}  // namespace tegula::cpu
