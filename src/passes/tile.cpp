#include "passes/tile.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/schedule.h"
#include "passes/grid.h"
#include "passes/workload.h"
#include "support/fail.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// A load or a write, and the step of the program that has it.
struct Use {
  const Node* step;
  const Node* access;
};
/// By buffer, in the order of the program.
using Uses = std::map<int, std::vector<Use>>;

std::shared_ptr<const KernelNote> with_workload(const Program& program, const Node& kernel) {
  const auto note = std::make_shared<KernelNote>(*kernel.note);
  note->workload = workload_of(program, kernel);
  return note;
}

class GroupTiler {
 public:
  GroupTiler(Builder& builder, const ReductionTree& tree, const Node& group, Uses& uses)
      : builder_(builder),
        tree_(tree),
        group_(group),
        uses_(uses),
        note_(with_workload(builder.program(), group)),
        schedule_(note_->schedule.value()),
        members_(members_of(group)),
        grid_(rows_of(members_), schedule_.dims) {}

  void run() {
    const bool multiplies = members_[0].statement.matmul != nullptr;
    ensure((schedule_.tiling == Schedule::Tiling::Product) == multiplies &&
               (schedule_.tiling == Schedule::Tiling::Lanes) == accumulates(members_),
           "a schedule is for another kind of group");
    if (element_count(grid_.shape()) == 0) return;
    if (multiplies) return tile_product();
    const auto total = std::ranges::find(
        members_, Op::Accumulate, [](const Member& each) { return each.statement.root->op; });
    if (total == members_.end()) return tile_by_blocks();
    const int64_t width = total->statement.root->order.lanes;
    width == 1 ? tile_by_lanes() : tile_by_branches(width);
  }

 private:
  /// Those that can happen in a call that runs this group.
  std::vector<Use> uses_of(int buffer) const {
    std::vector<Use> uses = uses_[buffer];
    std::erase_if(uses, [&](const Use& use) {
      return use.step->note && use.step->note->size_class.excludes(note_->size_class);
    });
    return uses;
  }

  /// Whether the member's result can be handed to later members as a value. Not if it is read
  /// before it is written, which in a loop gets the last iteration's, nor at computed indices.
  bool is_forwarded(const Member& member) const {
    const Node& root = *member.statement.root;
    if (root.op != Op::Store) return false;
    const Buffer& buffer = builder_.program().buffers[root.buffer];
    if (buffer.kind != Buffer::Kind::Temporary || !root.map.is_identity_of(buffer.shape))
      return false;
    const std::vector<Use> uses = uses_of(root.buffer);
    return uses[0].access == &root && std::all_of(uses.begin() + 1, uses.end(), [](const Use& use) {
             return use.access->op == Op::Load && use.access->indices().empty();
           });
  }

  bool is_read_only_here(int buffer) const {
    const std::vector<Use> uses = uses_of(buffer);
    return uses.size() > 1 && std::ranges::count(uses, &group_, &Use::step) == std::ssize(uses);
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

  void tile_by_blocks() {
    const Shape& blocks = schedule_.blocks;
    const Shape& rows = grid_.shape();
    ensure(blocks.size() == rows.size(), "a schedule needs a block for each dim");
    Node parallel{.op = Op::Parallel, .note = note_};
    IndexMap window;
    for (size_t dim = 0; dim < rows.size(); ++dim) {
      const Expr position = blocks[dim] != 1
                                ? add_tile_dim(parallel, window, rows[dim], blocks[dim])
                                : add_grid_dim(parallel, rows[dim], 1);
      window.index.push_back(position);
    }
    builder_.add_region(std::move(parallel), [&] { add_members(window); });
  }

  /// How much of a reduced dim counts in this tile, if its end is padded with the identity.
  std::optional<Expr> unpadded_length(const Member& member, const IndexMap& kept) const {
    const Statement& statement = member.statement;
    const Node& source = *statement.source;
    if (!schedule_.trims_chunks || statement.reduce == nullptr || statement.recurrence != nullptr ||
        statement.reduce->order.is_tree() || !source.is(Primitive::Select))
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
    const Shape& blocks = schedule_.blocks;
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
    const int64_t lanes = tree_.lanes;
    const int64_t chunk = tree_.chunk;
    const Expr& count = grid_.shape()[0];
    const Expr& block = schedule_.blocks.at(0);
    ensure(lanes % block.constant().value_or(1) == 0, "a block of lanes must divide them");
    // Chunks vary fastest, so that a short last chunk is spread over all threads.
    Node parallel{.op = Op::Parallel, .note = note_};
    const Expr lane = add_grid_dim(parallel, min(count, lanes), block);
    const Expr start = add_grid_dim(parallel, count, chunk);
    const std::vector<Expr> branch = {parallel.symbols[1], lane};
    const Expr first = start + lane;
    const auto clear_totals = [&] {
      for (const Member& member : members_) {
        const Node& root = *member.statement.root;
        if (root.op != Op::Accumulate) continue;
        const IndexMap place = partial_totals(member, rows_from(lane, block), branch);
        builder_.set_origin(root.origin);
        builder_.store(root.buffer, place, no_total(root, place.domain));
      }
    };
    const auto add_branch = [&] {
      // A lane's first row starts its total, but in the last chunk it may have none.
      const Expr lacks_rows = at_least(start + min(lane + block, count), count + 1);
      if (lacks_rows != 0)
        builder_.add_region({.op = Op::When, .condition = lacks_rows}, clear_totals);
      add_turns(first, block,
                [&](const Member& member, const IndexMap& window, Value rows, const Expr& turn) {
                  add_to_totals(*member.statement.root, partial_totals(member, window, branch),
                                rows, turn);
                });
    };
    builder_.add_region(std::move(parallel), add_branch);
  }

  /// One iteration takes a branch of `width` lanes, a block of them at a time, with their totals in
  /// local memory. Only the branch's own total is stored.
  void tile_by_branches(int64_t width) {
    const Expr& count = grid_.shape()[0];
    const int64_t block = std::min(schedule_.blocks.at(0).constant().value_or(1), width);
    ensure(width % block == 0, "a block of lanes must divide them");
    Node parallel{.op = Op::Parallel, .note = note_};
    const Expr lane = add_grid_dim(parallel, min(count, tree_.lanes), width);
    const Expr start = add_grid_dim(parallel, count, tree_.chunk);
    const std::vector<Expr> branch = {parallel.symbols[1], parallel.symbols[0]};

    const auto add_block = [&](const Expr& number) {
      std::map<const Member*, int> totals;
      for (const Member& member : members_) {
        const Node& root = *member.statement.root;
        if (root.op != Op::Accumulate) continue;
        const Shape shape = grid_.tile_map(member, window_of(block, block, 0)).domain;
        totals[&member] = builder_.program().add_buffer(Buffer::Kind::Local, root.dtype, shape);
        builder_.set_origin(root.origin);
        builder_.store(totals[&member], IndexMap::identity(shape), no_total(root, shape));
      }
      add_turns(
          start + lane + number * block, block,
          [&](const Member& member, const IndexMap& /*window*/, Value rows, const Expr& /*turn*/) {
            const IndexMap place = IndexMap::identity(rows->shape);
            const Value before = builder_.load(totals[&member], place);
            builder_.store(totals[&member], place,
                           builder_.apply(member.statement.root->primitive, {rows, before}));
          });
      for (const auto& [member, buffer] : totals) {
        fold_into_branch(*member->statement.root, block == 1 ? buffer : folded(*member, buffer),
                         number, width / block, partial_totals(*member, {{}, {0}}, branch));
      }
    };
    builder_.add_region(std::move(parallel), [&] { add_loop(width / block, add_block); });
  }

  /// A new Local buffer with the totals over dim 0 of `lanes`.
  int folded(const Member& member, int lanes) {
    const Shape shape = builder_.program().buffers[lanes].shape;
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 1);
    order.back() = 0;
    const Node& root = *member.statement.root;
    builder_.set_origin(root.origin);
    const Value totals =
        builder_.reduce(root.primitive, builder_.load(lanes, IndexMap::permutation(shape, order)),
                        {shape[0].constant_term()});
    const int buffer =
        builder_.program().add_buffer(Buffer::Kind::Local, root.dtype, totals->shape);
    builder_.store(buffer, IndexMap::identity(totals->shape), totals);
    return buffer;
  }

  /// `part` holds the `number`th of `count` neighbouring branches, whose total goes to `place`. As
  /// in counting in binary, level k keeps the total of 2^k of them until its neighbour is done.
  void fold_into_branch(const Node& accumulate, int part, const Expr& number, int64_t count,
                        const IndexMap& place) {
    const IndexMap whole = IndexMap::identity(place.domain);
    std::vector<int> levels;
    builder_.set_origin(accumulate.origin);
    for (int64_t size = 1; size <= count; size *= 2) {
      const int level = size == count ? accumulate.buffer
                                      : builder_.program().add_buffer(
                                            Buffer::Kind::Local, accumulate.dtype, place.domain);
      const auto add_total = [&] {
        Value total = builder_.load(part, whole);
        for (const int lower : levels)
          total = builder_.apply(accumulate.primitive, {total, builder_.load(lower, whole)});
        builder_.store(level, size == count ? place : whole, total);
      };
      builder_.add_region({.op = Op::When, .condition = equals(mod(number, 2 * size), size - 1)},
                          add_total);
      levels.push_back(level);
    }
  }

  void add_loop(const Expr& count, const std::function<void(const Expr& counter)>& add_body) {
    const Expr counter = builder_.program().add_counter(count);
    builder_.add_region({.op = Op::Loop, .shape = {count}, .symbols = {counter}},
                        [&] { add_body(counter); });
  }

  /// A tile has no dim for a block of 1.
  static IndexMap window_of(const Expr& block, const Expr& extent, const Expr& first) {
    return block == 1 ? IndexMap{{}, {first}} : IndexMap{{extent}, {first + axis(0, extent)}};
  }

  IndexMap rows_from(const Expr& first, const Expr& block) const {
    return window_of(block, min(block, grid_.shape()[0] - first), first);
  }

  /// Works through the rows of a block of lanes, from `first` to the end of its chunk. `add` gets
  /// those of each Accumulate.
  void add_turns(const Expr& first, const Expr& block,
                 const std::function<void(const Member&, const IndexMap& window, Value rows,
                                          const Expr& turn)>& add) {
    const Expr turns =
        min(tree_.chunk / tree_.lanes, ceil_div(grid_.shape()[0] - first, tree_.lanes));
    add_loop(turns, [&](const Expr& turn) {
      const IndexMap window = rows_from(first + turn * tree_.lanes, block);
      add_members(window,
                  [&](const Member& member, Value rows) { add(member, window, rows, turn); });
    });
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

  /// Where the rows of `window` are totalled. `branch` is the chunk and the lane of its first.
  IndexMap partial_totals(const Member& member, const IndexMap& window,
                          std::vector<Expr> branch) const {
    IndexMap place = grid_.tile_map(member, window);
    if (!window.domain.empty()) branch[1] = branch[1] + axis(0, window.domain[0]);
    place.index.erase(place.index.begin());
    place.index.insert(place.index.begin(), branch.begin(), branch.end());
    return place;
  }

  void add_members(const IndexMap& window,
                   const std::function<void(const Member&, Value rows)>& accumulate = {}) {
    std::map<int, std::pair<const Member*, Value>> at_hand;
    const Rebuilder::Forward forward = [&](int buffer, const IndexMap& place) -> Value {
      const auto found = at_hand.find(buffer);
      if (found == at_hand.end()) return nullptr;
      // Fuse proved that the rows match, so only the place within the row is needed.
      IndexMap map{place.domain, axes_of(place.domain), place.conditions};
      map.index.resize(window.domain.size());
      for (const int dim : found->second.first->inner_axes()) map.index.push_back(place.index[dim]);
      return builder_.reindex(found->second.second, map);
    };

    for (const Member& member : members_) {
      const Node& root = *member.statement.root;
      const IndexMap map = grid_.tile_map(member, window);
      Rebuilder rebuilder(builder_, member.statement, Rebuilder::Broadcasts::Keep, forward);
      const Value result = rebuilder.operand(map, unpadded_length(member, map));
      builder_.set_origin(root.origin);
      if (root.op == Op::Accumulate) {
        accumulate(member, result);
        continue;
      }
      const bool forwards = is_forwarded(member);
      if (forwards) at_hand[root.buffer] = {&member, result};
      if (!forwards || !is_read_only_here(root.buffer)) rebuilder.root(map, result);
    }
  }

  Builder& builder_;
  const ReductionTree& tree_;
  const Node& group_;
  Uses& uses_;
  std::shared_ptr<const KernelNote> note_;
  const Schedule& schedule_;
  std::vector<Member> members_;
  Grid grid_;
};

void find_uses(const Block& steps, Uses& uses) {
  for (const Node* step : steps) {
    if (step->op == Op::Loop || step->op == Op::When) {
      find_uses(step->body, uses);
      continue;
    }
    for_each_node({step}, [&](const Node& node) {
      if (node.op == Op::Load || node.writes()) uses[node.buffer].push_back({step, &node});
    });
  }
}

}  // namespace

Program tile(const Program& program, const ReductionTree& tree) {
  Uses uses;
  find_uses(program.body, uses);
  Builder builder(program.empty_copy());
  rewrite_steps(builder, program.body, [&](const Node& original, Node node) -> Value {
    if (node.op == Op::Parallel) node.note = with_workload(program, original);
    if (node.op != Op::Group) return builder.add(std::move(node));
    GroupTiler(builder, tree, original, uses).run();
    return nullptr;
  });
  return builder.finish();
}

}  // namespace tegula::passes
