#include "passes/forward_gathers.h"

#include <algorithm>
#include <map>

#include "passes/cost_model.h"
#include "passes/simplify.h"
#include "passes/size_classes.h"

namespace tegula::passes {

using namespace ir;

namespace {

bool is_indexed(const Expr& e) { return contains(e, &Atom::is_indexed_axis); }

bool tests_only_indices(const IndexMap& map) {
  return std::ranges::all_of(map.conditions, [](const Expr& e) {
    return e.atom() != nullptr && e.atom()->is_indexed_axis();
  });
}

bool is_gather(const Node& node) { return node.op == Op::Load && !node.indices().empty(); }

/// The map of `load`, with its indexed axes numbered from `first`.
IndexMap renumbered(const Node& load, size_t first) {
  IndexMap map = load.map;
  for (size_t k = load.indices().size(); k-- > 0;) {
    for (std::vector<Expr>* list : {&map.index, &map.conditions}) {
      for (Expr& e : *list) e = substitute(e, indexed_axis(k), indexed_axis(first + k));
    }
  }
  return map;
}

class Forwarder {
 public:
  Forwarder(const Program& program, const Target& target)
      : program_(program),
        builder_(program.empty_copy()),
        model_(target),
        sizes_(ample_sizes(program, target)) {
    for_each_node(program.body, [&](const Node& node) {
      if (node.buffer >= 0) ++(is_gather(node) ? gathers_ : other_accesses_)[node.buffer];
    });
  }

  Program run() {
    bool has_changed = false;
    rewrite_block(builder_, program_.body, [&](const Node& /*original*/, Node node) {
      const Value value = builder_.add(std::move(node));
      for_each_node({value}, [&](const Node& inner) {
        if (inner.writes() || inner.op == Op::Barrier)
          last_write_[program_.buffers[inner.buffer].alias_class] = value;
      });
      const Value source = is_gather(*value) ? source_of(*value) : nullptr;
      const Value picked = source != nullptr ? forwarded(*value, source) : nullptr;
      has_changed |= picked != nullptr;
      return picked != nullptr ? picked : value;
    });
    return has_changed ? simplify(builder_.finish()) : program_;
  }

 private:
  /// What was stored for `load`, if only gathers need that.
  Value source_of(const Node& load) {
    const Buffer& buffer = program_.buffers[load.buffer];
    const Node* store = last_write_[buffer.alias_class];
    if (buffer.kind != Buffer::Kind::Temporary || other_accesses_[load.buffer] != 1 ||
        store == nullptr || store->op != Op::Store || store->buffer != load.buffer ||
        !store->map.is_identity_of(buffer.shape))
      return nullptr;
    return tests_only_indices(load.map) ? store->operands[0] : nullptr;
  }

  /// For each vector, with the lanes along the best dim.
  double reaching(const Node& load) {
    Access access{load.buffer, load.map};
    for (const Value index : load.indices()) {
      unsigned& dims = access.index_dims.emplace_back();
      for (size_t dim = 0; dim < load.shape.size(); ++dim) {
        if (index->op != Op::Reindex || index->map.uses_axis(dim)) dims |= 1U << dim;
      }
    }
    const Target& target = model_.target();
    const std::vector<Stride> strides = strides_of(builder_.program(), access, sizes_);
    double least = target.rates.by_lane;
    for (size_t dim = 0; dim < strides.size(); ++dim) {
      if (strides[dim].moves() && sizes_.extent(load.shape[dim]) >= target.machine.lanes)
        least = std::min(least, access_instructions(strides[dim], 0, target));
    }
    return least;
  }

  /// Null if that is impossible, or slower.
  Value forwarded(const Node& gather, Value source) {
    computing_ = 0;
    leaves_.clear();
    builder_.set_origin(gather.origin);
    Value picked = ends_a_product(source) ? nullptr : pick(source, gather.map, gather);
    if (picked == nullptr) return nullptr;
    double reaching_leaves = 0;
    double storing = computing_ + model_.target().temporaries.broadcast;
    for (const auto& [leaf, original] : leaves_) {
      reaching_leaves += reaching(*leaf);
      if (is_gather(*original)) storing += reaching(*original);
    }
    const double share =
        sizes_.count(source->shape) / sizes_.count(gather.shape) / gathers_[gather.buffer];
    const double stored = storing * share + reaching(gather);
    if (computing_ + reaching_leaves > stored * model_.noise()) return nullptr;

    // A gather gives 0 for an index that reaches nothing.
    const Value zero = builder_.constant(int64, gather.shape, 0);
    for (const Value index :
         leaves_.contains(picked) ? std::span<const Value>() : gather.indices()) {
      picked =
          builder_.apply(Primitive::Select, {builder_.apply(Primitive::Le, {zero, index}), picked,
                                             builder_.constant(gather.dtype, gather.shape, 0)});
    }
    return picked;
  }

  /// Whether `value` is computed point by point from the results of such a node.
  bool follows(Value value, Op source) {
    if (value->op != Op::Elementwise && value->op != Op::Reindex) return value->op == source;
    if (const auto known = follows_.find({value, source}); known != follows_.end())
      return known->second;
    return follows_[{value, source}] = std::ranges::any_of(
               value->operands, [&](Value operand) { return follows(operand, source); });
  }

  /// Whether it is what a product's kernel leaves in memory in any case, as logits are.
  bool ends_a_product(Value value) {
    const bool widens =
        value->is(Primitive::Cast) && itemsize(value->dtype) > itemsize(value->operands[0]->dtype);
    return value->op != Op::Reindex && !widens && follows(value, Op::Matmul) &&
           !follows(value, Op::Reduce);
  }

  /// `value` by way of a temporary, from which it can be gathered.
  Value stored(Value value) {
    const auto [entry, is_new] = stored_.try_emplace(value);
    if (!is_new) return entry->second;
    const IndexMap whole = IndexMap::identity(value->shape);
    const int buffer =
        builder_.program().add_buffer(Buffer::Kind::Temporary, value->dtype, value->shape);
    builder_.store(buffer, whole, value);
    return entry->second = builder_.load(buffer, whole);
  }

  /// `value` through `map`, whose indexed axes are those of `gather`.
  Value pick(Value value, IndexMap map, const Node& gather) {
    computing_ += value->op == Op::Reindex ? 0 : 1;
    if (computing_ > model_.target().budget.largest_statement) return nullptr;
    if (value->op == Op::Constant) return builder_.constant(value->dtype, map.domain, value->bits);
    if (std::ranges::none_of(map.index, is_indexed)) {
      map.conditions.clear();
      return builder_.reindex(value, map);
    }
    if (ends_a_product(value)) return pick(stored(value), map, gather);
    if (value->op == Op::Index) {
      // Such as the half of a byte that holds a 4-bit code.
      const Expr position = substitute_axes(value->map.index[0], map.index);
      return is_indexed(position) ? nullptr : builder_.index(map.domain, position);
    }
    if (value->op == Op::Elementwise) {
      computing_ += info(value->primitive).cost - 1;
      std::vector<Value> operands;
      for (const Value operand : value->operands) {
        operands.push_back(pick(operand, map, gather));
        if (operands.back() == nullptr) return nullptr;
      }
      return builder_.copy(*value, std::move(operands));
    }
    if (!tests_only_indices(value->map)) return nullptr;
    if (value->op == Op::Reindex) {
      const Value source = value->operands[0];
      const bool is_statistic = value->map.broadcasts() && follows(source, Op::Reduce);
      const IndexMap within = compose(map, value->map);
      const bool is_picked = std::ranges::any_of(within.index, is_indexed);
      return pick(is_statistic && is_picked ? stored(source) : source, within, gather);
    }
    if (value->op != Op::Load) return nullptr;
    const Node* write = last_write_[builder_.program().buffers[value->buffer].alias_class];
    if (write != nullptr && write->id > value->id) return nullptr;
    Node load = gather;
    load.dtype = value->dtype;
    load.buffer = value->buffer;
    load.map = compose(map, renumbered(*value, gather.indices().size()));
    for (const Value index : value->indices()) {
      // If the index had to be gathered itself, each read would wait for two cache misses in a row.
      const bool is_moved = index->op == Op::Reindex && index->map.conditions.empty();
      IndexMap own = is_moved ? compose(map, index->map) : map;
      if (std::ranges::any_of(own.index, is_indexed)) return nullptr;
      own.conditions.clear();
      load.operands.push_back(builder_.reindex(is_moved ? index->operands[0] : index, own));
    }
    return leaves_.emplace(builder_.add(std::move(load)), value).first->first;
  }

  const Program& program_;
  Builder builder_;
  CostModel model_;
  Sizes sizes_;
  /// By buffer.
  std::map<int, int> gathers_, other_accesses_;
  /// By alias class: the write, or the region that has it.
  std::map<int, const Node*> last_write_;
  /// Of the gather at hand: its instructions for each vector, and its new loads with their
  /// originals.
  int computing_ = 0;
  std::map<Value, Value> leaves_;
  std::map<Value, Value> stored_;
  std::map<std::pair<Value, Op>, bool> follows_;
};

}  // namespace

Program forward_gathers(const Program& program, const Target& target) {
  const auto gathers = [](const Node* node) { return is_gather(*node); };
  return std::ranges::any_of(program.body, gathers) ? Forwarder(program, target).run() : program;
}

}  // namespace tegula::passes
