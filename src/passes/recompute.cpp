#include "passes/recompute.h"

#include <algorithm>
#include <cmath>

namespace tegula::passes {

using namespace ir;

namespace {

bool only_stores_a_value(const Program& program, const Group& group) {
  const Statement& statement = group.members[0].statement;
  const Node& root = *statement.root;
  return group.members.size() == 1 && root.op == Op::Store && statement.reduce == nullptr &&
         !statement.is_routine() && program.buffers[root.buffer].kind == Buffer::Kind::Temporary &&
         root.map.is_identity_of(program.buffers[root.buffer].shape);
}

/// By position in `later`, the groups that have all `count` reads of what `value` stores, with the
/// value computed in place of each. Empty if that cannot be done.
std::map<size_t, Group> restated_readers(Builder& scratch, const Statement& value, int count,
                                         std::span<const Group> later) {
  const Program& program = scratch.program();
  const int buffer = value.root->buffer;
  const Rebuilder::Forward forward = [&](int loaded, const IndexMap& map) {
    return loaded == buffer ? Rebuilder(scratch, Rebuilder::Broadcasts::Keep).at(value.source, map)
                            : nullptr;
  };
  std::map<size_t, Group> restated;
  for (size_t k = 0; k < later.size() && count > 0; ++k) {
    for (size_t m = 0; m < later[k].members.size(); ++m) {
      const Statement& statement = later[k].members[m].statement;
      const auto is_spoilt = [&](const Access& access) {
        return statement.write && program.buffers[statement.write->buffer].alias_class ==
                                      program.buffers[access.buffer].alias_class;
      };
      if (std::ranges::any_of(value.accesses(), is_spoilt)) return {};
      const int before = count;
      for (const Access& read : statement.reads) {
        if (read.buffer != buffer) continue;
        if (statement.matmul != nullptr || read.is_indexed()) return {};
        --count;
      }
      if (count == before) continue;
      restated.try_emplace(k, later[k]).first->second.members[m].statement =
          Statement(*Rebuilder(scratch, statement, Rebuilder::Broadcasts::Keep, forward)
                         .whole(IndexMap::identity(statement.kept())));
    }
  }
  return count == 0 ? restated : std::map<size_t, Group>();
}

}  // namespace

void recompute_lone_values(Builder& scratch, CostModel& model, Surveyor& surveyor,
                           const std::map<int, int>& readers, std::vector<Group>& groups) {
  const Budget& budget = model.target().budget;
  for (size_t own = groups.size(); own-- > 0;) {
    const Group& lone = groups[own];
    const Statement& value = lone.members[0].statement;
    if (!only_stores_a_value(scratch.program(), lone) || !readers.contains(value.root->buffer))
      continue;
    const std::span<Group> later = std::span(groups).subspan(
        own + 1, std::min<size_t>(groups.size() - own - 1, budget.recent_groups));
    std::map<size_t, Group> restated =
        restated_readers(scratch, value, readers.at(value.root->buffer), later);
    double stored_ns = model.best_ns(surveyor, lone.members);
    double recomputed_ns = restated.empty() ? INFINITY : 0;
    for (const auto& [k, group] : restated) {
      const auto is_unfit = [&](const Member& member) {
        return member.statement.matmul != nullptr ||
               member.statement.cost > budget.largest_statement;
      };
      if (std::ranges::any_of(group.members, is_unfit)) recomputed_ns = INFINITY;
      if (std::isinf(recomputed_ns)) break;
      stored_ns += model.best_ns(surveyor, later[k].members);
      recomputed_ns += model.best_ns(surveyor, group.members);
    }
    if (recomputed_ns * budget.tie >= stored_ns) continue;
    for (auto& [k, group] : restated) {
      group.sources.insert(lone.sources.begin(), lone.sources.end());
      later[k] = std::move(group);
    }
    groups.erase(groups.begin() + static_cast<std::ptrdiff_t>(own));
  }
}

}  // namespace tegula::passes
