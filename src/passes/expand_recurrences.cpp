#include "passes/expand_recurrences.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/recurrence_nodes.h"
#include "passes/crossings.h"
#include "passes/expand_casts.h"
#include "passes/extents.h"
#include "passes/materialize.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// What the loops of one block share.
struct Context {
  Builder& builder;
  const Target& target;
  const KernelNote& note;
  /// For each buffer that materialize made, how often it is read.
  std::map<int, int> reads = {};
};

bool are_siblings(const Node& a, const Node& b) {
  return a.op == b.op && a.operands == b.operands && a.recurrence == b.recurrence;
}

/// Some steps of the loop: one, which has no dim, or a stretch of them.
struct Steps {
  Expr first;
  std::optional<Expr> count = {};

  /// From those steps of `shape`, in which they run along `dim`, to all of it.
  IndexMap within(Shape shape, int dim) const {
    if (count) shape[dim] = *count;
    if (!count) shape.erase(shape.begin() + dim);
    IndexMap map = IndexMap::identity(shape);
    if (count) map.index[dim] = map.index[dim] + first;
    if (!count) map.index.insert(map.index.begin() + dim, first);
    return map;
  }

  /// The other way, for a `place` that is among them.
  IndexMap restated(IndexMap place, int dim) const {
    if (count) place.index[dim] = place.index[dim] - first;
    if (!count) place.index.erase(place.index.begin() + dim);
    place.is_reshape = false;
    return place;
  }
};

/// By total or by operand, a Local buffer if it has one.
using Locals = std::vector<std::optional<int>>;

class RecurrenceLoop {
 public:
  RecurrenceLoop(Context& context, const Statement& first)
      : c_(context),
        builder_(context.builder),
        sizes_(context.note.sizes[0]),
        node_(*first.recurrence),
        shape_(first.domain()),
        last_(static_cast<int>(shape_.size()) - 1),
        totals_{{first, {last_}}} {}

  /// Takes what can run in the loop out of `later`. The rest must run after it.
  void take_from(std::vector<Statement>& later) {
    std::vector<Statement> left;
    for (const Statement& statement : later) {
      const auto meets = [&](const Statement& other) { return meet(other, statement); };
      if (std::ranges::any_of(left, meets) || !take(statement)) left.push_back(statement);
    }
    later = std::move(left);
  }

  void add() {
    const bool is_staged = runs_along_data();
    add_buffers(is_staged);
    builder_.set_origin(node_.origin);
    const auto add_all = [&] { is_staged ? add_stretches() : add_single_steps(); };
    // A Reduce has a first element.
    const Expr is_run = node_.op == Op::Scan ? at_least(shape_.back(), 1) : 1;
    if (is_run == 1) add_all();
    if (!is_run.is_constant()) builder_.add_region({.op = Op::When, .condition = is_run}, add_all);
    if (node_.op == Op::Scan) return;
    for (const Member& total : totals_) {
      const Statement& statement = total.statement;
      const IndexMap whole = IndexMap::identity(statement.kept());
      Rebuilder(builder_, statement, Rebuilder::Broadcasts::Keep)
          .root(whole, builder_.load(*states_[statement.recurrence->total], whole));
    }
  }

 private:
  Program& program() const { return builder_.program(); }
  Shape rows() const { return {shape_.begin(), shape_.end() - 1}; }

  bool meet(const Statement& a, const Statement& b) const {
    return !conflicts(program(), a, b).empty();
  }

  std::vector<Member> members() const {
    std::vector<Member> all = totals_;
    all.insert(all.end(), users_.begin(), users_.end());
    return all;
  }

  bool take(const Statement& statement) {
    const auto meets = [&](const Member& member) { return meet(member.statement, statement); };
    if (statement.recurrence != nullptr) {
      if (!are_siblings(*statement.recurrence, node_) || std::ranges::any_of(users_, meets))
        return false;
      totals_.push_back({statement, {last_}});
      return true;
    }
    const std::vector<Member> all = members();
    if (node_.op != Op::Scan || statement.is_routine() || statement.holds_last_dim() ||
        std::ranges::none_of(all, meets))
      return false;
    const auto axes = matching_row_axes(program(), all, statement, shape_.back());
    if (!axes || axes->size() != 1) return false;
    users_.push_back({statement, *axes});
    return true;
  }

  bool is_written(int buffer) const {
    return std::ranges::any_of(members(), [&](const Member& member) {
      return member.statement.write &&
             program().buffers[member.statement.write->buffer].alias_class ==
                 program().buffers[buffer].alias_class;
    });
  }

  /// Whether what the member stores can be handed to later ones in its place.
  bool is_forwarded(const Member& member) const {
    return c_.reads.contains(member.statement.root->buffer);
  }

  bool is_needed_whole(const Member& member) const {
    if (!is_forwarded(member)) return true;
    const int buffer = member.statement.root->buffer;
    std::ptrdiff_t inside = 0;
    for (const Member& user : users_)
      inside += std::ranges::count(user.statement.reads, buffer, &Access::buffer);
    return inside < c_.reads.at(buffer);
  }

  bool runs_along_data() const {
    return std::ranges::any_of(members(), [&](const Member& member) {
      std::vector<Access> outside = member.statement.accesses();
      std::erase_if(outside, [&](const Access& access) {
        return c_.reads.contains(access.buffer) && is_written(access.buffer);
      });
      return main_direction(program(), outside, sizes_) == member.row_axes[0];
    });
  }

  /// The dims of the rows, with the one that lies across the lanes last.
  std::vector<int> row_order() const {
    const TileDims dims(c_.note.schedule.value());
    std::vector<int> order(last_);
    std::iota(order.begin(), order.end(), 0);
    if (order.empty()) return order;
    const int first = dims.first_free < last_ ? dims.first_free : 0;
    int lanes = dims.lanes.value_or(
        main_direction(program(), totals_[0].statement.reads, sizes_).value_or(last_));
    if (lanes < first || lanes >= last_) {
      lanes = *std::ranges::max_element(order.rbegin(), order.rend() - first, {},
                                        [&](int dim) { return sizes_.extent(shape_[dim]); });
    }
    std::ranges::stable_partition(order, [&](int dim) { return dim != lanes; });
    return order;
  }

  int64_t stretch() const { return static_cast<int64_t>(c_.target.rates.short_run); }

  /// The dims of a buffer of rows and steps, in which the rows of a step lie together.
  DimOrder steps_first() const {
    DimOrder order = order_;
    order.insert(order.begin(), last_);
    return order;
  }

  /// The rows, with enough more to make whole vectors. A step could not take over the totals of
  /// the last one from a partial store until that had reached the cache.
  Shape padded_rows() const {
    Shape padded = rows();
    if (padded.empty()) return padded;
    Expr& across = padded[order_.back()];
    const int64_t lanes = c_.target.machine.lanes;
    if (across != 1) across = ceil_div(across, lanes) * lanes;
    return padded;
  }

  int add_local(DType dtype, const Shape& shape, const DimOrder& order) {
    const int buffer = program().add_buffer(Buffer::Kind::Local, dtype, capacity_of(shape));
    program().buffers[buffer].lay_out(order);
    return buffer;
  }

  void add_buffers(bool is_staged) {
    order_ = row_order();
    std::vector<bool> wanted(node_.recurrence.results.size());
    for (const Member& total : totals_) {
      wanted[total.statement.recurrence->total] = true;
      Buffer& result = program().buffers[total.statement.root->buffer];
      if (node_.op == Op::Reduce) result.lay_out(order_);
      if (node_.op == Op::Scan && !is_staged) result.lay_out(steps_first());
    }
    Shape shape = is_staged ? padded_rows() : rows();
    for (const bool is_needed : needed_totals(node_, wanted)) {
      const DType dtype = node_.operands[states_.size()]->dtype;
      states_.push_back(is_needed ? std::optional(add_local(dtype, shape, order_)) : std::nullopt);
    }
    if (!is_staged) return;
    shape.push_back(min(shape_.back(), stretch()));
    const auto varies = [](const Access& read) {
      return read.is_indexed() ||
             std::ranges::any_of(
                 read.map.index,
                 [](const Expr& index) { return contains(index, Atom::Kind::Axis); }) ||
             !read.map.conditions.empty();
    };
    for (const Value operand : node_.operands) {
      // A total's buffer takes its elements, and then their running totals.
      const size_t k = stages_.size();
      const bool is_result = node_.op == Op::Scan && k < wanted.size() && wanted[k];
      stages_.emplace_back();
      if (is_result || std::ranges::any_of(reads_behind(operand), varies))
        stages_.back() = add_local(operand->dtype, shape, steps_first());
    }
  }

  /// What every step reads, and would read across the lanes, is turned once.
  void copy_fixed_operands() {
    for (const Access& read : totals_[0].statement.reads) {
      if (order_.empty() || read.map.uses_axis(last_) || !read.map.uses_axis(order_.back()) ||
          !read.map.conditions.empty() || contiguous_dim(program(), read) == order_.back() ||
          is_written(read.buffer))
        continue;
      const IndexMap place = compose(Steps{0}.within(shape_, last_), read.map);
      const Value fixed = builder_.load(read.buffer, place);
      const int copy = add_local(fixed->dtype, rows(), order_);
      builder_.store(copy, IndexMap::identity(rows()), fixed);
      copies_.emplace_back(Access{read.buffer, place}, copy);
    }
  }

  Value operand_at(size_t k, const IndexMap& points) {
    const Rebuilder::Forward forward = [&](int buffer, const IndexMap& map) -> Value {
      const auto found =
          std::ranges::find(copies_, Access{buffer, map}, &std::pair<Access, int>::first);
      return found == copies_.end() ? nullptr
                                    : builder_.load(found->second, IndexMap::identity(rows()));
    };
    return Rebuilder(builder_, totals_[0].statement, Rebuilder::Broadcasts::Keep, forward)
        .at(node_.operands[k], points);
  }

  /// Joins the newcomers to the states, or starts those. Gives the new totals that are needed.
  std::vector<Value> add_step(const std::vector<Value>& newcomers, bool is_first) {
    const IndexMap whole = IndexMap::identity(newcomers[0]->shape);
    builder_.set_origin(node_.origin);
    std::vector<Value> values;
    for (const std::optional<int>& state : states_)
      values.push_back(state ? builder_.load(*state, whole) : nullptr);
    values.insert(values.end(), newcomers.begin(), newcomers.end());
    const auto add_node = [&](const Node& step) {
      return step.is(Primitive::Cast) ? expand_cast(builder_, step, c_.target) : builder_.add(step);
    };
    values = is_first ? newcomers : take_steps(node_.recurrence, values, add_node);
    for (size_t k = 0; k < states_.size(); ++k) {
      if (states_[k]) builder_.store(*states_[k], whole, values[k]);
    }
    return values;
  }

  /// The running totals of `steps` are in `homes`.
  void add_users(const Steps& steps, const Locals& homes) {
    if (node_.op != Op::Scan) return;
    std::map<int, std::function<Value(const IndexMap&)>> at_hand;
    const Rebuilder::Forward forward = [&](int buffer, const IndexMap& place) {
      return at_hand.contains(buffer) ? at_hand.at(buffer)(place) : nullptr;
    };
    for (const Member& member : members()) {
      const Statement& statement = member.statement;
      const int dim = member.row_axes[0];
      const IndexMap map = steps.within(statement.kept(), dim);
      Rebuilder rebuilder(builder_, statement, Rebuilder::Broadcasts::Keep, forward);
      const std::optional<int> home =
          statement.recurrence != nullptr ? homes[statement.recurrence->total] : std::nullopt;
      const Value result =
          home ? builder_.load(*home, IndexMap::identity(map.domain)) : rebuilder.operand(map);
      if (is_needed_whole(member)) rebuilder.root(map, result);
      if (!is_forwarded(member)) continue;
      at_hand[statement.root->buffer] = [=, this](const IndexMap& place) {
        const IndexMap near = steps.restated(place, dim);
        return home ? builder_.load(*home, near) : builder_.reindex(result, near);
      };
    }
  }

  void add_loop(const Expr& count, const std::function<void(const Expr& counter)>& add_body) {
    if (proves_nonnegative(-count)) return;
    const Expr counter = program().add_counter(count);
    builder_.add_region({.op = Op::Loop, .shape = {count}, .symbols = {counter}},
                        [&] { add_body(counter); });
  }

  /// Where the element lies that comes after `taken` others of `count`.
  Expr place_after(const Expr& taken, const Expr& count) const {
    return node_.recurrence.is_reversed ? count - 1 - taken : taken;
  }

  void add_single_steps() {
    copy_fixed_operands();
    const auto add_turn = [&](const Expr& taken) {
      const Steps step{place_after(taken, shape_.back())};
      std::vector<Value> newcomers;
      for (size_t k = 0; k < node_.operands.size(); ++k)
        newcomers.push_back(operand_at(k, step.within(shape_, last_)));
      add_step(newcomers, taken == 0);
      add_users(step, states_);
    };
    add_turn(0);
    add_loop(shape_.back() - 1, [&](const Expr& counter) { add_turn(counter + 1); });
  }

  /// The spare rows are never used, but they are read.
  void clear_spare_rows() {
    Shape shape = padded_rows();
    if (shape == rows()) return;
    const Expr has_spare = 1 - equals(shape[order_.back()], shape_[order_.back()]);
    shape.push_back(min(shape_.back(), stretch()));
    builder_.add_region({.op = Op::When, .condition = has_spare}, [&] {
      for (size_t k = 0; k < stages_.size(); ++k) {
        if (!stages_[k]) continue;
        builder_.store(*stages_[k], IndexMap::identity(shape),
                       builder_.constant(node_.operands[k]->dtype, shape, 0));
      }
    });
  }

  /// The element at `place` within the stretch that starts at `first`.
  void add_staged_step(const Expr& first, const Expr& place, bool is_first) {
    IndexMap slice = IndexMap::identity(padded_rows());
    slice.index.push_back(place);
    IndexMap points = slice;
    points.index.back() = first + place;
    std::vector<Value> newcomers;
    for (const std::optional<int>& stage : stages_) {
      newcomers.push_back(stage ? builder_.load(*stage, slice)
                                : operand_at(newcomers.size(), points));
    }
    const std::vector<Value> values = add_step(newcomers, is_first);
    if (node_.op != Op::Scan) return;
    for (const Member& total : totals_) {
      const int k = total.statement.recurrence->total;
      builder_.store(*stages_[k], slice, values[k]);
    }
  }

  void add_stretches() {
    clear_spare_rows();
    const Expr stretches = ceil_div(shape_.back(), stretch());
    add_loop(stretches, [&](const Expr& done) {
      const Expr first = place_after(done, stretches) * stretch();
      const Expr count = min(shape_.back() - first, stretch());
      const Steps steps{first, count};
      const IndexMap points = steps.within(shape_, last_);
      for (size_t k = 0; k < stages_.size(); ++k) {
        if (stages_[k])
          builder_.store(*stages_[k], IndexMap::identity(points.domain), operand_at(k, points));
      }
      const Expr starts = equals(done, 0);
      builder_.add_region({.op = Op::When, .condition = starts},
                          [&] { add_staged_step(first, place_after(0, count), true); });
      add_loop(count - starts, [&](const Expr& counter) {
        add_staged_step(first, place_after(counter + starts, count), false);
      });
      add_users(steps, stages_);
    });
  }

  Context& c_;
  Builder& builder_;
  const Sizes& sizes_;
  const Node& node_;
  /// Of the operands.
  Shape shape_;
  int last_;
  /// The statements that give its totals, and those that use them. Their rows are the steps.
  std::vector<Member> totals_, users_ = {};
  /// Of the rows in local buffers.
  DimOrder order_ = {};
  /// By total, where it is kept from step to step; by operand, where a stretch of it is.
  Locals states_ = {}, stages_ = {};
  /// What one step reads, and the copy of that.
  std::vector<std::pair<Access, int>> copies_ = {};
};

void add_statements(Context& c, std::vector<Statement> statements) {
  while (!statements.empty()) {
    const Statement first = statements.front();
    statements.erase(statements.begin());
    if (first.recurrence == nullptr) {
      Rebuilder(c.builder, first, Rebuilder::Broadcasts::Keep)
          .whole(IndexMap::identity(first.kept()));
      continue;
    }
    RecurrenceLoop loop(c, first);
    loop.take_from(statements);
    loop.add();
  }
}

void add_block(Builder& builder, const Block& block, const KernelNote& note, CostModel& model) {
  const auto add_region = [&](const Node& region) {
    return builder.add_region(region, [&] { add_block(builder, region.body, note, model); });
  };
  if (std::ranges::none_of(block, &Node::recurs)) {
    return rewrite_block(builder, block, [&](const Node& original, Node node) {
      return node.is_region() ? add_region(original) : builder.add(std::move(node));
    });
  }
  // Only what must be is stored. Layout weighs the rest, within each step.
  const auto first_new = static_cast<int>(builder.program().buffers.size());
  const Block steps = builder.build_block([&] {
    materialize(builder, block, {Buffer::Kind::Local, {INFINITY, INFINITY, INFINITY}}, model);
  });
  Context c{builder, model.target(), note};
  const auto count_read = [&](int buffer) {
    if (buffer >= first_new) ++c.reads[buffer];
  };
  for (const Node* step : steps) {
    if (step->is_statement()) {
      for (const Access& read : Statement(*step).reads) count_read(read.buffer);
    } else if (!step->is_value()) {
      for (const Value load : step->operands) count_read(load->buffer);
    }
  }
  std::vector<Statement> run;
  for (const Node* step : steps) {
    if (step->is_statement()) run.emplace_back(*step);
    if (step->is_statement() || step->is_value()) continue;
    add_statements(c, std::exchange(run, {}));
    if (step->is_region()) add_region(*step);
    if (!step->is_region()) add_step(builder, *step);
  }
  add_statements(c, std::move(run));
}

}  // namespace

Program expand_recurrences(const Program& program, const Target& target) {
  if (!any_node(program.body, &Node::recurs)) return program;
  Builder builder(program.empty_copy());
  CostModel model(target);
  rewrite_steps(builder, program.body, [&](const Node& original, Node node) {
    if (!any_node(original.body, &Node::recurs)) return builder.add(std::move(node));
    return builder.add_region(std::move(node),
                              [&] { add_block(builder, original.body, *original.note, model); });
  });
  return builder.finish();
}

}  // namespace tegula::passes
