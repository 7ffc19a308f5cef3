// The values of one round of a decoded operand, with all that its phases settle folded away.
#pragma once

#include "cpu/decoding.h"
#include "cpu/lane_folder.h"

namespace tegula::cpu {

/// Each value is one vector, whose only axis is the lane.
struct DecodedRound {
  /// One of the prelude's ways to make a vector of a round.
  struct Result {
    enum class Kind : uint8_t {
      Value,        ///< the one operand, in f32
      LookUp,       ///< an integer, whose low four bits pick from the table that follows
      Rounded,      ///< two of f32, to be rounded to bf16
      LookUpPairs,  ///< a table, to be rounded to bf16, for the 16 bytes where `codes` reads
    };
    Kind kind;
    std::vector<ir::Value> operands;
    ir::Value codes = nullptr;
  };
  std::vector<Result> results;
  /// For pairs of bf16, the order of the prelude's InPairs. Otherwise they are in phases.
  std::vector<int64_t> order = {};
};

/// Adds the round that starts at `start` to the open block of `builder`.
DecodedRound add_round(ir::Builder& builder, const Decoding& decoding, const VectorPlace& start,
                       int lanes);

/// The same in pairs of bf16, two vectors of them, unless that would take more instructions.
std::optional<DecodedRound> add_paired_round(ir::Builder& builder, const Decoding& decoding,
                                             const VectorPlace& start);
inline constexpr int64_t kPairedRound = 64;

}  // namespace tegula::cpu
