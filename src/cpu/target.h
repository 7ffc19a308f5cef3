// The CPU as the shared passes see it.
#pragma once

#include "cpu/prelude/sizes.h"
#include "passes/target.h"

namespace tegula::cpu {

/// Common model widths fit one chunk, and a lane adds only 128 terms in a row, which bounds error.
inline constexpr ir::ReductionTree kTree = {simd::kTreeLanes, 4096, ir::Fold::Halves};
static_assert(simd::kScanChunk == ir::kScanChunk);

passes::Target target_for(const passes::Machine& machine);

/// The instructions that take as long as storing a vector of f32 at this level of memory, and
/// loading it again.
double round_trip_instructions(const passes::Target& target, size_t level);

}  // namespace tegula::cpu
