// The greedy half of fuse: which statements share a kernel, at one set of sizes.
#pragma once

#include "passes/cost_model.h"

namespace tegula::passes {

struct Group {
  std::vector<Member> members;
  /// The positions of the statements that it does some of, or could at other sizes.
  std::set<int> sources = {};
  std::string why_apart = {};
};

/// Groups in an order in which they can run. The steps of split reductions are built in `scratch`.
/// Statements that share data join while that is slower by no more than `ratio`.
std::vector<Group> group_statements(ir::Builder& scratch, CostModel& model, Surveyor& surveyor,
                                    std::span<const Statement> statements, double ratio);

/// Whether the statement reduces, and most of what it reads is contiguous along a dim that it
/// keeps.
bool reduces_columns(const ir::Program& program, const Statement& statement,
                     const ir::Sizes& sizes);

}  // namespace tegula::passes
