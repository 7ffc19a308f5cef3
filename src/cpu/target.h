// The CPU as the shared passes see it.
#pragma once

#include "passes/target.h"

namespace tegula::cpu {

/// Two AVX-512 registers of f32: enough independent chains for a sum to keep up with the L2 cache.
/// The prelude's reduce.h has the same number. Common model widths fit one chunk, and a lane adds
/// only 128 terms in a row, which bounds error.
inline constexpr ir::ReductionTree kTree = {32, 4096, ir::Fold::Halves};

passes::Target target_for(const passes::Machine& machine);

/// The instructions that take as long as storing a vector of f32 at this level of memory, and
/// loading it again.
double round_trip_instructions(const passes::Target& target, size_t level);

}  // namespace tegula::cpu
