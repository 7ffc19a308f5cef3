// When may statements share a kernel? When they can be cut into the same independent rows.
//
// A group numbers its rows 0, 1, 2, ... Each member names some kept dims of its domain, whose
// row-major position is that number. Wherever two members may touch the same element, one of them
// writing, they must do so in the same row.
#pragma once

#include "passes/statement.h"

namespace tegula::passes {

struct Member {
  Statement statement;
  std::vector<int> row_axes;

  ir::Shape row_shape() const;
};

/// `statement` alone, with as many rows as it can have.
Member sole_member(Statement statement);

/// The rows of a group, as finely factored as any member has them.
ir::Shape finest_rows(std::span<const Member> members);

/// The leading row axes of `member` that make `count` rows, if some do.
std::optional<std::vector<int>> leading_row_axes(const Member& member, const ir::Expr& count);

/// Row axes with which `newcomer` may join `members`, after their rows are coarsened to `count`.
std::optional<std::vector<int>> matching_row_axes(const ir::Program& program,
                                                  std::span<const Member> members,
                                                  const Statement& newcomer, const ir::Expr& count);

/// An element count for weighing choices. A run-time size counts as a fixed 1024, never as its
/// value in the traced call, so that every call and process arrives at the same kernels.
double nominal_count(std::span<const ir::Expr> shape);

}  // namespace tegula::passes
