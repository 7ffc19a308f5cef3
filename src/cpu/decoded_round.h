// The values of one round of a decoded operand, with all that its phases settle folded away.
#pragma once

#include "cpu/decoding.h"
#include "ir/builder.h"
#include "passes/machine.h"

namespace tegula::cpu {

/// Each value is one vector, whose only axis is the lane.
struct DecodedRound {
  struct Result {
    /// In f32; or with a table, an integer whose low four bits pick from it.
    ir::Value value;
    /// The vectors that hold the weight for each of the 16 codes.
    std::vector<ir::Value> table = {};
  };
  std::vector<Result> results;
  /// The results are yet to be rounded to bf16.
  bool rounds_to_bfloat = false;
};

/// Where a vector lies: its column, and the place along the depth of each of its lanes.
struct VectorPlace {
  ir::Expr column, depth;
};

/// Adds the round that starts at `start` to the open block of `builder`. `nodes` are those of
/// `decoding`, or copies with other loads.
DecodedRound add_round(ir::Builder& builder, const Decoding& decoding, const VectorPlace& start,
                       const passes::Machine& machine);

/// The same for a single vector, in f32.
ir::Value add_vector(ir::Builder& builder, const Decoding& decoding, const VectorPlace& place, const ir::Shape& lanes);

}  // namespace tegula::cpu
