#include "passes/sweeps.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "passes/crossings.h"
#include "passes/stage_rows.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// Whether some dim of one buffer keeps the two apart, as it does the halves of a row.
bool are_apart(const Access& a, const Access& b) {
  if (a.buffer != b.buffer || a.is_indexed() || b.is_indexed()) return false;
  // The points of the two vary independently.
  std::vector<Expr> other_point;
  for (const Expr& extent : b.map.domain)
    other_point.push_back(axis(static_cast<int>(a.map.domain.size() + other_point.size()), extent));
  for (size_t dim = 0; dim < a.map.index.size(); ++dim) {
    const Expr gap = substitute_axes(b.map.index[dim], other_point) - a.map.index[dim];
    if (proves_nonnegative(gap - 1) || proves_nonnegative(-gap - 1)) return true;
  }
  return false;
}

/// Whether the two write different elements of a buffer, and have nothing else to do with each
/// other.
bool only_share_a_buffer(const Program& program, const Statement& a, const Statement& b) {
  return a.write && b.write && are_apart(*a.write, *b.write) &&
         conflicts(program, a, b).size() == 1;
}

bool is_among(const Access& access, const std::set<const Node*>& nodes) {
  return std::ranges::any_of(
      nodes, [&](const Node* node) { return access == Access{node->buffer, node->map}; });
}

class BlockLayout {
 public:
  BlockLayout(Builder& builder, const KernelNote& note, const Storage& storage,
              const SweepRules& rules, CostModel& model)
      : builder_(builder),
        note_(note),
        sizes_(note.sizes.back()),
        dims_(note.schedule.value()),
        storage_(storage),
        rules_(rules),
        model_(model) {}

  void run(Block block, bool may_cut) {
    if (const int64_t side = model_.target().rates.shortest_side;
        note_.schedule.value().transposes) {
      if (rules_.copies_transpose && !dims_.lanes &&
          std::ranges::count(block, Op::Reduce, &Node::op) > 0) {
        block = builder_.build_block(
            [&] { dims_.unflattened = unflatten_loads(builder_, block, sizes_, side); });
        if (dims_.unflattened.empty()) {
          block = builder_.build_block(
              [&] { pieces_ = unflatten_pieces(builder_, block, sizes_, model_.target()); });
        }
      }
      crossings_ =
          rules_.copies_transpose
              ? crossing_accesses(program(), block, dims_, note_.sizes, model_.target().rates)
              : crossing_loads(program(), block, side, rules_.largest_staged);
    }
    const int first_new = static_cast<int>(program().buffers.size());
    std::set<Value> staged = crossings_.staged_values();
    staged.insert(pieces_.begin(), pieces_.end());
    for (const Node* node : block) {
      if (is_narrow(node) && !is_in_local_memory(node->operands[0]))
        staged.insert(node->operands[0]);
    }
    Block steps =
        builder_.build_block([&] { materialize(builder_, block, storage_, model_, staged); });
    for (int id = first_new; id < static_cast<int>(program().buffers.size()); ++id) own_.insert(id);

    if (std::ranges::any_of(steps, &Node::takes_whole_rows))
      steps = builder_.build_block(
          [&] { stage_rows(builder_, steps, own_, crossings_, rules_.takes_any_matrix); });
    std::set<const Node*> cut_loops;
    if (std::ranges::count(steps, Op::Matmul, &Node::op) > 0) {
      // A product's matrices stay as they are laid out now.
      for (const Statement& statement : statements_of(steps)) {
        for (const Access& access : statement.accesses()) {
          if (statement.matmul != nullptr) own_.erase(access.buffer);
        }
      }
      steps = builder_.build_block(
          [&] { cut_loops = stage_matmuls(builder_, steps, rules_.matmul, may_cut); });
    }

    for (const Node* node : steps) {
      if (node->is_statement()) place(Statement(*node));
      if (node->is_statement() || node->is_value()) continue;
      stretches_.back().end = node;
      stretches_.emplace_back();
    }
    find_reads_across_sweeps();
    for (const Stretch& stretch : stretches_) {
      for (const Sweep& sweep : stretch.sweeps) add_sweep(sweep);
      const Node* end = stretch.end;
      if (end == nullptr) continue;
      if (!end->is_region()) {
        add_step(builder_, *end);
        continue;
      }
      builder_.add_region(*end, [&] {
        BlockLayout(builder_, note_, storage_, rules_, model_)
            .run(end->body, may_cut && !cut_loops.contains(end));
      });
    }
  }

 private:
  /// The sweeps before a node that no statement may cross.
  struct Stretch {
    std::vector<Sweep> sweeps;
    const Node* end = nullptr;
  };

  Program& program() { return builder_.program(); }

  bool is_narrow(const Node* node) const {
    return node != nullptr && node->op == Op::Reduce && rules_.is_narrow != nullptr &&
           rules_.is_narrow(*node);
  }

  bool is_in_local_memory(Value value) {
    return value->op == Op::Load && program().buffers[value->buffer].kind == Buffer::Kind::Local;
  }

  void find_reads_across_sweeps() {
    for (const Stretch& stretch : stretches_) {
      for (const Sweep& sweep : stretch.sweeps) {
        for (const Statement& statement : sweep) {
          for (const Access& read : statement.reads) {
            if (!is_written_in(sweep, read.buffer)) read_across_sweeps_.insert(read.buffer);
          }
        }
      }
      if (stretch.end == nullptr) continue;
      for (const Value load : stretch.end->operands) read_across_sweeps_.insert(load->buffer);
    }
  }

  static bool is_written_in(const Sweep& sweep, int buffer) {
    return std::ranges::any_of(sweep, [&](const Statement& s) { return s.root->buffer == buffer; });
  }

  /// Whether the statement copies one of the crossings from or to local memory.
  bool is_staging(const Statement& statement) const {
    if (statement.source->op != Op::Load || statement.reduce != nullptr ||
        statement.root->op != Op::Store)
      return false;
    if (crossings_.is_plain_copy) return true;
    const Access write{statement.root->buffer, statement.root->map};
    return (own_.contains(write.buffer) && is_among(statement.reads[0], crossings_.loads)) ||
           (builder_.program().buffers[statement.reads[0].buffer].kind == Buffer::Kind::Local &&
            is_among(write, crossings_.stores));
  }

  bool transposes(const Statement& statement) const {
    return rules_.copies_transpose && is_staging(statement);
  }

  /// Whether it leaves a result in local memory in any case, as a step of a recurrence does.
  bool updates_state(const Statement& statement) {
    return statement.write && statement.reduce == nullptr &&
           !own_.contains(statement.write->buffer) &&
           program().buffers[statement.write->buffer].kind == Buffer::Kind::Local;
  }

  /// A reduction cannot run over several short rows at once, as what it reduces can.
  bool is_faster_apart(const Sweep& sweep, const Statement& statement) {
    if (!rules_.parts_sweeps || statement.domain().size() < 2 ||
        reduces(sweep) == (statement.reduce != nullptr))
      return false;
    // Across columns it goes in short bands, in which Mamba's step took a fifth longer than in a
    // plain loop. Reading a state again costs far less.
    if (dims_.lanes)
      return std::ranges::any_of(sweep, [&](const Statement& s) { return updates_state(s); });
    const auto cost_of = [&](const Sweep& each) {
      std::vector<Access> accesses;
      for (const Statement& member : each)
        std::ranges::copy(member.accesses(), std::back_inserter(accesses));
      return cheapest_axis(each, accesses).second;
    };
    Sweep both = sweep;
    both.push_back(statement);
    return (cost_of(sweep) + cost_of({statement})) * model_.target().budget.class_ratio <
           cost_of(both);
  }

  /// Puts the statement in the earliest sweep that its dependences allow.
  void place(Statement statement) {
    const bool stages = is_staging(statement);
    const bool is_alone = statement.is_routine() || transposes(statement);
    std::vector<Sweep>& sweeps = stretches_.back().sweeps;
    Sweep* earliest = nullptr;
    for (auto sweep = sweeps.rbegin(); sweep != sweeps.rend() && !is_alone; ++sweep) {
      bool joins = !sweep->front().is_routine() && sweep->front().domain() == statement.domain() &&
                   is_staging(sweep->front()) == stages;
      bool depends = false;
      for (const Statement& other : *sweep) {
        const bool both_reduce = other.reduce != nullptr && statement.reduce != nullptr;
        if (both_reduce && other.reduce->order != statement.reduce->order) joins = false;
        if (is_narrow(other.reduce) != is_narrow(statement.reduce)) joins = false;
        // A reduction may take its elements in any order.
        if ((other.reduce != nullptr && statement.holds_last_dim()) ||
            (statement.reduce != nullptr && other.holds_last_dim()))
          joins = false;
        if (only_share_a_buffer(program(), other, statement)) continue;
        // A reduction's write has a smaller domain than any other access, so it never matches.
        for (const auto& [first, second] : conflicts(program(), other, statement)) {
          depends = true;
          joins = joins && first == second;
        }
      }
      if (joins && !is_faster_apart(*sweep, statement)) earliest = &*sweep;
      if (depends) break;
    }
    (earliest != nullptr ? *earliest : sweeps.emplace_back()).push_back(std::move(statement));
  }

  /// What the sweep reaches in memory. Its own local buffers count only once they have strides.
  std::vector<Access> accesses_of(const Sweep& sweep, bool with_own_locals) {
    std::vector<Access> accesses;
    for (const Statement& statement : sweep) {
      for (const Access& access : statement.accesses()) {
        const bool is_own = own_.contains(access.buffer) && is_written_in(sweep, access.buffer);
        if (is_own && !(with_own_locals && read_across_sweeps_.contains(access.buffer))) continue;
        accesses.push_back(access);
      }
    }
    return accesses;
  }

  /// The extent of `dim`, with the kept dims that continue it for every access.
  double merged_extent(const Sweep& sweep, std::span<const std::vector<Stride>> by_dim, int dim) {
    const Shape& domain = sweep.front().domain();
    const int kept_rank = static_cast<int>(domain.size()) - (reduces(sweep) ? 1 : 0);
    double extent = sizes_.extent(domain[dim]);
    const auto continues = [&](const Stride& outer, const Stride& inner) {
      return !outer.divides() && !inner.divides() && !outer.is_indexed && !inner.is_indexed &&
             outer.step == inner.step * extent;
    };
    std::set<int> merged = {dim};
    for (int outer = 0; dim < kept_rank && outer < kept_rank; ++outer) {
      if (!std::ranges::equal(by_dim[outer], by_dim[dim], continues) ||
          !merged.insert(outer).second)
        continue;
      extent *= sizes_.extent(domain[outer]);
      outer = -1;
    }
    return extent;
  }

  int vector_axis_of(const Sweep& sweep, std::span<const Access> accesses) {
    const Shape& domain = sweep.front().domain();
    const int rank = static_cast<int>(domain.size());
    if (rules_.keeps_dims || rank < 2) return rank - 1;
    if (!is_staging(sweep.front()) && dims_.lanes && *dims_.lanes < rank &&
        sizes_.extent(domain[*dims_.lanes]) > 1)
      return *dims_.lanes;
    return cheapest_axis(sweep, accesses).first;
  }

  /// Of those that the schedule leaves open, with its cost.
  std::pair<int, double> cheapest_axis(const Sweep& sweep, std::span<const Access> accesses) {
    const Shape& domain = sweep.front().domain();
    const int rank = static_cast<int>(domain.size());
    const auto is_long = [&](const Expr& extent) { return sizes_.extent(extent) > 1; };
    int first = is_staging(sweep.front()) ? 0 : std::min(dims_.first_free, rank);
    if (std::none_of(domain.begin() + first, domain.end(), is_long)) first = 0;

    std::vector<std::vector<Stride>> by_dim(rank);
    for (const Access& access : accesses) {
      std::vector<Stride> strides = strides_of(program(), access, sizes_);
      strides.resize(rank);
      for (int dim = 0; dim < rank; ++dim) by_dim[dim].push_back(strides[dim]);
    }
    std::pair<int, double> best = {rank - 1, INFINITY};
    for (int dim = rank; dim-- > first;) {
      const double extent = merged_extent(sweep, by_dim, dim);
      const double cost = rules_.cost_along(sweep, dim, sizes_.count(domain) / extent, extent,
                                            by_dim[dim], model_.target());
      if (cost < best.second) best = {dim, cost};
    }
    return best;
  }

  /// Moves the dims that continue the last of a transposing copy next to it.
  void lengthen_written_side(const Sweep& copy, std::vector<int>& order) {
    for (auto side = order.end() - 1; side - order.begin() > 1; --side) {
      const size_t rank = loop_nest(copy, order).domain.size();
      std::iter_swap(side - 2, side - 1);
      if (loop_nest(copy, order).domain.size() < rank) continue;
      return std::iter_swap(side - 2, side - 1);
    }
  }

  /// The order of the dims in the loop nest, and the vector axis's place in it.
  std::pair<std::vector<int>, int> choose_order(const Sweep& sweep) {
    const int rank = static_cast<int>(sweep.front().domain().size());
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    if (const Statement& copy = sweep.front();
        copy.reduce == nullptr && copy.source->op == Op::Load && is_among(copy.reads[0], pieces_))
      return {order, rank - 1};
    if (const Statement& copy = sweep.front(); transposes(copy)) {
      const std::optional<int> written =
          own_.contains(copy.root->buffer)
              ? crossings_.working_dim_of(copy.domain())
              : contiguous_dim(program(), {copy.root->buffer, copy.root->map});
      for (const std::optional<int> dim : {contiguous_dim(program(), copy.reads[0]), written})
        std::ranges::stable_partition(order, [&](int other) { return other != dim; });
      if (!own_.contains(copy.root->buffer)) lengthen_written_side(sweep, order);
      return {order, rank - 1};
    }
    const std::vector<Access> accesses = accesses_of(sweep, false);
    const int kept_rank = reduces(sweep) ? rank - 1 : rank;
    if (!rules_.keeps_dims && kept_rank > 1)
      std::ranges::copy(memory_order(program(), accesses, kept_rank, sizes_), order.begin());
    const int best = vector_axis_of(sweep, accesses);
    if (best == kept_rank || rank == 0) return {order, best};
    std::stable_partition(order.begin(), order.begin() + kept_rank,
                          [&](int dim) { return dim != best; });
    return {order, kept_rank - 1};
  }

  /// A local buffer is laid out in the order of the loops that write it, vector axis last.
  void set_local_strides(const Sweep& sweep, const std::vector<int>& loops, int vector_place) {
    for (const Statement& statement : sweep) {
      if (!statement.write || !own_.contains(statement.write->buffer)) continue;
      Buffer& buffer = program().buffers[statement.write->buffer];
      std::vector<int> order = loops;
      if (statement.reduce == nullptr && !order.empty())
        std::swap(order[vector_place], order.back());
      if (is_staging(statement) &&
          (!rules_.copies_transpose || sizes_.extent(buffer.shape[order.back()]) >=
                                           static_cast<double>(rules_.staging_padding)))
        buffer.shape[order.back()] = buffer.shape[order.back()] + rules_.staging_padding;
      Expr stride = 1;
      for (size_t k = buffer.shape.size(); k-- > 0;) {
        buffer.strides[order[k]] = stride;
        stride = stride * buffer.shape[order[k]];
      }
    }
  }

  /// The dims of `ordered` from this one on are one loop, whatever is broadcast; see
  /// `row_multiple`.
  size_t first_joined_dim(const Sweep& sweep, const IndexMap& ordered) {
    const Shape& domain = ordered.domain;
    std::vector<Expr> offsets;
    bool reaches_memory = false;
    for (const Access& access : accesses_of(sweep, true)) {
      if (access.map.broadcasts()) continue;
      offsets.push_back(substitute_axes(offset_of(program(), access), ordered.index));
      reaches_memory |= program().buffers[access.buffer].kind != Buffer::Kind::Local;
    }
    if (reduces(sweep) || !reaches_memory) return domain.size();
    size_t first = domain.size() - 1;
    for (Expr length = 1; first > 0 && first < domain.size(); --first) {
      length = length * domain[first];
      if (!length.is_constant() || mod(length, rules_.row_multiple) == 0 ||
          !can_merge_dims(offsets, domain, first - 1))
        break;
    }
    return first;
  }

  /// The sweep's loops, with contiguous neighbours merged, as a map to its own domain.
  IndexMap loop_nest(const Sweep& sweep, const std::vector<int>& order) {
    const IndexMap ordered = IndexMap::permutation(sweep.front().domain(), order);
    std::vector<Expr> values;
    for (const Access& access : accesses_of(sweep, true))
      values.push_back(offset_of(program(), access));
    for (const Statement& statement : sweep) {
      values.insert(values.end(), statement.index_values.begin(), statement.index_values.end());
    }
    for (Expr& value : values) value = substitute_axes(value, ordered.index);

    const Shape& domain = ordered.domain;
    const size_t kept_rank = domain.size() - (reduces(sweep) ? 1 : 0);
    const size_t first_joined = first_joined_dim(sweep, ordered);
    Shape merged;
    for (size_t dim = 0; dim < domain.size(); ++dim) {
      const bool has_extent_one = dim > 0 && (domain[dim - 1] == 1 || domain[dim] == 1);
      if (rules_.keeps_dims && dim < kept_rank && domain[dim] == 1) continue;
      if (dim == 0 || dim >= kept_rank || has_extent_one || rules_.keeps_dims ||
          (dim <= first_joined && !can_merge_dims(values, domain, dim - 1))) {
        merged.emplace_back(1);
      }
      merged.back() = merged.back() * domain[dim];
    }
    if (merged.empty()) merged.emplace_back(1);
    if (!reduces(sweep)) return compose(IndexMap::reshape(merged, domain), ordered);

    // The reduced dim stays apart, even where zero extents would let a reshape mix it in.
    IndexMap nest =
        IndexMap::reshape({merged.begin(), merged.end() - 1}, {domain.begin(), domain.end() - 1});
    nest.index.push_back(axis(static_cast<int>(nest.domain.size()), domain.back()));
    nest.domain.push_back(domain.back());
    return compose(nest, ordered);
  }

  void add_sweep(const Sweep& sweep) {
    if (const Statement& first = sweep.front(); first.is_routine()) {
      builder_.add_region({.op = Op::Sweep, .shape = first.kept(), .vector_axis = 1}, [&] {
        Rebuilder(builder_, first, Rebuilder::Broadcasts::Flatten)
            .whole(IndexMap::identity(first.kept()));
      });
      return;
    }
    const auto [order, vector_place] = choose_order(sweep);
    set_local_strides(sweep, order, vector_place);
    const IndexMap nest = loop_nest(sweep, order);
    const int from_end = static_cast<int>(order.size()) - vector_place;

    std::vector<std::pair<Access, Value>> stored;
    const Rebuilder::Forward forward = [&](int buffer, const IndexMap& map) -> Value {
      const auto found = std::find_if(stored.rbegin(), stored.rend(), [&](const auto& entry) {
        return entry.first.buffer == buffer;
      });
      return found != stored.rend() && found->first.map == map ? found->second : nullptr;
    };
    const Node region{.op = Op::Sweep,
                      .shape = nest.domain,
                      .vector_axis = static_cast<int>(nest.domain.size()) - from_end};
    builder_.add_region(region, [&] {
      for (const Statement& statement : sweep) {
        IndexMap kept = nest;
        if (statement.reduce != nullptr) {
          kept.domain.pop_back();
          kept.index.pop_back();
        }
        Rebuilder rebuilder(builder_, statement, Rebuilder::Broadcasts::Flatten, forward);
        const Value result = rebuilder.operand(kept);
        const std::optional<Access>& write = statement.write;
        if (write)
          stored.push_back({{write->buffer, compose(kept, write->map)},
                            statement.root->op == Op::Store ? result : nullptr});
        if (!write || !own_.contains(write->buffer) ||
            read_across_sweeps_.contains(write->buffer)) {
          rebuilder.root(kept, result);
        }
      }
    });
  }

  Builder& builder_;
  const KernelNote& note_;
  const Sizes& sizes_;
  TileDims dims_;
  const Storage& storage_;
  const SweepRules& rules_;
  CostModel& model_;
  /// The Local buffers that pass one value from sweep to sweep, laid out as this class sees fit.
  std::set<int> own_;
  Crossings crossings_;
  /// The loads that are copied piece by piece, in the order of their dims.
  std::set<Value> pieces_;
  std::vector<Stretch> stretches_{1};
  std::set<int> read_across_sweeps_;
};

}  // namespace

bool reduces(const Sweep& sweep) {
  return std::ranges::any_of(sweep, [](const Statement& s) { return s.reduce != nullptr; });
}

Block make_sweeps(Builder& builder, const Node& kernel, const StoragePrices& prices,
                  const SweepRules& rules, CostModel& model) {
  const Storage storage{Buffer::Kind::Local, prices, rules.matmul.sums_anywhere};
  return builder.build_block(
      [&] { BlockLayout(builder, *kernel.note, storage, rules, model).run(kernel.body, true); });
}

Value row_routine_in(const Node& sweep) {
  const auto found = std::ranges::find_if(sweep.body, &Node::takes_whole_rows);
  return sweep.op == Op::Sweep && found != sweep.body.end() ? *found : nullptr;
}

Value matmul_in(const Node& sweep) {
  const auto found = std::ranges::find(sweep.body, Op::Matmul, &Node::op);
  return sweep.op == Op::Sweep && found != sweep.body.end() ? *found : nullptr;
}

std::vector<int> locals_in(const Program& program, const Block& block) {
  std::vector<int> locals;
  for_each_node(block, [&](const Node& node) {
    const bool is_local =
        node.buffer >= 0 && program.buffers[node.buffer].kind == Buffer::Kind::Local;
    if (is_local && std::ranges::count(locals, node.buffer) == 0) locals.push_back(node.buffer);
  });
  return locals;
}

Expr local_bytes(const Buffer& buffer) {
  // That of the widest vector.
  constexpr int64_t kAlignment = 64;
  return ceil_div(element_count(buffer.shape) * itemsize(buffer.dtype), kAlignment) * kAlignment;
}

Expr local_bytes(const Program& program, const Block& sweeps) {
  Expr bytes;
  for (const int buffer : locals_in(program, sweeps))
    bytes = bytes + local_bytes(program.buffers[buffer]);
  return bytes;
}

Program rewrite_kernels(const Program& program,
                        const std::function<Block(Builder&, const Node&)>& lay_out) {
  Builder builder(program.empty_copy());
  for (const int id : locals_in(program, program.body)) {
    Buffer& buffer = builder.program().buffers[id];
    buffer.shape = capacity_of(buffer.shape);
    buffer.lay_out(buffer.order);
  }
  rewrite_steps(builder, program.body, [&](const Node& /*original*/, Node node) {
    if (node.op == Op::Parallel) node.body = lay_out(builder, node);
    return builder.add(std::move(node));
  });
  return builder.finish();
}

}  // namespace tegula::passes
