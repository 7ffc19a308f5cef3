#include "passes/tile.h"

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "passes/crossings.h"
#include "passes/materialize.h"
#include "passes/rows.h"
#include "passes/workload.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// Transposed rows are staged whole, so long ones go only as many at a time as fill a cache line of
/// 16-bit elements.
constexpr int64_t kLongRow = 512;
constexpr int64_t kStagedRows = 32;

/// Who touches each buffer, by step of the program.
struct Uses {
  std::set<const Node*> readers;
  int writes = 0;
  /// In a loop, such a read gets what the last iteration wrote.
  bool is_read_before_written = false;
  /// Only memory can be read at computed indices.
  bool is_gathered = false;
};

/// The kept dims that one row holds whole.
std::vector<int> inner_axes(const Member& member) {
  std::vector<int> inner = member.statement.long_axes();
  std::erase_if(inner, [&](int dim) { return std::ranges::count(member.row_axes, dim) > 0; });
  return inner;
}

std::shared_ptr<const KernelNote> note_for(const Program& program, const Node& kernel) {
  const std::string why = kernel.note ? kernel.note->why_apart : "it is a parallel loop";
  return std::make_shared<const KernelNote>(KernelNote{why, workload_of(program, kernel)});
}

class GroupTiler {
 public:
  GroupTiler(Builder& builder, const Target& target, const Node& group, std::map<int, Uses>& uses)
      : builder_(builder),
        target_(target),
        group_(group),
        uses_(uses),
        note_(note_for(builder.program(), group)) {
    for (Statement& statement : statements_of(group.body)) {
      members_.push_back({std::move(statement), group.row_axes[members_.size()]});
    }
    rows_ = finest_rows(members_);
  }

  void run() {
    if (element_count(rows_) == 0) return;
    const auto accumulates = [](const Member& member) {
      return member.statement.root->op == Op::Accumulate;
    };
    if (std::ranges::any_of(members_, accumulates)) return tile_by_lanes();
    if (members_[0].statement.matmul != nullptr) return tile_product();
    merge_row_dims();
    if (const std::optional<std::set<size_t>> owned = scattered_dims())
      return tile_by_owners(*owned);
    tile_by_blocks(choose_blocks());
  }

 private:
  /// From a tile, which is `window` onto the rows and then the inner dims, to the kept dims.
  IndexMap tile_map(const Member& member, const IndexMap& window) const {
    const IndexMap rows = compose(window, IndexMap::reshape(rows_, member.row_shape()));
    const Shape& kept = member.statement.kept();
    IndexMap map{window.domain, std::vector<Expr>(kept.size())};
    for (size_t k = 0; k < member.row_axes.size(); ++k)
      map.index[member.row_axes[k]] = rows.index[k];
    for (const int dim : inner_axes(member)) {
      map.index[dim] = axis(static_cast<int>(map.domain.size()), kept[dim]);
      map.domain.push_back(kept[dim]);
    }
    return map;
  }

  /// Whether the member's result can be handed to later members as a value.
  bool is_forwarded(const Member& member) const {
    const Node& root = *member.statement.root;
    const Uses& uses = uses_[root.buffer];
    if (root.op != Op::Store || uses.writes != 1 || uses.is_read_before_written || uses.is_gathered)
      return false;
    const Buffer& buffer = builder_.program().buffers[root.buffer];
    return buffer.kind == Buffer::Kind::Temporary && root.map.is_identity_of(buffer.shape);
  }

  bool stays_in_group(int buffer) const {
    const auto is_writer = [&](const Member& m) {
      return m.statement.root->buffer == buffer && is_forwarded(m);
    };
    return std::ranges::any_of(members_, is_writer) && uses_[buffer].readers == std::set{&group_};
  }

  /// `values` of a member's domain, in terms of the row dims, the inner dims and the reduced dim.
  std::vector<Expr> over_rows(const Member& member, std::vector<Expr> values) const {
    IndexMap map = tile_map(member, IndexMap::identity(rows_));
    if (member.statement.reduce != nullptr) {
      map.index.push_back(
          axis(static_cast<int>(map.domain.size()), member.statement.domain().back()));
    }
    for (Expr& value : values) value = substitute_axes(value, map.index);
    return values;
  }

  std::vector<Expr> memory_offsets(const Member& member) const {
    std::vector<Expr> offsets;
    for (const Access& access : member.statement.accesses()) {
      if (!stays_in_group(access.buffer)) offsets.push_back(offset_of(builder_.program(), access));
    }
    return over_rows(member, std::move(offsets));
  }

  void merge_row_dims() {
    std::vector<Expr> values;
    for (const Member& member : members_) {
      for (const auto& list :
           {memory_offsets(member), over_rows(member, member.statement.index_values)}) {
        values.insert(values.end(), list.begin(), list.end());
      }
    }
    Shape merged;
    for (size_t dim = 0; dim < rows_.size(); ++dim) {
      if (dim == 0 || !can_merge_dims(values, rows_, dim - 1)) merged.emplace_back(1);
      merged.back() = merged.back() * rows_[dim];
    }
    rows_ = merged;
  }

  /// The row dims along which some access is contiguous although it also moves along a later dim.
  std::set<size_t> transposed_dims() const {
    std::set<size_t> dims;
    for (const Member& member : members_) {
      for (const Expr& offset : memory_offsets(member)) {
        for (size_t dim = 0; dim < rows_.size(); ++dim) {
          const auto is_later = [&](const Atom& a) {
            return a.kind == Atom::Kind::Axis && !a.is_indexed_axis() &&
                   a.id > static_cast<int>(dim);
          };
          if (slope(offset, axis(static_cast<int>(dim), rows_[dim])) == 1 &&
              contains(offset, is_later))
            dims.insert(dim);
        }
      }
    }
    return dims;
  }

  Expr results_per_row(const Member& member) const {
    return element_count(tile_map(member, {{}, std::vector<Expr>(rows_.size())}).domain);
  }

  Expr elements_per_row(const Member& member) const {
    const Statement& statement = member.statement;
    return results_per_row(member) * (statement.reduce != nullptr ? statement.domain().back() : 1);
  }

  /// The most that any member works on in one row. A run-time number counts as a whole tile.
  int64_t elements_per_row() const {
    int64_t most = 1;
    for (const Member& member : members_)
      most = std::max(most, elements_per_row(member).constant().value_or(target_.tile_elements));
    return most;
  }

  /// The same as a run-time number, if it is one and tiles may follow it. Short rows need that: one
  /// at a time, each waits for its own reductions, and rows of 64 took 2.5 times as long.
  std::optional<Expr> run_time_row() const {
    Expr most = 1;
    for (const Member& member : members_) {
      const Value reduce = member.statement.reduce;
      // A chunk is a whole tile, unless it is the only one.
      if (reduce != nullptr && reduce->order == Order::Lanes) return std::nullopt;
      most = max(most, elements_per_row(member));
    }
    if (most.is_constant() || !target_.has_run_time_tiles) return std::nullopt;
    return positive(most);
  }

  /// Whether some store runs along whole rows.
  bool stores_along_rows() const {
    return std::ranges::any_of(members_, [&](const Member& member) {
      const std::vector<int> inner = inner_axes(member);
      const std::optional<Access>& write = member.statement.write;
      return write && !inner.empty() && !stays_in_group(write->buffer) &&
             contiguous_dim(builder_.program(), *write) == inner.back();
    });
  }

  /// How many rows a tile takes along each row dim.
  Shape choose_blocks() const {
    const int64_t row_elements = elements_per_row();
    const bool stores_whole_rows = std::ranges::any_of(members_, [&](const Member& member) {
      return member.statement.reduce == nullptr && results_per_row(member) != 1;
    });
    std::vector<int64_t> blocks(rows_.size(), 1);
    int64_t budget = std::max<int64_t>(target_.tile_elements / row_elements, 1);
    const std::set<size_t> transposed = transposed_dims();
    const bool only_reduces = row_elements > 1 && !stores_whole_rows;
    for (const size_t dim : transposed) {
      blocks[dim] = only_reduces ? target_.column_block : target_.transpose_block;
      budget = std::max<int64_t>(
          budget / std::min(blocks[dim], rows_[dim].constant().value_or(blocks[dim]) + 1), 1);
    }
    for (size_t dim = rows_.size(); dim-- > 0 && budget > 1;) {
      const int64_t extent = std::max<int64_t>(rows_[dim].constant().value_or(INT64_MAX), 1);
      const int64_t before = blocks[dim];
      const int64_t room = before * budget;
      blocks[dim] = extent <= room ? extent : static_cast<int64_t>(std::bit_floor<uint64_t>(room));
      budget = std::min(budget, room / blocks[dim]);
    }

    Shape chosen(blocks.begin(), blocks.end());
    if (const std::optional<Expr> row = run_time_row(); row && transposed.empty() && !rows_.empty())
      chosen.back() = positive(min(floor_div(target_.tile_elements, *row), rows_.back()));
    if (target_.has_run_time_tiles && stores_along_rows() && row_elements >= kLongRow) {
      for (const size_t dim : transposed) chosen[dim] = positive(min(kStagedRows, rows_[dim]));
    }
    return chosen;
  }

  /// Adds a dim to `parallel`, and returns where its iteration starts.
  Expr add_grid_dim(Node& parallel, const Expr& extent, const Expr& block) {
    parallel.shape.push_back(ceil_div(extent, block));
    parallel.symbols.push_back(builder_.program().add_counter(parallel.shape.back()));
    return parallel.symbols.back() * block;
  }

  /// The same for a dim that `window` gets too; returns the position of each of its points.
  Expr add_tile_dim(Node& parallel, IndexMap& window, const Expr& extent, const Expr& block) {
    const Expr start = add_grid_dim(parallel, extent, block);
    window.domain.push_back(min(block, extent - start));
    return start + axis(static_cast<int>(window.domain.size()) - 1, window.domain.back());
  }

  void tile_by_blocks(const Shape& blocks) {
    Node parallel{.op = Op::Parallel, .note = note_};
    IndexMap window;
    for (size_t dim = 0; dim < rows_.size(); ++dim) {
      const Expr position = blocks[dim] != 1
                                ? add_tile_dim(parallel, window, rows_[dim], blocks[dim])
                                : add_grid_dim(parallel, rows_[dim], 1);
      window.index.push_back(position);
    }
    builder_.add_region(std::move(parallel), [&] { add_members(window); });
  }

  /// If the group is little more than one accumulating scatter: the row dims that its target has
  /// too. Rows that differ along one of those never meet.
  std::optional<std::set<size_t>> scattered_dims() const {
    constexpr int kLightWork = 60;
    const auto scatters = [](const Member& member) {
      return member.statement.root->op == Op::Atomic && !member.statement.root->indices().empty();
    };
    int cost = 0;
    for (const Member& member : members_) cost += member.statement.cost;
    if (!target_.has_slow_atomics || std::ranges::count_if(members_, scatters) != 1 ||
        cost > kLightWork || std::ranges::any_of(members_, [](const Member& m) {
          return m.statement.reduce != nullptr || m.statement.is_routine();
        }))
      return std::nullopt;
    const Member& member = *std::ranges::find_if(members_, scatters);
    const std::vector<Expr> place = over_rows(member, member.statement.root->map.index);
    std::set<size_t> dims;
    for (size_t dim = 0; dim < rows_.size(); ++dim) {
      if (std::ranges::count(place, axis(static_cast<int>(dim), rows_[dim])) > 0) dims.insert(dim);
    }
    return dims;
  }

  /// Only the `owned` dims are shared among iterations. The others are loops within each.
  void tile_by_owners(const std::set<size_t>& owned) {
    const Shape blocks = choose_blocks();
    Node parallel{.op = Op::Parallel, .note = note_};
    Node loops{.op = Op::Loop};
    IndexMap window;
    for (size_t dim = 0; dim < rows_.size(); ++dim) {
      Node& region = owned.contains(dim) ? parallel : loops;
      const bool is_columns = owned.contains(dim) && dim > 0 && dim + 1 == rows_.size();
      const Expr block = is_columns ? target_.column_block : blocks[dim];
      window.index.push_back(block != 1 ? add_tile_dim(region, window, rows_[dim], block)
                                        : add_grid_dim(region, rows_[dim], 1));
    }
    const std::function<void(size_t)> add_from = [&](size_t dim) {
      if (dim == loops.shape.size()) return add_members(window);
      builder_.add_region(
          {.op = Op::Loop, .shape = {loops.shape[dim]}, .symbols = {loops.symbols[dim]}},
          [&] { add_from(dim + 1); });
    };
    builder_.add_region(std::move(parallel), [&] { add_from(0); });
  }

  /// How much of a reduced dim counts in this tile, if its end is padded with the identity.
  std::optional<Expr> unpadded_length(const Member& member, const IndexMap& kept) const {
    const Statement& statement = member.statement;
    const Node& source = *statement.source;
    if (!target_.has_run_time_tiles || statement.reduce == nullptr ||
        statement.reduce->order != Order::Lanes || !source.is(Primitive::Select))
      return std::nullopt;
    const Node& mask = *source.operands[0];
    const Node& fill = *source.operands[2];
    if (mask.op != Op::Mask || mask.map.conditions.size() != 1 || fill.op != Op::Constant ||
        fill.bits != identity_of(statement.reduce->primitive, fill.dtype))
      return std::nullopt;
    std::vector<Expr> index = kept.index;
    index.push_back(axis(static_cast<int>(kept.domain.size()), statement.domain().back()));
    const Expr length = substitute_axes(mask.map.conditions[0], index) + index.back() + 1;
    if (contains(length, Atom::Kind::Axis)) return std::nullopt;
    return min(statement.domain().back(), length);
  }

  /// A tile is a block of one matrix of the result, over all of K.
  void tile_product() {
    const Statement& product = members_[0].statement;
    const Shape& domain = product.domain();
    const size_t batch_rank = domain.size() - 3;
    Shape sizes(domain.end() - 3, domain.end());
    sizes.push_back(element_count(std::span(domain).first(batch_rank)));
    const Shape blocks = target_.matmul_tile(sizes, product.matmul->operands[0]->dtype);
    Node parallel{.op = Op::Parallel, .is_uneven = true, .note = note_};
    IndexMap window;
    for (size_t dim = 0; dim < batch_rank + 2; ++dim) {
      const Expr position =
          dim < batch_rank ? add_grid_dim(parallel, domain[dim], 1)
                           : add_tile_dim(parallel, window, domain[dim], blocks[dim - batch_rank]);
      if (domain[dim] != 1) window.index.push_back(position);
    }
    builder_.add_region(std::move(parallel), [&] { add_members(window); });
  }

  /// One iteration takes the rows of one lane of one chunk, in order: one branch of the tree. Short
  /// rows go several lanes at a time, since those lie side by side.
  void tile_by_lanes() {
    const int64_t lanes = target_.tree.lanes;
    const int64_t chunk = target_.tree.chunk;
    const Expr count = element_count(rows_);
    rows_ = {count};
    // Less than a whole tile, as there are few iterations to begin with.
    const Expr row = run_time_row().value_or(elements_per_row());
    Expr fitting = 1;
    for (int64_t half = 1; half < lanes; half *= 2)
      fitting = fitting + half * at_least(target_.tile_elements / 4, 2 * half * row);
    const Expr block = positive(fitting);
    // Chunks vary fastest, so that a short last chunk is spread over all threads.
    Node parallel{.op = Op::Parallel, .note = note_};
    const Expr lane = add_grid_dim(parallel, min(count, lanes), block);
    const Expr start = add_grid_dim(parallel, count, chunk);
    const std::vector<Expr> branch = {parallel.symbols[1], lane};
    const auto rows_from = [&](const Expr& first) {
      if (block == 1) return IndexMap{{}, {first}};
      const Expr extent = min(block, count - first);
      return IndexMap{{extent}, {first + axis(0, extent)}};
    };

    const Expr first = start + lane;
    const auto clear_totals = [&] {
      for (const Member& member : members_) {
        const Node& root = *member.statement.root;
        if (root.op != Op::Accumulate) continue;
        const IndexMap place = partial_totals(member, rows_from(lane), branch);
        builder_.set_origin(root.origin);
        builder_.store(root.buffer, place, no_total(root, place.domain));
      }
    };
    const auto add_branch = [&] {
      // A lane's first row starts its total, but in the last chunk it may have none.
      const Expr lacks_rows = at_least(start + min(lane + block, count), count + 1);
      if (lacks_rows != 0)
        builder_.add_region({.op = Op::When, .condition = lacks_rows}, clear_totals);
      Node loop{.op = Op::Loop, .shape = {min(chunk / lanes, ceil_div(count - first, lanes))}};
      const Expr turn = builder_.program().add_counter(loop.shape[0]);
      loop.symbols = {turn};
      builder_.add_region(std::move(loop),
                          [&] { add_members(rows_from(first + turn * lanes), branch, turn); });
    };
    builder_.add_region(std::move(parallel), [&] { with_and_without_optional_totals(add_branch); });
  }

  Value no_total(const Node& accumulate, const Shape& shape) {
    return builder_.constant(accumulate.dtype, shape,
                             identity_of(accumulate.primitive, accumulate.dtype));
  }

  /// Adds the `turn`th of the rows that share the totals at `place`.
  void add_to_totals(const Node& accumulate, const IndexMap& place, Value rows, const Expr& turn) {
    IndexMap begun = place;
    begun.require_nonnegative(turn - 1);
    const Value totals = builder_.apply(
        Primitive::Select, {builder_.mask(begun), builder_.load(accumulate.buffer, begun),
                            no_total(accumulate, place.domain)});
    builder_.store(accumulate.buffer, place, builder_.apply(accumulate.primitive, {rows, totals}));
  }

  /// Those of a group share their condition, as they do their rows.
  void with_and_without_optional_totals(const std::function<void()>& add) {
    const auto is_optional = [](const Member& member) {
      const Node& root = *member.statement.root;
      return root.op == Op::Accumulate && root.condition != 1;
    };
    const auto found = std::ranges::find_if(members_, is_optional);
    if (found == members_.end()) return add();
    const Expr condition = found->statement.root->condition;
    builder_.add_region({.op = Op::When, .condition = condition}, add);
    std::erase_if(members_, is_optional);
    builder_.add_region({.op = Op::When, .condition = 1 - condition}, add);
  }

  /// Where the rows of `window` are totalled. `branch` is the chunk and the lane of its first.
  IndexMap partial_totals(const Member& member, const IndexMap& window,
                          std::vector<Expr> branch) const {
    IndexMap place = tile_map(member, window);
    if (!window.domain.empty()) branch[1] = branch[1] + axis(0, window.domain[0]);
    place.index.erase(place.index.begin());
    place.index.insert(place.index.begin(), branch.begin(), branch.end());
    return place;
  }

  void add_members(const IndexMap& window, const std::vector<Expr>& branch = {},
                   const Expr& turn = {}) {
    std::map<int, std::pair<const Member*, Value>> at_hand;
    const Rebuilder::Forward forward = [&](int buffer, const IndexMap& place) -> Value {
      const auto found = at_hand.find(buffer);
      if (found == at_hand.end()) return nullptr;
      // Fuse proved that the rows match, so only the place within the row is needed.
      IndexMap map{place.domain, axes_of(place.domain), place.conditions};
      map.index.resize(window.domain.size());
      for (const int dim : inner_axes(*found->second.first)) map.index.push_back(place.index[dim]);
      return builder_.reindex(found->second.second, map);
    };

    for (const Member& member : members_) {
      const Node& root = *member.statement.root;
      const IndexMap map = tile_map(member, window);
      Rebuilder rebuilder(builder_, member.statement, Rebuilder::Broadcasts::Keep, forward);
      const Value result = rebuilder.operand(map, unpadded_length(member, map));
      builder_.set_origin(root.origin);
      if (root.op == Op::Accumulate) {
        add_to_totals(root, partial_totals(member, window, branch), result, turn);
        continue;
      }
      if (is_forwarded(member)) at_hand[root.buffer] = {&member, result};
      if (!stays_in_group(root.buffer)) rebuilder.root(map, result);
    }
  }

  Builder& builder_;
  const Target& target_;
  const Node& group_;
  std::map<int, Uses>& uses_;
  std::shared_ptr<const KernelNote> note_;
  std::vector<Member> members_;
  Shape rows_;
};

void find_uses(const Block& steps, std::map<int, Uses>& uses) {
  for (const Node* step : steps) {
    if (step->op == Op::Loop || step->op == Op::When) {
      find_uses(step->body, uses);
      continue;
    }
    for_each_node({step}, [&](const Node& node) {
      if (node.op == Op::Load) {
        uses[node.buffer].readers.insert(step);
        uses[node.buffer].is_gathered |= !node.operands.empty();
        uses[node.buffer].is_read_before_written |= uses[node.buffer].writes == 0;
      }
      if (node.writes()) ++uses[node.buffer].writes;
    });
  }
}

}  // namespace

Program tile(const Program& program, const Target& target) {
  std::map<int, Uses> uses;
  find_uses(program.body, uses);
  Builder builder(program.empty_copy());
  rewrite_steps(builder, program.body, [&](const Node& original, Node node) -> Value {
    if (node.op == Op::Parallel) node.note = note_for(program, original);
    if (node.op != Op::Group) return builder.add(std::move(node));
    GroupTiler(builder, target, original, uses).run();
    return nullptr;
  });
  return builder.finish();
}

}  // namespace tegula::passes
