#include "passes/grouper.h"

#include <algorithm>
#include <map>

#include "passes/split_reduction.h"
#include "support/text.h"

namespace tegula::passes {

using namespace ir;

namespace {

struct OpenGroup : Group {
  std::set<int> successors = {};
  /// The group that took over the members, which is then this one's only successor.
  int merged_into = -1;
  /// Its estimated time, once that has been asked for.
  std::optional<double> ns = {};
};

/// The groups that a statement went to. They differ for a reduction that was split.
struct Placement {
  int reads_in;
  int writes_in;
};

/// One way for a statement to join a group, or with group -1 to start one.
struct Fit {
  int group;
  Expr row_count;
  std::vector<int> row_axes;
  double saved_elements;
  /// The group's time with the statement, and how much of that is new.
  std::optional<double> ns = {};
  double added_ns = 0;
  /// A new order for the group's row dims, before they are coarsened.
  std::vector<int> row_order = {};
};

class Grouper {
 public:
  Grouper(Builder& scratch, CostModel& model, Surveyor& surveyor, double ratio)
      : scratch_(scratch),
        model_(model),
        surveyor_(surveyor),
        sizes_(surveyor.sizes()),
        budget_(model.target().budget),
        ratio_(ratio) {}

  std::vector<Group> run(std::span<const Statement> statements) {
    const std::vector<std::set<int>> needs = dependences(statements);
    std::vector<std::set<int>> users(statements.size());
    std::vector<bool> takes_columns;
    // Column reductions wait, so that the group whose rows they could ride on exists by then. The
    // first to ride pays for changing that group's tiles, so it is the one with most to gain.
    std::vector<double> lateness;
    for (size_t i = 0; i < statements.size(); ++i) {
      for (const int need : needs[i]) users[need].insert(static_cast<int>(i));
      takes_columns.push_back(reduces_columns(program(), statements[i], sizes_));
      lateness.push_back(takes_columns[i] ? 1 / (1 + elements_read(statements[i])) : 0);
    }
    std::vector<Placement> placed(statements.size());
    for (const int i : topological_order(users, lateness)) {
      std::set<int> after;
      for (const int need : needs[i]) {
        int group = touches_result(statements[i], statements[need]) ? placed[need].writes_in
                                                                    : placed[need].reads_in;
        while (groups_[group].merged_into >= 0) group = groups_[group].merged_into;
        after.insert(group);
      }
      source_ = i;
      placed[i] = place(statements[i], after, takes_columns[i]);
    }

    std::vector<std::set<int>> successors;
    for (const OpenGroup& group : groups_) successors.push_back(group.successors);
    std::vector<int> order = topological_order(successors, std::vector<double>(groups_.size()));
    std::erase_if(order, [&](int group) { return groups_[group].merged_into >= 0; });
    std::vector<Group> ordered;
    for (auto group = order.begin(); group != order.end(); ++group) {
      while (sink_last_member(*group, {group + 1, order.end()})) {
      }
      if (!groups_[*group].members.empty()) ordered.push_back(std::move(groups_[*group]));
    }
    return ordered;
  }

 private:
  const Program& program() const { return scratch_.program(); }

  /// Of those that are ready, the least late goes first, and then the lowest index.
  static std::vector<int> topological_order(const std::vector<std::set<int>>& successors,
                                            const std::vector<double>& lateness) {
    std::vector<int> waiting(successors.size());
    for (const std::set<int>& list : successors) {
      for (const int next : list) ++waiting[next];
    }
    std::set<std::pair<double, int>> ready;
    for (size_t i = 0; i < waiting.size(); ++i) {
      if (waiting[i] == 0) ready.emplace(lateness[i], i);
    }
    std::vector<int> order;
    while (!ready.empty()) {
      order.push_back(ready.extract(ready.begin()).value().second);
      for (const int next : successors[order.back()]) {
        if (--waiting[next] == 0) ready.emplace(lateness[next], next);
      }
    }
    return order;
  }

  double elements_read(const Statement& statement) const {
    double count = 0;
    for (const Access& read : statement.reads)
      count += sizes_.count(program().buffers[read.buffer].shape);
    return count;
  }

  std::vector<std::set<int>> dependences(std::span<const Statement> statements) const {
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

  /// Places the statement whole, or in the steps that share a reduction among more threads.
  Placement place(const Statement& statement, const std::set<int>& after, bool takes_columns) {
    std::vector<Statement> chain = {statement};
    const Fit whole = best_fit(statement, after);
    Fit fit = whole;
    double least_ns = fit.added_ns;
    const ReductionTree& tree = model_.target().tree;
    const auto is_longer = [&](int64_t length) {
      const Expr& extent = statement.domain().back();
      return model_.target().seed ? !proves_nonnegative(1 - extent) : sizes_.of(extent) > length;
    };
    const auto consider = [&](std::vector<Statement> steps) {
      Fit first = best_fit(steps[0], after);
      if (first.saved_elements > 0) groups_[first.group].sources.insert(source_);
      // The later steps share one kernel, in which the first of them does nearly all.
      double ns = first.added_ns + alone(steps[1]).added_ns;
      const bool rides = first.saved_elements > whole.saved_elements;
      ns *= rides ? 1 / budget_.apart_ratio : budget_.tie;
      // A split keeps the users of the result out of the kernel that the whole would join.
      if (whole.saved_elements > 0) ns += ns_of(whole.group) * (ratio_ - 1);
      if (ns >= least_ns) return;
      least_ns = ns;
      fit = std::move(first);
      chain = std::move(steps);
    };
    if (statement.reduce != nullptr && statement.reduce->order.is_tree()) {
      if (is_longer(tree.chunk)) consider(split_by_chunks(scratch_, statement, tree, sizes_));
      for (const int64_t width : model_.target().branch_lanes) {
        if (is_longer(width)) consider(split_by_branches(scratch_, statement, tree, width, sizes_));
      }
      const auto lanes_for = model_.target().accumulated_lanes;
      const int64_t width =
          lanes_for == nullptr
              ? 1
              : lanes_for(sizes_.extent(statement.domain().back()), sizes_.count(statement.kept()));
      if (takes_columns && is_longer(tree.lanes / width))
        consider(split_by_lanes(scratch_, statement, tree, width, sizes_));
    }

    const int first = commit(chain[0], fit, after);
    int last = first;
    for (const Statement& step : std::span(chain).subspan(1))
      last = commit(step, best_fit(step, {last}), {last});
    return {first, last};
  }

  int commit(const Statement& statement, Fit fit, const std::set<int>& after) {
    if (fit.group < 0) {
      const std::string why = why_apart(statement, after);
      fit.group = static_cast<int>(groups_.size());
      groups_.emplace_back().why_apart = why;
    }
    join(statement, fit);
    groups_[fit.group].sources.insert(source_);
    for (const int earlier : after) {
      if (earlier != fit.group) groups_[earlier].successors.insert(fit.group);
    }
    for (const int producer : after) merge_if_better(producer, fit.group, statement);
    return fit.group;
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
    if (made == members.rend()) return "it overwrites what other rows of an earlier kernel read";
    const auto is_split = [](const Statement& each) {
      return each.reduce != nullptr && !each.reduce->order.is_tree();
    };
    if (made->statement.root->op == Op::Accumulate ||
        (is_split(statement) && is_split(made->statement)))
      return "it totals the partial results of a reduction that threads share";
    const auto has_rows = [](const Fit& fit) { return !fit.row_axes.empty(); };
    if (first_fit(*last, statement, 1, has_rows))
      return "as one kernel, the two are estimated to be slower";
    const Node& root = *made->statement.root;
    const std::string source = root.origin ? text("the result of ", root.origin->op) : "its input";
    return text("it needs ", source, " from other rows, which other threads make");
  }

  bool is_full(const std::vector<Member>& members, const Statement& newcomer) const {
    int cost = newcomer.cost;
    for (const Member& member : members) cost += member.statement.cost;
    return members.size() >= budget_.most_statements || cost > budget_.largest_kernel;
  }

  static void add_member(std::vector<Member>& members, const Statement& statement, const Fit& fit) {
    reorder_rows(members, fit.row_order);
    for (Member& member : members)
      member.row_axes = leading_row_axes(member, fit.row_count).value();
    members.push_back({statement, fit.row_axes});
  }

  void join(const Statement& statement, const Fit& fit) {
    add_member(groups_[fit.group].members, statement, fit);
    groups_[fit.group].ns = fit.ns;
  }

  double ns_of(int group) {
    std::optional<double>& ns = groups_[group].ns;
    if (!ns) ns = model_.best_ns(surveyor_, groups_[group].members);
    return *ns;
  }

  /// Two groups may start apart, with nothing in common until `link` reads from both.
  void merge_if_better(int producer, int group, const Statement& link) {
    if (producer == group || groups_[group].members.size() < 2 ||
        saved_elements(groups_[producer], link) == 0)
      return;
    if (groups_[producer].members[0].statement.matmul != nullptr) return;
    std::set<int> others = groups_[producer].successors;
    others.erase(group);
    if (std::ranges::any_of(others, [&](int other) { return would_cycle(other, {group}); })) return;

    const int trial = static_cast<int>(groups_.size());
    groups_.push_back({{groups_[producer].members}});
    const bool fits = std::ranges::all_of(groups_[group].members, [&](const Member& member) {
      const std::optional<Fit> fit =
          first_fit(trial, member.statement, 1, [](const Fit& /*fit*/) { return true; });
      if (fit) join(member.statement, *fit);
      return fit.has_value();
    });
    if (fits && ns_of(trial) <= (ns_of(producer) + ns_of(group)) * ratio_) {
      OpenGroup& merged = groups_[group];
      merged.members = std::move(groups_[trial].members);
      merged.ns = groups_[trial].ns;
      merged.sources.merge(groups_[producer].sources);
      merged.successors.merge(others);
      merged.why_apart = groups_[producer].why_apart;
      groups_[producer] = {{}, {group}, group};
    }
    groups_.pop_back();
  }

  /// A value is at first made beside its operands. If its users' rows cut across theirs, making it
  /// beside the users instead may keep it out of memory. True if the last of `group` has so moved.
  bool sink_last_member(int group, std::span<const int> later) {
    OpenGroup& from = groups_[group];
    if (from.members.empty() || from.members[0].statement.matmul != nullptr) return false;
    const Statement statement = from.members.back().statement;
    if (statement.root->op != Op::Store || statement.reduce != nullptr ||
        statement.holds_last_dim() || statement.write->is_indexed() ||
        program().buffers[statement.root->buffer].kind != Buffer::Kind::Temporary)
      return false;
    later = later.first(std::min<size_t>(later.size(), budget_.recent_groups));
    const auto user = std::ranges::find_if(later, [&](int other) {
      return std::ranges::any_of(groups_[other].members, [&](const Member& member) {
        return !conflicts(program(), statement, member.statement).empty();
      });
    });
    if (user == later.end() || groups_[*user].members[0].statement.matmul != nullptr) return false;
    const std::optional<Fit> fit =
        first_fit(*user, statement, 1, [](const Fit& /*fit*/) { return true; });
    if (!fit) return false;

    std::vector<Member> longer = groups_[*user].members;
    add_member(longer, statement, *fit);
    std::ranges::rotate(longer, longer.end() - 1);
    const std::span<const Member> shorter(from.members.begin(), from.members.end() - 1);
    const double longer_ns = model_.best_ns(surveyor_, longer);
    const double shorter_ns = shorter.empty() ? 0 : model_.best_ns(surveyor_, shorter);
    if ((longer_ns + shorter_ns) * budget_.tie >= ns_of(group) + ns_of(*user)) return false;

    OpenGroup& to = groups_[*user];
    to.members = std::move(longer);
    to.ns = longer_ns;
    to.sources.insert(from.sources.begin(), from.sources.end());
    to.why_apart = shorter.empty() ? from.why_apart
                                   : "its rows cut across those of the one that makes its input";
    from.members.pop_back();
    from.ns = shorter_ns;
    return true;
  }

  Fit alone(const Statement& statement) {
    const Member member = sole_member(statement);
    Fit fit{-1, element_count(member.row_shape()), member.row_axes, 0};
    if (statement.matmul == nullptr)
      fit.ns = fit.added_ns = model_.best_ns(surveyor_, {&member, 1});
    return fit;
  }

  /// In the group that has most of the statement's data at hand, of those that it does not slow.
  Fit best_fit(const Statement& statement, const std::set<int>& after) {
    std::set<int> nearby = after;
    const int count = static_cast<int>(groups_.size());
    for (int group = std::max(0, count - budget_.recent_groups); group < count; ++group)
      nearby.insert(group);
    std::set<std::pair<double, int>, std::greater<>> by_saving;
    for (const int group : nearby) {
      if (groups_[group].merged_into < 0)
        by_saving.emplace(saved_elements(groups_[group], statement), group);
    }
    Fit apart = alone(statement);
    const auto pays = [&](Fit& fit) {
      std::vector<Member> members = groups_[fit.group].members;
      add_member(members, statement, fit);
      const double joined_ns = model_.best_ns(surveyor_, members);
      fit.ns = joined_ns;
      fit.added_ns = joined_ns - ns_of(fit.group);
      // Other rows may keep later statements out, so they must pay at once.
      const double ratio = fit.row_order.empty() ? ratio_ : budget_.tie;
      // Sharing no data, a statement has only its launch to gain.
      return fit.saved_elements > 0 ? joined_ns <= (ns_of(fit.group) + apart.added_ns) * ratio
                                    : fit.added_ns <= apart.added_ns * budget_.tie;
    };
    for (const auto& [saved, group] : by_saving) {
      if ((saved == 0 && !gains_by_launch(statement, apart, group)) || would_cycle(group, after))
        continue;
      if (std::optional<Fit> fit = first_fit(group, statement, saved, pays)) return std::move(*fit);
    }
    return apart;
  }

  /// Whether a statement that shares no data with the group should try it. Updates of arguments
  /// come in runs over the same data, which a full group would part, so only brief ones are worth
  /// it.
  bool gains_by_launch(const Statement& statement, const Fit& apart, int group) {
    const Target& target = model_.target();
    if (target.shares_launches) return false;
    if (!statement.write ||
        program().buffers[statement.write->buffer].kind != Buffer::Kind::Argument)
      return true;
    const double launch_share = budget_.tie - 1;
    return std::max(apart.added_ns, ns_of(group)) * launch_share <= target.rates.launch_ns;
  }

  /// Whether one of `after` must itself wait for `group`. A long search gives up and says yes.
  bool would_cycle(int group, const std::set<int>& after) const {
    std::set<int> seen;
    std::vector<int> open = {group};
    while (!open.empty()) {
      const int current = open.back();
      open.pop_back();
      for (const int next : groups_[current].successors) {
        if (after.contains(next) || seen.size() > budget_.longest_search) return true;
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
        saved += sizes_.count(program().buffers[access.buffer].shape);
    }
    return saved;
  }

  /// The legal fit with the most rows, if it `pays`.
  std::optional<Fit> first_fit(int group, const Statement& statement, double saved,
                               const std::function<bool(Fit&)>& pays) const {
    const std::vector<Member>& members = groups_[group].members;
    if (is_full(members, statement) || statement.matmul != nullptr) return std::nullopt;
    if (members[0].statement.matmul != nullptr) return find_epilogue_fit(group, statement, saved);
    const auto has_other_branches = [&](const Member& member) {
      const Node &own = *statement.root, &other = *member.statement.root;
      return own.op == Op::Accumulate && other.op == own.op && other.order != own.order;
    };
    if (std::ranges::any_of(members, has_other_branches)) return std::nullopt;

    std::optional<Fit> fit = leading_fit(members, group, statement, saved);
    const bool is_coarser = fit && fit->row_count != element_count(finest_rows(members));
    if (const auto order =
            is_coarser ? shared_rows_first(program(), members, statement) : std::nullopt) {
      std::vector<Member> reordered = members;
      reorder_rows(reordered, *order);
      if (std::optional<Fit> finer = leading_fit(reordered, group, statement, saved)) {
        finer->row_order = *order;
        if (pays(*finer)) return finer;
      }
    }
    return fit && pays(*fit) ? fit : std::nullopt;
  }

  /// The legal fit that keeps the most of the leading row dims of `members`.
  std::optional<Fit> leading_fit(std::span<const Member> members, int group,
                                 const Statement& statement, double saved) const {
    const bool rows_are_fixed = saved == 0 || accumulates(members);
    for (Shape rows = finest_rows(members);; rows.pop_back()) {
      const Expr count = element_count(rows);
      const std::optional<std::vector<int>> axes =
          matching_row_axes(program(), members, statement, count);
      // An Accumulate takes its rows in a fixed order, and needs all its other dims whole.
      if (axes && (statement.root->op != Op::Accumulate || *axes == std::vector{0}) &&
          (!statement.holds_last_dim() ||
           std::ranges::count(*axes, std::ssize(statement.kept()) - 1) == 0))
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
                              !statement.holds_last_dim();
    if (!depends || !is_pointwise) return std::nullopt;
    const Shape rows = members[0].row_shape();
    const std::optional<std::vector<int>> axes =
        matching_row_axes(program(), members, statement, element_count(rows));
    if (!axes || axes->size() != sole_member(statement).row_axes.size() ||
        Member{statement, *axes}.row_shape() != rows)
      return std::nullopt;
    return Fit{group, element_count(rows), *axes, saved};
  }

  Builder& scratch_;
  CostModel& model_;
  Surveyor& surveyor_;
  const Sizes& sizes_;
  const Budget& budget_;
  double ratio_;
  std::vector<OpenGroup> groups_;
  /// The position of the statement that is being placed.
  int source_ = 0;
};

}  // namespace

std::vector<Group> group_statements(Builder& scratch, CostModel& model, Surveyor& surveyor,
                                    std::span<const Statement> statements, double ratio) {
  return Grouper(scratch, model, surveyor, ratio).run(statements);
}

bool reduces_columns(const Program& program, const Statement& statement, const Sizes& sizes) {
  const int reduced = static_cast<int>(statement.kept().size());
  return statement.reduce != nullptr &&
         main_direction(program, statement.reads, sizes).value_or(reduced) != reduced;
}

}  // namespace tegula::passes
