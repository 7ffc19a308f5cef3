// Finds how a product can work out its right operand in registers, as prelude/decoder.h
// describes. For int4 weights with a scale for each 128, on 16 lanes,
//
//   b[k, n] = scales[n, k / 128] * ((bytes[n, k / 2] >> 4 * (k % 2)) & 15)
//
// has 2 phases, rounds of 32 and groups of 128. With k = 128 g + 32 r + 2 lane + phase, no division
// is left: the bytes of a round are one load, each shift is a constant, and the scale is the same
// throughout the group.
#pragma once

#include "ir/program.h"

namespace tegula::cpu {

struct Decoding {
  /// The values of the operand, each after those that it needs.
  ir::Block nodes;
  /// The Load that most of the bytes come from.
  ir::Value codes;
  /// These three divide one another. The last two count elements of the depth.
  int64_t phases, round, group;

  /// For codes that are contiguous along the columns, and so are transposed first.
  struct Across {
    /// How much of the depth, and how many columns, share an element.
    int64_t depth_packing, column_packing;
    /// The offset of the first element, and between those along the depth.
    ir::Expr start, step;
  };
  std::optional<Across> across = {};
};

/// Of a float matrix that is computed exactly from an argument. Only an argument lies the same way
/// in the copy of a program that `verify` builds, which must sum in the same order.
std::optional<Decoding> decoding_of(const ir::Program& program, ir::Value b, int lanes);

}  // namespace tegula::cpu
