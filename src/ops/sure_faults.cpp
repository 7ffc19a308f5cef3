#include "ops/sure_faults.h"

#include <algorithm>
#include <set>

#include "calculator/races.h"
#include "ops/common.h"
#include "ops/footprint.h"

namespace tegula::ops {
namespace {

using ir::Atom;
using ir::Node;
using ir::Op;

/// Bounds the time that the search takes in a long unrolled body.
constexpr size_t kMostAccesses = 64;

bool covers_source(const Node& reindex) {
  const IndexMap& map = reindex.map;
  const Shape& source = reindex.operands[0]->shape;
  if (!map.conditions.empty()) return false;
  if (ir::element_count(map.domain) == ir::element_count(source) && !map.broadcasts()) return true;
  const Footprint box(map);
  return std::ranges::equal(source, std::span(box.count).first(source.size()));
}

/// Of a block's values, those of which every element reaches an effect, and whether by way of
/// arithmetic. Only moving an unwritten element harms nothing: `scatter` of `empty` is sound.
std::unordered_map<Value, bool> wholly_used(const ir::Block& block) {
  std::unordered_map<Value, bool> used;
  for (auto it = block.rbegin(); it != block.rend(); ++it) {
    const Node& node = **it;
    if (node.is_value() && !used.contains(&node)) continue;
    if (node.op == Op::Reindex && !covers_source(node)) continue;
    const bool moves = node.op == Op::Reindex || node.op == Op::Store || node.op == Op::Print ||
                       node.is(Primitive::Cast) || node.is(Primitive::Bitcast);
    const bool computes = !moves || (node.is_value() && used[&node]);
    const size_t count = node.is(Primitive::Select) ? 1 : node.operands.size();
    for (const Value operand : std::span(node.operands).first(count)) used[operand] |= computes;
  }
  return used;
}

struct Access {
  const Node* node;
  IndexMap map;
  /// The regions around it, outermost first.
  std::vector<const Node*> regions;
};

/// Values for the loops' symbols, by id.
using Iteration = std::map<int, Expr>;

/// The access as it is in one iteration, in the first of every loop that `at` leaves out.
struct Visit {
  Expr happens = 1;
  IndexMap map;

  Visit(const Access& access, Iteration at) {
    const ir::Replacement replace = [&](const Atom& atom) {
      const auto found = atom.is_symbol() ? at.find(atom.id) : at.end();
      return found == at.end() ? std::nullopt : std::optional(found->second);
    };
    for (const Node* region : access.regions) {
      if (region->op == Op::When) happens = happens * ir::substitute(region->condition, replace);
      for (size_t dim = 0; dim < region->symbols.size(); ++dim) {
        const Atom* symbol = region->symbols[dim].atom();
        const Expr turn = symbol == nullptr ? 0 : at[symbol->id];
        const Expr count = ir::substitute(region->shape[dim], replace);
        if (symbol != nullptr) at[symbol->id] = ir::substitute(turn, replace);
        happens = happens * ir::at_least(count - 1, ir::substitute(turn, replace));
      }
    }
    map = ir::substitute(access.map, replace);
  }
};

/// Whether a call of these or of much larger sizes meets `condition`. If not, it is not worth a
/// guard.
bool may_hold(const Expr& condition) {
  static constexpr int64_t kLarge = 4099;
  const std::optional<int64_t> now = trace().example(condition);
  if (now != 0) return now.has_value();
  return ir::substitute(condition, [](const Atom& atom) {
           return atom.is_symbol() ? std::optional<Expr>(kLarge) : std::nullopt;
         }) != 0;
}

bool is_met(const Expr& condition) {
  return may_hold(condition) && trace().specialize(condition) != 0;
}

class Search {
 public:
  void visit(const ir::Block& block) {
    const std::unordered_map<Value, bool> used = wholly_used(block);
    for (const Node* node : block) {
      if (node->op == Op::Forget) unwritten_[node->buffer] = {node, regions_.size(), {}};
      if (node->op == Op::Bind) bound_at_[node->symbols[0].atom()->id] = regions_.size();
      if (node->is_region()) visit_region(*node);
      if (node->writes()) visit_write(*node);
      if (const auto found = used.find(node); found != used.end()) visit_read(*node, found->second);
    }
  }

 private:
  /// A buffer from its Forget on.
  struct Fresh {
    const Node* maker;
    size_t depth;
    std::vector<const Node*> writes;
  };

  void visit_region(const Node& region) {
    const size_t first = accesses_.size();
    regions_.push_back(&region);
    visit(region.body);
    regions_.pop_back();
    if (region.op == Op::Parallel) reject_races(region, std::span(accesses_).subspan(first));
    if (regions_.empty()) accesses_.clear();
  }

  void visit_read(const Node& node, bool computes) {
    const bool is_part = node.op == Op::Reindex && node.operands[0]->op == Op::Load;
    if (node.op != Op::Load && !is_part) return;
    const Node& load = is_part ? *node.operands[0] : node;
    const Access access{&load, is_part ? compose(node.map, load.map) : load.map, regions_};
    if (computes) reject_unwritten(access);
    if (!regions_.empty()) accesses_.push_back(access);
  }

  void visit_write(const Node& node) {
    const Access access{&node, node.map, regions_};
    if (node.op == Op::Atomic) reject_unwritten(access);
    if (!regions_.empty()) accesses_.push_back(access);
    if (const auto fresh = unwritten_.find(node.buffer); fresh != unwritten_.end())
      fresh->second.writes.push_back(&node);
  }

  void reject_unwritten(const Access& read) const {
    const auto found = unwritten_.find(read.node->buffer);
    if (found == unwritten_.end()) return;
    const Fresh& fresh = found->second;
    const bool is_indexed = !read.node->indices().empty();
    if (fresh.writes.size() > (is_indexed ? 0 : kMostAccesses)) return;
    if (!is_indexed && !read.map.conditions.empty()) return;
    const Visit first(read, {});
    Shape last;
    for (const Expr& size : first.map.domain) last.push_back(size - 1);
    for (const Shape& corner : {Shape(last.size()), last}) {
      Shape index;
      for (const Expr& e : first.map.index) index.push_back(ir::substitute_axes(e, corner));
      const auto misses = [&](const Node* write) {
        for (size_t dim = 0; dim < index.size(); ++dim) {
          const Expr gap = index[dim] - write->map.index[dim];
          if (ir::proves_nonnegative(gap - 1) || ir::proves_nonnegative(-gap - 1)) return true;
        }
        return false;
      };
      if (!std::ranges::all_of(fresh.writes, misses) ||
          !is_met(first.happens * Footprint(first.map).count.back()))
        continue;
      fail(ErrorKind::Value,
           read.node->origin->describe(
               calculator::describe_unwritten(is_indexed ? "[?]" : trace().show(index))),
           fresh.maker->origin->also());
    }
  }

  /// Whether all iterations of a Parallel at `depth` share the buffer, and where the access goes in
  /// each owes nothing to data.
  bool is_decidable(const Access& access, size_t depth) const {
    const auto fresh = unwritten_.find(access.node->buffer);
    if (fresh != unwritten_.end() && fresh->second.depth > depth) return false;
    const auto is_read_inside = [&](const Atom& atom) {
      const auto found = atom.is_symbol() ? bound_at_.find(atom.id) : bound_at_.end();
      return found != bound_at_.end() && found->second > depth;
    };
    return access.map.conditions.empty() &&
           std::ranges::none_of(access.map.index,
                                [&](const Expr& e) { return ir::contains(e, is_read_inside); });
  }

  void reject_races(const Node& parallel, std::span<const Access> accesses) const {
    std::map<int, std::vector<const Access*>> by_buffer;
    for (const Access& access : accesses) {
      std::vector<const Access*>& rivals = by_buffer[access.node->buffer];
      if (rivals.size() < kMostAccesses && is_decidable(access, regions_.size()))
        rivals.push_back(&access);
    }
    for (const auto& [buffer, rivals] : by_buffer) {
      const Iteration ends = ends_of_inner_loops(rivals);
      for (size_t dim = 0; dim < parallel.symbols.size(); ++dim) {
        const Atom* counter = parallel.symbols[dim].atom();
        if (counter == nullptr) continue;
        // The first iteration against its neighbour and the last, and its end against the next.
        for (const Expr& turn : {Expr(1), ir::max(parallel.shape[dim] - 1, 1)})
          reject_races(rivals, {}, {{counter->id, turn}});
        if (!ends.empty()) reject_races(rivals, ends, {{counter->id, 1}});
      }
    }
  }

  /// The last iteration of each loop within the Parallel that is being checked.
  Iteration ends_of_inner_loops(const std::vector<const Access*>& accesses) const {
    Iteration ends;
    for (const Access* access : accesses) {
      for (const Node* loop : std::span(access->regions).subspan(regions_.size() + 1)) {
        for (size_t dim = 0; dim < loop->symbols.size(); ++dim) {
          if (const Atom* counter = loop->symbols[dim].atom())
            ends[counter->id] = ir::max(loop->shape[dim] - 1, 0);
        }
      }
    }
    return ends;
  }

  static bool can_race(const Node& a, const Node& b) {
    return a.op != b.op || a.op == Op::Store || a.primitive != b.primitive;
  }

  static void reject_races(const std::vector<const Access*>& rivals, const Iteration& one,
                           const Iteration& other) {
    if (std::ranges::all_of(rivals,
                            [&](const Access* a) { return !can_race(*a->node, *rivals[0]->node); }))
      return;
    const auto visits = [&](const Iteration& at) {
      std::vector<std::pair<Expr, Footprint>> found;
      for (const Access* access : rivals) {
        const Visit visit(*access, at);
        found.emplace_back(visit.happens, Footprint(visit.map));
      }
      return found;
    };
    const auto earlier = visits(one);
    const auto later = visits(other);
    for (size_t j = 0; j < rivals.size(); ++j) {
      for (size_t i = 0; i < rivals.size(); ++i) {
        const auto& [a_happens, a] = earlier[i];
        const auto& [b_happens, b] = later[j];
        if (!can_race(*rivals[i]->node, *rivals[j]->node) ||
            !is_met(a.meets(b) * a_happens * b_happens))
          continue;
        fail(ErrorKind::Value, calculator::RaceFinder::describe(*rivals[j]->node, *rivals[i]->node,
                                                                trace().show(a.first_shared(b))));
      }
    }
  }

  std::vector<const Node*> regions_;
  /// Those in the outermost region so far.
  std::vector<Access> accesses_;
  std::map<int, Fresh> unwritten_;
  /// By symbol, how many regions are around its Bind.
  std::map<int, size_t> bound_at_;
};

}  // namespace

void reject_sure_faults(const ir::Program& program) {
  if (ir::any_node(program.body, [](const Node& node) {
        return node.op == Op::Forget || node.op == Op::Parallel;
      }))
    Search().visit(program.body);
}

}  // namespace tegula::ops
