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
  /// The kept dims that one row holds whole, but for those of extent 1.
  std::vector<int> inner_axes() const;
};

/// The statements of a Group.
std::vector<Member> members_of(const ir::Node& group);

/// Whether one of `members` is an Accumulate.
bool accumulates(std::span<const Member> members);

/// `statement` alone, with as many rows as it can have.
Member sole_member(Statement statement);

/// The rows of a group, as finely factored as any member has them.
ir::Shape finest_rows(std::span<const Member> members);

/// The dims that a schedule arranges: those, or just one if the group accumulates.
ir::Shape rows_of(std::span<const Member> members);

/// The leading row axes of `member` that make `count` rows, if some do.
std::optional<std::vector<int>> leading_row_axes(const Member& member, const ir::Expr& count);

/// Row axes with which `newcomer` may join `members`, after their rows are coarsened to `count`.
std::optional<std::vector<int>> matching_row_axes(const ir::Program& program,
                                                  std::span<const Member> members,
                                                  const Statement& newcomer, const ir::Expr& count);

/// The positions of the members' row dims, with those first that `newcomer` could share, so that
/// coarsening keeps them. Nothing if they are first already.
std::optional<std::vector<int>> shared_rows_first(const ir::Program& program,
                                                  std::span<const Member> members,
                                                  const Statement& newcomer);
/// Puts the row dims of each in that order.
void reorder_rows(std::span<Member> members, std::span<const int> order);

}  // namespace tegula::passes
