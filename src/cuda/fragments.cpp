#include "cuda/fragments.h"

#include <algorithm>

#include "passes/sweeps.h"
#include "support/fail.h"

namespace tegula::cuda {

using namespace ir;
using passes::matmul_in;

namespace {

/// Half of a thread's registers.
constexpr int64_t kMostWords = 128;
constexpr int kFewestWarps = 4, kMostWarps = kMostThreads / kWarpThreads;

int64_t words_of(DType dtype) { return itemsize(dtype) == 8 ? 2 : 1; }
bool reduces(const Node& sweep) { return any_node(sweep.body, Op::Reduce); }

/// The index of an access, with the position of the axis in each place, or -1 for a zero. Nothing,
/// unless each element is always reached from the one point whose thread would hold it.
std::optional<std::vector<int>> pattern_of(const Node& access) {
  const std::vector<Expr> axes = axes_of(access.shape);
  std::vector<int> pattern;
  for (const Expr& index : access.map.index) {
    const auto found = std::ranges::find(axes, index);
    if (found == axes.end() && index != 0) return std::nullopt;
    pattern.push_back(index == 0 ? -1 : static_cast<int>(found - axes.begin()));
  }
  const bool picks_row = axes.front() == 0 || std::ranges::count(pattern, 0) == 1;
  // A column may be read along the whole row, but not written from it.
  const auto column_axes = std::ranges::count(pattern, 1);
  const bool picks_column =
      column_axes == 1 || (column_axes == 0 && (!access.writes() || axes.size() == 1));
  if (!picks_row || !picks_column) return std::nullopt;
  return pattern;
}

/// The dims of an access that reach different elements of a buffer in fragments.
Shape extents_of(const Node& access) {
  const bool is_tile = std::ranges::count(*pattern_of(access), 1) > 0;
  return is_tile ? access.shape : Shape{access.shape.front()};
}

class Planner {
 public:
  Planner(const Program& program, const Block& body, const Uses& uses, const Block& matmuls,
          WarpGrid grid)
      : program_(program), body_(body), uses_(uses) {
    size_t barred = 0;
    do {
      barred = barred_.size();
      plan_ = {grid};
      for (const Node* sweep : matmuls) spread_to(*sweep);
      for (const Node* sweep : plan_.sweeps) {
        if (updates_memory(*sweep)) barred_.insert(sweep);
      }
    } while (barred_.size() > barred);
  }

  /// Whether the plan relies on each row lying within one warp.
  bool needs_whole_rows() const {
    return std::ranges::any_of(plan_.sweeps, [&](const Node* sweep) {
      const Value matmul = matmul_in(*sweep);
      return matmul != nullptr ? plan_.buffers.contains(matmul->operands[0]->buffer)
                               : reduces(*sweep);
    });
  }

  Fragments finish() {
    for (auto& [id, buffer] : plan_.buffers) describe(uses_.at(id), buffer);
    return std::move(plan_);
  }

 private:
  void spread_to(const Node& sweep) {
    if (!plan_.sweeps.insert(&sweep).second) return;
    for (const Node* access : sweep.body) {
      // An operand that no sweep in fragments writes is better staged in shared memory.
      if (!uses_.contains(access->buffer) || plan_.buffers.contains(access->buffer) ||
          (matmul_in(sweep) != nullptr && !access->writes()) || !can_hold(uses_.at(access->buffer)))
        continue;
      plan_.buffers[access->buffer] = {};
      for (const Use& use : uses_.at(access->buffer)) spread_to(*use.step);
    }
  }

  bool can_run(const Node& sweep) const {
    if (sweep.op != Op::Sweep || sweep.shape.size() > 2 || barred_.contains(&sweep) ||
        passes::row_routine_in(sweep) != nullptr)
      return false;
    if (!std::ranges::all_of(passes::capacity_of(sweep.shape), &Expr::is_constant)) return false;
    if (reduces(sweep) && (sweep.shape.size() != 2 || plan_.grid.across > 1)) return false;
    return plan_.grid.slots_for(sweep.shape).count() <= kMostWords;
  }

  /// Several threads compute each point of a column, so one could overwrite in memory what another
  /// has yet to read.
  bool updates_memory(const Node& sweep) const {
    return sweep.shape.size() == 1 && any_node(sweep.body, [&](const Node& write) {
             return write.writes() && !plan_.buffers.contains(write.buffer) &&
                    any_node(sweep.body, [&](const Node& read) {
                      return read.op == Op::Load && program_.buffers[read.buffer].alias_class ==
                                                        program_.buffers[write.buffer].alias_class;
                    });
           });
  }

  bool can_hold(const std::vector<Use>& uses) const {
    // This goes in order, so the first use has passed before any other is compared with it.
    return std::ranges::all_of(uses, [&](const Use& use) {
      const Node& access = *use.access;
      if (access.op == Op::Atomic || !can_run(*use.step)) return false;
      const std::optional<std::vector<int>> pattern = pattern_of(access);
      if (!pattern || pattern != pattern_of(*uses.front().access)) return false;
      const Shape extents = extents_of(access);
      if (plan_.grid.slots_for(extents).count() * words_of(access.dtype) > kMostWords) return false;
      const Value matmul = matmul_in(*use.step);
      if (matmul == nullptr) return true;
      const bool is_left = &access == matmul->operands[0];
      return extents.size() == 2 && &access != matmul->operands[1] &&
             (!is_left || (itemsize(access.dtype) == 2 && plan_.grid.across == 1));
    });
  }

  /// Whether `write` reaches as far along `dim` as every read, for as long as the buffer lives.
  static bool covers(const Use& write, size_t dim, const std::vector<Use>& uses,
                     const Block& scope) {
    const Shape extents = extents_of(*write.access);
    if (dim >= extents.size()) return true;
    // A Bind in the scope itself runs once in the buffer's life.
    Block inner = scope;
    std::erase_if(inner, [](const Node* node) { return !node->is_region(); });
    return !varies_within(inner, extents[dim]) && std::ranges::all_of(uses, [&](const Use& use) {
      return use.access->writes() || proves_nonnegative(extents[dim] - use.access->shape[dim]);
    });
  }

  void describe(const std::vector<Use>& uses, FragmentBuffer& buffer) {
    const Use& first = uses.front();
    const Block& around = first.regions.empty() ? body_ : first.regions.back()->body;
    const auto is_inside = [&](const Use& use) { return use.is_within_scope_of(first); };
    if (first.access->writes() && std::ranges::all_of(uses, is_inside) &&
        covers(first, 0, uses, around) && covers(first, 1, uses, around))
      buffer.first_sweep = first.step;
    const Block& scope = buffer.first_sweep != nullptr ? around : body_;

    buffer.is_rounded_late = itemsize(first.access->dtype) == 2;
    for (const Use& use : uses) {
      const Node& access = *use.access;
      const Slots slots = plan_.grid.slots_for(extents_of(access));
      buffer.slots = {std::max(buffer.slots.rows, slots.rows),
                      std::max(buffer.slots.columns, slots.columns)};
      if (!access.writes()) {
        buffer.is_rounded_late &= matmul_in(*use.step) != nullptr;
        continue;
      }
      const Value value = access.operands[0];
      buffer.is_rounded_late &= is_float(value->dtype) && value->is(Primitive::Cast);
      plan_.masks[&access] = {!covers(use, 0, uses, scope), !covers(use, 1, uses, scope)};
    }
  }

  const Program& program_;
  const Block& body_;
  const Uses& uses_;
  Fragments plan_;
  std::set<const Node*> barred_;
};

/// The fewest multiplications for each warp, and then the fewest operands to load for them.
WarpGrid squarest_grid(const Block& matmuls, int warps) {
  const auto cost = [&](int down) {
    std::pair<int64_t, int64_t> total;
    for (const Node* sweep : matmuls) {
      const Slots slots = WarpGrid{down, warps / down}.slots_for(sweep->shape);
      total = {total.first + slots.count(), total.second + 2 * slots.rows + slots.columns};
    }
    return total;
  };
  int best = 1;
  for (int down = 2; down <= warps; down *= 2) best = cost(down) < cost(best) ? down : best;
  return {best, warps / best};
}

}  // namespace

Slots WarpGrid::slots_for(const Shape& shape) const {
  const auto blocks = [](const Expr& extent, int warps) {
    return *max(ceil_div(passes::capacity_of(extent), 16 * warps), 1).constant();
  };
  return {2 * blocks(shape[0], down), shape.size() == 1 ? 1 : 4 * blocks(shape[1], across)};
}

Fragments plan_fragments(const Program& program, const Block& body, const Uses& uses) {
  Block matmuls;
  bool has_long_reduction = false;
  int64_t most_rows = 0, load = 0;
  for_each_node(body, [&](const Node& sweep) {
    if (sweep.op != Op::Sweep) return;
    const Shape capacity = passes::capacity_of(sweep.shape);
    if (const Value matmul = matmul_in(sweep)) {
      const Expr depth = passes::capacity_of(matmul->operands[0]->shape[1]);
      ensure(capacity[0].is_constant() && capacity[1].is_constant() && depth.is_constant(),
             "a matmul was not cut to a constant size");
      matmuls.push_back(&sweep);
      most_rows = std::max(most_rows, *capacity[0].constant());
      // Without tensor cores, operands take as many registers again as the sums.
      load += *element_count(capacity).constant() *
              std::max(itemsize(matmul->operands[0]->dtype) / 2, 1);
    }
    has_long_reduction |=
        reduces(sweep) &&
        !proves_nonnegative(kFewestWarps * kWarpThreads * kPackSize - capacity.back());
  });
  if (matmuls.empty()) return {};

  // Fewer warps with more sums each load fewer operands for each multiplication.
  const auto warps = [&](bool few_suffice) {
    return few_suffice && !has_long_reduction ? kFewestWarps : kMostWarps;
  };
  Planner by_rows(program, body, uses, matmuls, {warps(most_rows <= 16 * kFewestWarps), 1});
  if (by_rows.needs_whole_rows()) return by_rows.finish();
  const WarpGrid grid =
      squarest_grid(matmuls, warps(load <= kMostWords * kFewestWarps * kWarpThreads));
  return Planner(program, body, uses, matmuls, grid).finish();
}

}  // namespace tegula::cuda
