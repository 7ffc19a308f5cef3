#include "passes/fuse.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/materialize.h"
#include "passes/rows.h"
#include "passes/split_reduction.h"
#include "support/text.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// A stored value whose users land in its own group costs nothing, so the bar is low. Storing a
/// broadcast operand always costs a kernel, so that takes a few transcendental functions.
constexpr StoragePolicy kBetweenKernels = {Buffer::Kind::Temporary, 12, 40, 12};

// These keep a kernel quick to compile, and the search linear in the size of the program.
constexpr size_t kMostStatements = 64;
constexpr int kLargestGroupCost = 800;
constexpr int kRecentGroups = 12;
constexpr size_t kLongestSearch = 256;

/// The elements that one thread may be given to save a kernel: 256 KB of f32 stays in its cache.
constexpr double kCheapRow = 1 << 16;
/// The most results of one reduction that the next may total and still be taken for its last stage.
constexpr int64_t kShortStage = 128;

struct Group {
  std::vector<Member> members;
  std::set<int> successors;
  /// The group that took over the members, which is then this one's only successor.
  int merged_into = -1;
  std::string why_apart = {};
};

/// The groups that a statement went to. They differ for a reduction that was split.
struct Placement {
  int reads_in;
  int writes_in;
};

/// One way for a statement to join a group.
struct Fit {
  int group;
  Expr row_count;
  std::vector<int> row_axes;
  double saved_elements;
};

/// Whether the reduced dim is the strided one, and a kept dim the contiguous one.
bool reduces_columns(const Program& program, const Statement& statement) {
  if (statement.reduce == nullptr) return false;
  const std::vector<Expr> axes = axes_of(statement.domain());
  int votes = 0;
  for (const Access& read : statement.reads) {
    const Expr offset = offset_of(program, read);
    const auto is_contiguous = [&](const Expr& axis) { return slope(offset, axis) == 1; };
    if (!depends_on(offset, axes.back())) continue;
    if (is_contiguous(axes.back())) {
      votes -= std::any_of(axes.begin(), axes.end() - 1,
                           [&](const Expr& a) { return depends_on(offset, a); })
                   ? 1
                   : 0;
    } else if (std::ranges::any_of(axes, is_contiguous)) {
      ++votes;
    }
  }
  return votes > 0;
}

/// How many elements go into one result. A short reduction of the results of one of `members` is
/// its last stage, as a group's total is of its channels' totals, and counts theirs too.
double reduced_length(const Statement& statement, const std::vector<Member>& members) {
  const auto own_length = [](const Statement& s) { return nominal_count({&s.domain().back(), 1}); };
  double earlier = 1;
  for (const Member& member : members) {
    const Statement& stage = member.statement;
    const bool feeds = stage.reduce != nullptr &&
                       element_count(stage.kept()) == element_count(statement.domain()) &&
                       std::ranges::count(statement.reads, stage.root->buffer, &Access::buffer) > 0;
    if (feeds && proves_nonnegative(kShortStage - statement.domain().back()))
      earlier = std::max(earlier, own_length(stage));
  }
  return own_length(statement) * earlier;
}

/// Greedy fusion of the statements between two Binds, Requires, Barriers or regions.
class Grouper {
 public:
  Grouper(Builder& scratch, const Target& target) : scratch_(scratch), target_(target) {}

  std::vector<Group> run(const std::vector<Statement>& statements) {
    const std::vector<std::set<int>> needs = dependences(statements);
    std::vector<std::set<int>> users(statements.size());
    std::vector<bool> is_late;
    for (size_t i = 0; i < statements.size(); ++i) {
      for (const int need : needs[i]) users[need].insert(static_cast<int>(i));
      // Column reductions wait, so that the group whose rows they could ride on exists by then.
      is_late.push_back(reduces_columns(program(), statements[i]));
    }
    std::vector<Placement> placed(statements.size());
    for (const int i : topological_order(users, is_late)) {
      std::set<int> after;
      for (const int need : needs[i]) {
        int group = touches_result(statements[i], statements[need]) ? placed[need].writes_in
                                                                    : placed[need].reads_in;
        while (groups_[group].merged_into >= 0) group = groups_[group].merged_into;
        after.insert(group);
      }
      const auto overwrites = [&](int user) {
        return statements[user].write &&
               std::ranges::any_of(statements[i].reads, [&](const Access& read) {
                 return program().buffers[read.buffer].alias_class ==
                        program().buffers[statements[user].write->buffer].alias_class;
               });
      };
      const auto broadcasts = [&](int user) {
        return nominal_count(statements[user].domain()) > nominal_count(statements[i].kept());
      };
      placed[i] = place_or_split(statements[i], after, std::ranges::any_of(users[i], overwrites),
                                 std::ranges::any_of(users[i], broadcasts));
    }

    std::vector<std::set<int>> successors;
    for (const Group& group : groups_) successors.push_back(group.successors);
    std::vector<Group> ordered;
    for (const int i : topological_order(successors, std::vector<bool>(groups_.size()))) {
      if (groups_[i].merged_into < 0) ordered.push_back(std::move(groups_[i]));
    }
    return ordered;
  }

 private:
  const Program& program() const { return scratch_.program(); }

  /// The lowest ready index goes first, late ones only when no other is ready.
  static std::vector<int> topological_order(const std::vector<std::set<int>>& successors,
                                            const std::vector<bool>& is_late) {
    std::vector<int> waiting(successors.size());
    for (const std::set<int>& list : successors) {
      for (const int next : list) ++waiting[next];
    }
    std::set<std::pair<bool, int>> ready;
    for (size_t i = 0; i < waiting.size(); ++i) {
      if (waiting[i] == 0) ready.emplace(is_late[i], i);
    }
    std::vector<int> order;
    while (!ready.empty()) {
      order.push_back(ready.extract(ready.begin()).value().second);
      for (const int next : successors[order.back()]) {
        if (--waiting[next] == 0) ready.emplace(is_late[next], next);
      }
    }
    return order;
  }

  std::vector<std::set<int>> dependences(const std::vector<Statement>& statements) const {
    struct History {
      int writer = -1;
      std::vector<int> readers;
    };
    std::map<int, History> histories;
    std::vector<std::set<int>> needs(statements.size());
    for (int i = 0; i < static_cast<int>(statements.size()); ++i) {
      for (const Access& read : statements[i].reads) {
        History& history = histories[program().buffers[read.buffer].alias_class];
        needs[i].insert(history.writer);
        history.readers.push_back(i);
      }
      if (const std::optional<Access>& write = statements[i].write) {
        History& history = histories[program().buffers[write->buffer].alias_class];
        needs[i].insert(history.writer);
        needs[i].insert(history.readers.begin(), history.readers.end());
        history = {i, {}};
      }
      needs[i].erase(-1);
      needs[i].erase(i);
    }
    return needs;
  }

  bool touches_result(const Statement& later, const Statement& earlier) const {
    const auto class_of = [&](const Access& a) { return program().buffers[a.buffer].alias_class; };
    return earlier.write && std::ranges::any_of(later.accesses(), [&](const Access& access) {
             return class_of(access) == class_of(*earlier.write);
           });
  }

  /// Makes a column reduction partial totals in a group that has its rows at hand.
  std::optional<Placement> place_beside_rows(const Statement& statement, const std::set<int>& after,
                                             bool is_overwritten) {
    std::vector<Statement> steps = split_by_lanes(scratch_, statement, target_.tree, 0);
    const std::optional<Fit> fit = best_fit(steps[0], after);
    if (!fit || fit->saved_elements == 0) return std::nullopt;
    // Few rows can be read again only if they stay in memory anyway.
    const auto makes_operand = [&](const Member& member) {
      return touches_result(statement, member.statement);
    };
    if (!is_overwritten && std::ranges::none_of(groups_[fit->group].members, makes_operand)) {
      steps = split_by_lanes(scratch_, statement, target_.tree, target_.least_accumulated_rows);
      if (steps[0].root->condition == 0) return std::nullopt;
    }
    const int first = join(steps[0], *fit, after);
    const int last = place_chain(std::span(steps).subspan(1), {first}).writes_in;
    return Placement{steps[0].root->condition == 1 ? first : last, last};
  }

  Placement place_or_split(const Statement& statement, const std::set<int>& after,
                           bool is_overwritten, bool is_broadcast) {
    const bool columns = reduces_columns(program(), statement);
    if (columns) {
      if (const auto placement = place_beside_rows(statement, after, is_overwritten))
        return *placement;
    }
    if (!has_too_few_rows(statement, columns, is_broadcast))
      return place_chain({&statement, 1}, after);
    // Columns are shared out in blocks, so a single chunk gains nothing from a kernel of its own.
    const bool spares = columns && target_.has_run_time_tiles && !is_overwritten;
    return place_chain(split_by_chunks(scratch_, statement, target_.tree, spares), after);
  }

  /// A result that `is_broadcast` back over the data is worth keeping in the kernel that uses it.
  bool has_too_few_rows(const Statement& statement, bool columns, bool is_broadcast) const {
    if (statement.reduce == nullptr ||
        proves_nonnegative(target_.short_reduction - statement.domain().back()))
      return false;
    const std::optional<int64_t> rows = element_count(statement.kept()).constant();
    // A run-time number of columns may well be a single block.
    if (!rows) return columns && !is_broadcast && statement.long_axes().size() == 1;
    const int64_t block = is_broadcast ? std::min(target_.column_block, target_.transpose_block)
                                       : target_.column_block;
    return *rows < target_.enough_iterations * (columns ? block : 1);
  }

  /// Places statements of which each needs the one before.
  Placement place_chain(std::span<const Statement> chain, std::set<int> after) {
    std::vector<int> groups;
    for (const Statement& statement : chain) {
      std::optional<Fit> fit = best_fit(statement, after);
      if (!fit) {
        const Member alone = sole_member(statement);
        fit = Fit{static_cast<int>(groups_.size()), element_count(alone.row_shape()),
                  alone.row_axes, 0};
        groups_.push_back({.why_apart = why_apart(statement, after)});
      }
      groups.push_back(join(statement, *fit, after));
      for (const int producer : after) merge_if_fits(producer, fit->group, statement);
      after = {fit->group};
    }
    return {groups.front(), groups.back()};
  }

  /// For the user: why `statement`, which needs the groups `after`, fits in none.
  std::string why_apart(const Statement& statement, const std::set<int>& after) const {
    if (statement.matmul != nullptr)
      return "a matmul always does, as its tiles share their operands";
    if (after.empty())
      return groups_.empty() ? "" : "it has neither data nor rows in common with the last ones";
    // If some other group of `after` must wait for one, that one could never have taken it.
    const auto last =
        std::ranges::find_if(after, [&](int group) { return !would_cycle(group, after); });
    if (last == after.end()) return "its inputs were made too many kernels ago";
    const std::vector<Member>& members = groups_[*last].members;
    if (is_full(members, statement))
      return "the one that makes its input is as large as one may be";
    if (members[0].statement.matmul != nullptr)
      return "a matmul's kernel takes in only what uses the product point by point";
    const auto made = std::ranges::find_if(
        members.rbegin(), members.rend(),
        [&](const Member& member) { return touches_result(statement, member.statement); });
    if ((made != members.rend() && made->statement.root->op == Op::Accumulate) ||
        (statement.reduce != nullptr && statement.reduce->order == Order::Lanes))
      return "it totals the partial results of a reduction that threads share";
    if (made == members.rend()) return "it overwrites what other rows of an earlier kernel read";
    const Node& root = *made->statement.root;
    const std::string source = root.origin ? text("the result of ", root.origin->op) : "its input";
    return text("it needs ", source, " from other rows, which other threads make");
  }

  static bool is_full(const std::vector<Member>& members, const Statement& newcomer) {
    int cost = newcomer.cost;
    for (const Member& member : members) cost += member.statement.cost;
    return members.size() >= kMostStatements || cost > kLargestGroupCost;
  }

  int join(const Statement& statement, const Fit& fit, const std::set<int>& after) {
    std::vector<Member>& members = groups_[fit.group].members;
    for (Member& member : members)
      member.row_axes = leading_row_axes(member, fit.row_count).value();
    members.push_back({statement, fit.row_axes});
    for (const int earlier : after) {
      if (earlier != fit.group) groups_[earlier].successors.insert(fit.group);
    }
    return fit.group;
  }

  /// Two groups may start apart, with nothing in common until `link` reads from both.
  void merge_if_fits(int producer, int group, const Statement& link) {
    if (producer == group || groups_[group].members.size() < 2 ||
        saved_elements(groups_[producer], link) == 0)
      return;
    const std::vector<Member>& earlier = groups_[producer].members;
    if (earlier[0].statement.matmul != nullptr) return;
    std::set<int> others = groups_[producer].successors;
    others.erase(group);
    if (std::ranges::any_of(others, [&](int other) { return would_cycle(other, {group}); })) return;

    const int trial = static_cast<int>(groups_.size());
    groups_.push_back({earlier});
    const bool fits = std::ranges::all_of(groups_[group].members, [&](const Member& member) {
      const std::optional<Fit> fit = find_fit(trial, member.statement, 1);
      if (fit) join(member.statement, *fit, {});
      return fit.has_value();
    });
    if (fits) {
      groups_[group].members = std::move(groups_[trial].members);
      groups_[group].successors.merge(others);
      groups_[group].why_apart = groups_[producer].why_apart;
      groups_[producer] = {{}, {group}, group};
    }
    groups_.pop_back();
  }

  std::optional<Fit> best_fit(const Statement& statement, const std::set<int>& after) const {
    std::set<int> candidates = after;
    const int count = static_cast<int>(groups_.size());
    for (int group = std::max(0, count - kRecentGroups); group < count; ++group)
      candidates.insert(group);
    std::optional<Fit> best;
    for (const int group : candidates) {
      if (groups_[group].merged_into >= 0) continue;
      const double saved = saved_elements(groups_[group], statement);
      if ((best && saved < best->saved_elements) || would_cycle(group, after)) continue;
      if (std::optional<Fit> fit = find_fit(group, statement, saved)) best = std::move(fit);
    }
    return best;
  }

  /// Whether one of `after` must itself wait for `group`. A long search gives up and says yes.
  bool would_cycle(int group, const std::set<int>& after) const {
    std::set<int> seen;
    std::vector<int> open = {group};
    while (!open.empty()) {
      const int current = open.back();
      open.pop_back();
      for (const int next : groups_[current].successors) {
        if (after.contains(next) || seen.size() > kLongestSearch) return true;
        if (seen.insert(next).second) open.push_back(next);
      }
    }
    return false;
  }

  /// How many elements the statement reads that the group has at hand.
  double saved_elements(const Group& group, const Statement& statement) const {
    std::set<int> at_hand;
    for (const Member& member : group.members) {
      for (const Access& read : member.statement.reads) at_hand.insert(read.buffer);
      if (member.statement.write) at_hand.insert(member.statement.write->buffer);
    }
    double saved = 0;
    for (const Access& access : statement.accesses()) {
      if (at_hand.erase(access.buffer) > 0)
        saved += nominal_count(program().buffers[access.buffer].shape);
    }
    return saved;
  }

  std::optional<Fit> find_fit(int group, const Statement& statement, double saved) const {
    const std::vector<Member>& members = groups_[group].members;
    bool rows_are_fixed = saved == 0;
    for (const Member& member : members)
      rows_are_fixed |= member.statement.root->op == Op::Accumulate;
    if (is_full(members, statement) || statement.matmul != nullptr) return std::nullopt;
    if (members[0].statement.matmul != nullptr) return find_epilogue_fit(group, statement, saved);

    for (Shape rows = finest_rows(members);; rows.pop_back()) {
      const Expr count = element_count(rows);
      const std::optional<std::vector<int>> axes =
          matching_row_axes(program(), members, statement, count);
      // An Accumulate takes its rows in a fixed order, and needs all its other dims whole.
      const bool suits = axes &&
                         (statement.root->op != Op::Accumulate || *axes == std::vector{0}) &&
                         (!statement.is_routine() ||
                          std::ranges::count(*axes, std::ssize(statement.kept()) - 1) == 0);
      if (suits && keeps_parallelism(members, {statement, *axes}, rows))
        return Fit{group, count, *axes, saved};
      if (rows.empty() || rows_are_fixed) return std::nullopt;
    }
  }

  /// A statement joins a matmul if it uses the group's results point by point.
  std::optional<Fit> find_epilogue_fit(int group, const Statement& statement, double saved) const {
    const std::vector<Member>& members = groups_[group].members;
    const bool depends = std::ranges::any_of(members, [&](const Member& member) {
      return !conflicts(program(), member.statement, statement).empty();
    });
    const bool is_pointwise = statement.reduce == nullptr && statement.root->op != Op::Accumulate &&
                              !statement.is_routine();
    if (!depends || !is_pointwise) return std::nullopt;
    const Shape rows = members[0].row_shape();
    const std::optional<std::vector<int>> axes =
        matching_row_axes(program(), members, statement, element_count(rows));
    if (!axes || axes->size() != sole_member(statement).row_axes.size() ||
        Member{statement, *axes}.row_shape() != rows)
      return std::nullopt;
    return Fit{group, element_count(rows), *axes, saved};
  }

  /// Coarser rows leave less to share among threads and more to keep in cache. That is accepted
  /// while a row stays small, or about as large as a reduction in the group makes it anyway.
  bool keeps_parallelism(const std::vector<Member>& members, const Member& newcomer,
                         const Shape& rows) const {
    std::vector<const Member*> all = {&newcomer};
    double longest_reduction = 0;
    for (const Member& member : members) all.push_back(&member);
    for (const Member* member : all) {
      const Statement& statement = member->statement;
      if (statement.reduce == nullptr && !statement.is_routine()) continue;
      longest_reduction = std::max(longest_reduction, reduced_length(statement, members));
    }
    const Expr count = element_count(rows);
    const bool few_rows = count.is_constant() && count.constant_term() < target_.enough_iterations;
    return std::ranges::all_of(all, [&](const Member* member) {
      const Statement& statement = member->statement;
      const std::vector<int> own = leading_row_axes(*member, count).value();
      const std::vector<int> most = sole_member(statement).row_axes;
      if (own.size() == most.size()) return true;
      if (few_rows && !element_count(statement.kept()).is_constant()) return false;
      // Rows that are not the leading dims are walked in strips, which only a reduction justifies.
      const bool in_order = std::equal(own.begin(), own.end(), most.begin());
      const double row = nominal_count(statement.domain()) / nominal_count(rows);
      // Partial totals take whole rows, which pays if they spare a second pass over as much data.
      const bool accumulates =
          newcomer.statement.root->op == Op::Accumulate &&
          4 * nominal_count(newcomer.statement.domain()) >= nominal_count(statement.domain());
      return (accumulates && !few_rows) ||
             row <= std::max(in_order ? kCheapRow : 64, 4 * longest_reduction);
    });
  }

  Builder& scratch_;
  const Target& target_;
  std::vector<Group> groups_;
};

void add_group(Builder& builder, const Group& group) {
  const std::string why = group.why_apart.empty()
                              ? "nothing fuses across the check, loop, print or barrier before it"
                              : group.why_apart;
  Node region{.op = Op::Group, .note = std::make_shared<const KernelNote>(KernelNote{why})};
  for (const Member& member : group.members) region.row_axes.push_back(member.row_axes);
  builder.add_region(std::move(region), [&] {
    for (const Member& member : group.members) {
      Rebuilder(builder, member.statement, Rebuilder::Broadcasts::Keep)
          .whole(IndexMap::identity(member.statement.kept()));
    }
  });
}

void add_fused(Builder& builder, const Block& body, const Target& target) {
  std::vector<Statement> pending;
  const auto flush = [&] {
    std::vector<Group> groups;
    builder.build_block([&] { groups = Grouper(builder, target).run(pending); });
    for (const Group& group : groups) add_group(builder, group);
    pending.clear();
  };
  for (const Node* node :
       builder.build_block([&] { materialize(builder, body, kBetweenKernels); })) {
    if (node->is_value()) continue;
    if (node->is_statement()) {
      pending.emplace_back(*node);
      continue;
    }
    flush();
    if (node->op == Op::Loop || node->op == Op::When) {
      builder.add_region(*node, [&] { add_fused(builder, node->body, target); });
    } else {
      add_step(builder, *node);
    }
  }
  flush();
}

}  // namespace

Program fuse(const Program& program, const Target& target) {
  Builder builder(program.empty_copy());
  add_fused(builder, program.body, target);
  return builder.finish();
}

}  // namespace tegula::passes
