#include "passes/rows.h"

#include <algorithm>
#include <numeric>

namespace tegula::passes {

using namespace ir;

namespace {

Shape extents_of(const Shape& domain, std::span<const int> axes) {
  return IndexMap::permutation(domain, axes).domain;
}

Expr row_number(const Shape& domain, std::span<const int> axes) {
  std::vector<Expr> coordinates;
  for (const int dim : axes) coordinates.push_back(axis(dim, domain[dim]));
  return flatten_index(coordinates, extents_of(domain, axes));
}

/// The value that `coordinate` has where the index `own` equals `other`, if that one index tells:
/// it is the coordinate, or counts blocks by it, as a channel does by its group.
std::optional<Expr> solve_for(const Expr& coordinate, const Expr& own, const Expr& other) {
  if (!contains(own - coordinate, Atom::Kind::Axis)) return other - (own - coordinate);
  const std::optional<Expr> block = slope(own, coordinate);
  if (!block || !proves_nonnegative(*block - 2)) return std::nullopt;
  const Expr within = own - coordinate * *block;
  if (!proves_nonnegative(within) || !proves_nonnegative(*block - 1 - within)) return std::nullopt;
  return floor_div(other, *block);
}

/// The row in which `own`, an access of a statement over `domain`, touches the element that
/// `other` names. Known only where each row coordinate can be read off one dim of the buffer, or
/// off its leading dims together.
std::optional<Expr> row_of_element(const Program& program, const Shape& domain,
                                   std::span<const int> row_axes, const Access& own,
                                   const Access& other) {
  if (row_axes.empty()) return 0;
  if (own.buffer != other.buffer) return std::nullopt;
  std::vector<Expr> coordinates;
  for (const int dim : row_axes) {
    const Expr coordinate = axis(dim, domain[dim]);
    std::optional<Expr> value;
    for (size_t k = 0; !value && k < own.map.index.size(); ++k)
      value = solve_for(coordinate, own.map.index[k], other.map.index[k]);
    Expr own_position;
    Expr other_position;
    for (size_t k = 0; !value && k < own.map.index.size(); ++k) {
      const Expr& size = program.buffers[own.buffer].shape[k];
      own_position = own_position * size + own.map.index[k];
      other_position = other_position * size + other.map.index[k];
      if (own_position == coordinate) value = other_position;
    }
    if (!value) return std::nullopt;
    coordinates.push_back(*value);
  }
  return flatten_index(coordinates, extents_of(domain, row_axes));
}

/// The kept dims whose row-major position is `number`, and which make `count` rows.
std::optional<std::vector<int>> axes_numbering(const Shape& kept, const Expr& number,
                                               const Expr& count) {
  std::vector<int> axes;
  for (Expr step = 1; row_number(kept, axes) != number;) {
    int next = -1;
    for (int dim = 0; dim < static_cast<int>(kept.size()); ++dim) {
      const bool unused = kept[dim] != 1 && std::ranges::count(axes, dim) == 0;
      if (unused && slope(number, axis(dim, kept[dim])) == step) next = dim;
    }
    if (next < 0) return std::nullopt;
    axes.insert(axes.begin(), next);
    step = step * kept[next];
  }
  if (element_count(extents_of(kept, axes)) != count) return std::nullopt;
  return axes;
}

}  // namespace

Shape Member::row_shape() const { return extents_of(statement.kept(), row_axes); }

std::vector<int> Member::inner_axes() const {
  std::vector<int> inner = statement.long_axes();
  std::erase_if(inner, [&](int dim) { return std::ranges::count(row_axes, dim) > 0; });
  return inner;
}

std::vector<Member> members_of(const Node& group) {
  std::vector<Member> members;
  for (Statement& statement : statements_of(group.body))
    members.push_back({std::move(statement), group.row_axes[members.size()]});
  return members;
}

bool accumulates(std::span<const Member> members) {
  return std::ranges::any_of(
      members, [](const Member& member) { return member.statement.root->op == Op::Accumulate; });
}

Member sole_member(Statement statement) {
  Member member{std::move(statement), {}};
  if (member.statement.root->op == Op::Accumulate) return {std::move(member.statement), {0}};
  member.row_axes = member.statement.long_axes();
  if (member.statement.holds_last_dim())
    std::erase(member.row_axes, std::ssize(member.statement.kept()) - 1);
  return member;
}

Shape finest_rows(std::span<const Member> members) {
  return std::ranges::max_element(members, {}, [](const Member& m) { return m.row_axes.size(); })
      ->row_shape();
}

Shape rows_of(std::span<const Member> members) {
  const Shape rows = finest_rows(members);
  return accumulates(members) ? Shape{element_count(rows)} : rows;
}

std::optional<std::vector<int>> leading_row_axes(const Member& member, const Expr& count) {
  for (std::vector<int> axes = member.row_axes;; axes.pop_back()) {
    if (element_count(extents_of(member.statement.kept(), axes)) == count) return axes;
    if (axes.empty()) return std::nullopt;
  }
}

std::optional<std::vector<int>> matching_row_axes(const Program& program,
                                                  std::span<const Member> members,
                                                  const Statement& newcomer, const Expr& count) {
  // A dependence dictates the row number. Without one, a shared input suggests it.
  std::optional<Expr> required;
  std::optional<std::vector<int>> suggested;
  for (const Member& member : members) {
    const std::optional<std::vector<int>> axes = leading_row_axes(member, count);
    if (!axes) return std::nullopt;
    const Statement& statement = member.statement;
    for (const auto& [own, other] : conflicts(program, statement, newcomer)) {
      const bool is_partial_total = statement.root->op == Op::Accumulate && own == *statement.write;
      const std::optional<Expr> row = row_of_element(program, statement.kept(), *axes, own, other);
      if (is_partial_total || !row || (required && *required != *row)) return std::nullopt;
      required = row;
    }
    for (const Access& own : statement.reads) {
      for (const Access& other : newcomer.reads) {
        if (required || suggested || own.buffer != other.buffer) continue;
        const std::optional<Expr> row =
            row_of_element(program, statement.kept(), *axes, own, other);
        if (row) suggested = axes_numbering(newcomer.kept(), *row, count);
      }
    }
  }
  if (required) return axes_numbering(newcomer.kept(), *required, count);
  return suggested ? suggested : leading_row_axes(sole_member(newcomer), count);
}

std::optional<std::vector<int>> shared_rows_first(const Program& program,
                                                  std::span<const Member> members,
                                                  const Statement& newcomer) {
  const Shape rows = members[0].row_shape();
  if (rows.size() < 2 || std::ranges::any_of(members, [&](const Member& member) {
        return member.row_shape() != rows;
      }))
    return std::nullopt;
  std::vector<int> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<Member> along(members.begin(), members.end());
  std::ranges::stable_partition(order, [&](int dim) {
    for (size_t k = 0; k < members.size(); ++k) along[k].row_axes = {members[k].row_axes[dim]};
    return matching_row_axes(program, along, newcomer, rows[dim]).has_value();
  });
  return std::ranges::is_sorted(order) ? std::nullopt : std::optional(order);
}

void reorder_rows(std::span<Member> members, std::span<const int> order) {
  for (Member& member : members) {
    const std::vector<int> before = member.row_axes;
    for (size_t k = 0; k < order.size(); ++k) member.row_axes[k] = before[order[k]];
  }
}

}  // namespace tegula::passes
