#include "ops/running_results.h"

#include <algorithm>
#include <set>

#include "ops/common.h"

namespace tegula {

using namespace ops;
using ir::Node;
using ir::Op;

namespace {

constexpr int kAnyLane = -1;

/// A Load or a Reindex behind an operand, with the dim of its own that runs along the cut.
struct Window {
  Value node;
  int lane;

  bool has_source_of(const Window& other) const {
    return node->buffer == other.node->buffer && node->operands == other.node->operands;
  }
  /// Where in the source the element at `position` along `dim` is.
  Shape place(int dim, const Expr& position) const {
    Shape point(node->shape.size());
    point[dim] = position;
    Shape index;
    for (const Expr& e : node->map.index)
      index.push_back(trace().resolve(ir::substitute_axes(e, point)));
    return index;
  }
};

bool is_same_line(const ir::Origin& a, const ir::Origin& b) {
  return std::tie(a.line, a.op, a.file) == std::tie(b.line, b.op, b.file);
}

/// The dim of operand k that runs along `lane` of the node, if one does.
std::optional<int> lane_in_operand(const Node& node, size_t k, int lane) {
  const int last = static_cast<int>(node.shape.size()) - 1;
  if (lane == kAnyLane) return lane;
  if (node.op == Op::Matmul && k < 2 && lane == last - static_cast<int>(k)) return std::nullopt;
  if (node.op != Op::Reindex) return lane;
  const Expr along = ir::axis(lane, node.shape[lane]);
  const auto found = std::ranges::find_if(
      node.map.index, [&](const Expr& e) { return ir::slope(e, along) == Expr(1); });
  if (found == node.map.index.end()) return std::nullopt;
  return static_cast<int>(found - node.map.index.begin());
}

/// What an operand was lately computed from.
struct History {
  std::vector<Window> windows;
  /// An earlier run of the current op's line is among it.
  bool feeds_back = false;
  /// So is a tensor such as `zeros`.
  bool starts_from_fill = false;

  History(Value value, int lane) {
    // The tile before is never far back, and a limit keeps a long loop's tracing linear.
    constexpr size_t kMostNodes = 128;
    const std::shared_ptr<const ir::Origin> current = OpScope::origin();
    std::vector<Window> queue = {{value, lane}};
    std::set<Value> seen;
    for (size_t i = 0; i < std::min(queue.size(), kMostNodes); ++i) {
      const Window at = queue[i];
      const Node& node = *at.node;
      const std::string& op = node.origin->op;
      feeds_back |=
          node.computes() && node.origin != current && is_same_line(*node.origin, *current);
      starts_from_fill |=
          op.starts_with("zeros") || op.starts_with("ones") || op.starts_with("full");
      // Padding that the user filled is data like any other.
      if (!node.map.conditions.empty()) continue;
      const bool runs_along =
          at.lane == kAnyLane || (!node.map.index.empty() && node.map.uses_axis(at.lane));
      if ((node.op == Op::Load || node.op == Op::Reindex) && runs_along) windows.push_back(at);
      for (size_t k = 0; k < node.operands.size(); ++k) {
        const std::optional<int> next = lane_in_operand(node, k, at.lane);
        if (next && seen.insert(node.operands[k]).second)
          queue.push_back({node.operands[k], *next});
      }
    }
  }
};

/// Whether `b` is `a` moved along by less than a tile, as in a stencil.
bool is_shifted(const Window& a, const Window& b, const Expr& tile) {
  if (!a.has_source_of(b)) return false;
  const Shape start = a.place(a.lane, 0);
  const Shape next = a.place(a.lane, 1);
  const Shape other = b.place(a.lane, 0);
  for (size_t dim = 0; dim < start.size(); ++dim) {
    const std::optional<int64_t> shift = (other[dim] - start[dim]).constant();
    if (next[dim] != start[dim] && shift.value_or(0) != 0 &&
        ir::at_least(std::abs(*shift), tile) != 1)
      return true;
  }
  return false;
}

/// Whether `read` starts where `write` did, as each use of an accumulator does.
bool reads_back(const Node& read, const Node& write) {
  return read.op == Op::Load && read.shape.size() == write.shape.size() &&
         write.indices().empty() && Window{&read, 0}.place(0, 0) == Window{&write, 0}.place(0, 0);
}

Expr exceeds(const Expr& a, const Expr& b) {
  return ir::at_least(trace().resolve(a) - 1, trace().resolve(b));
}

/// Whether `longer` holds a tile that reaches beyond one of the same series in `shorter`.
Expr outreaches(const History& longer, const History& shorter, const Expr& tile, bool in_place) {
  const bool repeats = longer.feeds_back || shorter.feeds_back;
  const bool is_total = longer.starts_from_fill || shorter.starts_from_fill;
  std::set<Expr, ir::ExprOrder> conditions;
  for (const Window& a : longer.windows) {
    for (const Window& b : shorter.windows) {
      if (a.node->shape.size() != b.node->shape.size() || a.node->op != b.node->op) continue;
      const bool shares_source = a.has_source_of(b);
      if (shares_source && a.place(a.lane, 0) == b.place(a.lane, 0)) continue;
      const bool is_next =
          shares_source && (in_place || a.place(a.lane, tile) == b.place(a.lane, 0));
      const bool is_in_turn =
          repeats && (shares_source || is_total) && is_same_line(*a.node->origin, *b.node->origin);
      const Expr& reach = a.node->shape[a.lane];
      const Expr& other = b.node->shape[a.lane];
      if (!(is_next || is_in_turn) || is_shifted(a, b, tile)) continue;
      // The extent of a tile that was added in place may speak of a loop that has ended.
      if (in_place && trace().resolve(reach - other) != 0) return 1;
      conditions.insert(exceeds(reach, other));
    }
  }
  Expr count;
  for (const Expr& condition : conditions) count = count + condition;
  return ir::at_least(count, 1);
}

constexpr std::string_view kMessage =
    "the operands hold successive tiles and one is ragged, so the result, which has the smaller "
    "valid box, would lose data of the other. To keep it, update in place (`acc += tile`, "
    "`acc[...] = ...`), or use tg.combine or tg.fill_pad. To drop it, cut the operand with "
    "tg.view(..., valid_shape=tile.valid_shape)";

}  // namespace

void RunningResults::note_operand(const Part& part) {
  if (op_ != OpScope::origin()) parts_.clear();
  op_ = OpScope::origin();
  // Three operands are the most of an elementwise op, and a stack's neighbours are what matter.
  if (parts_.size() > 2) parts_.erase(parts_.begin());
  for (const Part& earlier : parts_) {
    compare(earlier, part);
    compare(part, earlier);
  }
  parts_.push_back(part);
}

void RunningResults::compare(const Part& cut, const Part& other) {
  const int rank = static_cast<int>(cut.shape.size());
  for (int dim = 0; dim < rank; ++dim) {
    const size_t from_end = rank - dim;
    if (from_end > other.shape.size()) continue;
    const auto at = [&](const Shape& shape) {
      return trace().resolve(shape.rbegin()[from_end - 1]);
    };
    const Expr tile = at(cut.shape);
    const Expr extent = at(cut.whole->shape);
    if (tile != at(other.shape) || extent == at(other.whole->shape)) continue;
    const Expr is_cut = exceeds(extent, at(cut.kept->shape));
    if (is_cut == 0) continue;

    const History shorter(other.whole, kAnyLane);
    Expr is_series = outreaches(History(cut.whole, dim), shorter, tile, false);
    // So far the tiles were joined in place by this same op, and here comes the remainder.
    const Node* write = cut.last_write;
    if (is_series == 0 && write != nullptr && write->operands[0]->origin->op == op_->op &&
        reads_back(*cut.whole, *write))
      is_series = outreaches(History(write->operands[0], dim), shorter, tile, true);
    if (is_series != 0) losses_.emplace(cut.kept, Loss{is_cut * is_series, cut.whole->buffer, op_});
  }
}

void RunningResults::note_write(const Node* write, const Shape& room) {
  if (!losses_.empty()) rooms_[write] = room;
}

void RunningResults::add_checks(const ir::Block& block, Checks& checks) const {
  /// A loss, and whether what is missing has since been summed over or filled in.
  using Reached = std::set<std::pair<const Loss*, bool>>;
  std::unordered_map<Value, Reached> reached;
  std::set<const Loss*> kept_at_home;
  for (const Node* node : block) {
    add_checks(node->body, checks);
    Reached& own = reached[node];
    for (const Value operand : node->operands) {
      const bool is_start = node->op == Op::Matmul && operand == node->operands[2];
      const bool hides = (node->mixes_elements() && !is_start) || !node->map.conditions.empty();
      for (const auto& [loss, is_hidden] : reached[operand]) own.emplace(loss, is_hidden || hides);
    }
    for (auto [it, end] = losses_.equal_range(node); it != end; ++it)
      own.emplace(&it->second, false);
    for (const auto& [loss, is_hidden] : own) {
      if (node->writes() && node->buffer == loss->home && !is_hidden) kept_at_home.insert(loss);
    }
  }
  for (const Node* node : block) {
    if (node->is_value()) continue;
    Expr has_room = 1;
    if (const auto room = rooms_.find(node); room != rooms_.end()) {
      has_room = 0;
      for (size_t dim = 0; dim < node->shape.size(); ++dim)
        has_room = ir::max(has_room, exceeds(room->second[dim], node->shape[dim]));
    }
    // In order of their conditions, since addresses would make kernels differ from run to run.
    std::map<Expr, const Loss*, ir::ExprOrder> shown;
    for (const auto& [loss, is_hidden] : reached[node]) {
      if (!kept_at_home.contains(loss))
        shown.emplace(trace().resolve(loss->happens * (is_hidden ? 1 : has_room)), loss);
    }
    for (const auto& [shows, loss] : shown) {
      if (shows == 1) fail(ErrorKind::Trace, loss->origin->describe(kMessage));
      if (shows == 0) continue;
      checks.emplace(node, Node{.op = Op::Require,
                                .condition = 1 - shows,
                                .fault = {ErrorKind::Trace, std::string(kMessage)},
                                .origin = loss->origin});
    }
  }
}

RunningResults::Checks RunningResults::checks_for(const ir::Block& block) const {
  Checks checks;
  if (!losses_.empty()) add_checks(block, checks);
  return checks;
}

ir::Program RunningResults::checked(const ir::Program& program) const {
  const Checks checks = checks_for(program.body);
  if (checks.empty()) return program;
  ir::Builder builder(program.empty_copy());
  builder.never_reuse_loads();
  ir::rewrite_nested(builder, program.body, [&](const Node& original, Node node) {
    for (auto [it, end] = checks.equal_range(&original); it != end; ++it) builder.add(it->second);
    return builder.add(std::move(node));
  });
  return builder.finish();
}

}  // namespace tegula
