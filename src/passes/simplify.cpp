#include "passes/simplify.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "ir/builder.h"

namespace tegula::passes {

using namespace ir;

namespace {

bool is_widening(Value value) {
  return value->is(Primitive::Cast) && !value->saturate &&
         holds_all_of(value->dtype, value->operands[0]->dtype);
}

/// Whether every element of the float `value` is known to be a value of the narrower `dtype`.
bool already_fits(Value value, DType dtype, int depth = 4) {
  const auto fit = [&](std::span<const Value> operands) {
    return depth > 0 && std::ranges::all_of(
                            operands, [&](Value v) { return already_fits(v, dtype, depth - 1); });
  };
  if (is_constant(value)) {
    const Exact number = decode(value->bits, value->dtype);
    return decode(encode(number, dtype), dtype) == number;
  }
  if (is_widening(value)) return holds_all_of(dtype, value->operands[0]->dtype);
  if (value->is(Primitive::Select)) return fit(std::span(value->operands).subspan(1));
  const bool picks =
      value->primitive == Primitive::Maximum || value->primitive == Primitive::Minimum;
  const bool keeps_magnitude = picks || value->is(Primitive::Abs) || value->is(Primitive::Neg);
  return (keeps_magnitude || value->op == Op::Reindex) && fit(value->operands);
}

/// Whether `value` reads no memory, and is as cheap to compute as to load.
bool is_short_formula(Value value, int depth = 5) {
  if (value->op == Op::Constant || value->op == Op::Index || value->op == Op::Mask) return true;
  const bool is_cheap = value->op == Op::Reindex ||
                        (value->op == Op::Elementwise && info(value->primitive).cost <= 2);
  return is_cheap && depth > 0 && std::ranges::all_of(value->operands, [&](Value v) {
           return is_short_formula(v, depth - 1);
         });
}

class Simplifier {
 public:
  explicit Simplifier(const Program& program) : builder_(program.empty_copy()) {}

  Program run(const Block& block) {
    for_each_node(block, [&](const Node& node) {
      if (node.writes() || node.op == Op::Barrier) ++write_counts_[buffer(node).alias_class];
    });
    add_block(block);
    return builder_.finish();
  }

 private:
  void add_block(const Block& block) {
    rewrite_block(builder_, block,
                  [&](const Node& /*original*/, Node node) { return add(std::move(node)); });
  }

  Value add_region(Node region) {
    const auto is_empty = [](const Expr& extent) { return proves_nonnegative(-extent); };
    if (region.op == Op::When ? region.condition == 0 : std::ranges::any_of(region.shape, is_empty))
      return nullptr;
    auto outer_stores = std::exchange(last_store_, {});
    auto outer_formulas = formulas_;
    const Block body = std::move(region.body);
    region.body = builder_.build_block([&] { add_block(body); });
    formulas_ = std::move(outer_formulas);
    last_store_ = std::move(outer_stores);
    for_each_node(region.body, [&](const Node& node) {
      if (node.writes() || node.op == Op::Barrier) last_store_.erase(buffer(node).alias_class);
    });
    return region.body.empty() ? nullptr : builder_.add(std::move(region));
  }

  /// A copy of a value of an enclosing block.
  Value recompute(Value value) {
    std::vector<Value> operands;
    for (const Value operand : value->operands) operands.push_back(recompute(operand));
    return builder_.copy(*value, std::move(operands));
  }
  Value add(Node node) {
    Value simpler = nullptr;
    switch (node.op) {
      case Op::Index: return builder_.index(node.shape, node.map.index[0]);
      case Op::Mask: return builder_.mask(node.map);
      case Op::Reindex: return reindex(node.operands[0], node.map);
      case Op::Elementwise: simpler = simplify_elementwise(node); break;
      case Op::Scan:
      case Op::Sort:
        if (node.operands[0]->shape.back() != 1) break;
        if (node.op == Op::Sort && node.dtype == int64)
          return builder_.constant(int64, node.shape, 0);
        return reindex(node.operands[node.total], IndexMap::identity(node.shape));
      case Op::Reduce: simpler = largest_magnitude(node); break;
      case Op::Load:
        note_broadcasts(node);
        simpler = stored_value(node);
        if (simpler == nullptr && node.operands.empty() && formulas_.contains(node.buffer))
          simpler = reindex(recompute(formulas_.at(node.buffer)), node.map);
        break;
      case Op::Store: {
        // The copy in `x[i] += 1` stores what is there already.
        if (stored_value(node) == node.operands[0]) return nullptr;
        const Node* store = builder_.add(std::move(node));
        const Buffer& target = buffer(*store);
        if (write_counts_[target.alias_class] == 1 && store->map.is_identity_of(target.shape) &&
            is_short_formula(store->operands[0]))
          formulas_[store->buffer] = store->operands[0];
        return last_store_[target.alias_class] = store;
      }
      case Op::Atomic:
      case Op::Barrier: last_store_.erase(buffer(node).alias_class); break;
      case Op::Parallel:
      case Op::Loop:
      case Op::When: return add_region(std::move(node));
      case Op::Check:
        if (is_constant(node.operands[0]) &&
            node.operands[0]->bits == (node.operands[0]->dtype == bool_ ? 1 : kNoCulprit))
          return nullptr;
        break;
      default: break;
    }
    return simpler != nullptr ? simpler : builder_.add(std::move(node));
  }

  const Buffer& buffer(const Node& access) { return builder_.program().buffers[access.buffer]; }

  /// An argument that came expanded is read as one that is expanded here.
  void note_broadcasts(Node& load) {
    const Buffer& source = buffer(load);
    if (source.kind != Buffer::Kind::Argument || write_counts_[source.alias_class] > 0 ||
        !load.indices().empty())
      return;
    for (size_t dim = 0; dim < source.strides.size(); ++dim) {
      if (source.strides[dim] != 0 || load.map.index[dim] == 0) continue;
      load.map.index[dim] = 0;
      load.map.is_reshape = false;
    }
  }

  /// What the last store put at the place that `access` names, if that is known.
  Value stored_value(const Node& access) {
    const Node* store = last_store_[buffer(access).alias_class];
    if (store == nullptr || store->buffer != access.buffer || !access.indices().empty())
      return nullptr;
    if (store->map == access.map) return store->operands[0];
    const bool is_whole = store->map.is_identity_of(buffer(access).shape);
    return is_whole ? reindex(store->operands[0], access.map) : nullptr;
  }

  Value reindex(Value value, const IndexMap& map) {
    if (is_constant(value)) return builder_.constant(value->dtype, map.domain, value->bits);
    if (value->op != Op::Reindex || map.is_identity_of(value->shape))
      return builder_.reindex(value, map);
    const Value source = value->operands[0];
    if (map.is_reshape && value->map.is_reshape)
      return reindex(source, IndexMap::reshape(map.domain, source->shape));
    // Materialize looks for reshapes, and limits how many dividing maps are composed.
    if (map.is_reshape || (map.divides() && value->map.divides()))
      return builder_.reindex(value, map);
    return builder_.reindex(source, compose(map, value->map));
  }

  Value simplify_elementwise(const Node& node) {
    const std::vector<Value>& operands = node.operands;
    if (info(node.primitive).exact && std::ranges::all_of(operands, is_constant)) {
      const auto bits = [&](size_t k) { return k < operands.size() ? operands[k]->bits : 0; };
      return builder_.constant(node.dtype, node.shape,
                               evaluate_element(node, bits(0), bits(1), bits(2)));
    }
    const auto equals = [&](size_t k, Exact number) {
      return is_constant(operands[k]) && operands[k]->bits == encode(number, node.dtype);
    };
    // x + 0 is not x for a float: -0 + 0 is +0.
    const Exact neutral_addend = -0.0L;
    switch (node.primitive) {
      case Primitive::Cast: return simplify_cast(node);
      case Primitive::Bitcast:
        return operands[0]->is(Primitive::Bitcast)
                   ? builder_.bitcast(operands[0]->operands[0], node.dtype)
                   : nullptr;
      case Primitive::Select:
        if (is_constant(operands[0])) return operands[operands[0]->bits != 0 ? 1 : 2];
        return operands[1] == operands[2] ? operands[1] : nullptr;
      case Primitive::Add:
        return equals(1, neutral_addend) ? operands[0]
                                         : (equals(0, neutral_addend) ? operands[1] : nullptr);
      case Primitive::Sub: return equals(1, 0) ? operands[0] : nullptr;
      case Primitive::Mul:
        return equals(1, 1) ? operands[0] : (equals(0, 1) ? operands[1] : nullptr);
      case Primitive::Divide: return divide_by_power_of_two(operands[0], operands[1]);
      default: return nullptr;
    }
  }

  /// Without their signs, floats are ordered as their bits are, with NaN above all. An integer
  /// maximum needs no test for NaN, and every dynamic quantisation takes this reduction.
  Value largest_magnitude(const Node& reduce) {
    const Value rows = reduce.operands[0];
    const Value elements =
        rows->op == Op::Reindex && rows->map.conditions.empty() ? rows->operands[0] : rows;
    if (reduce.primitive != Primitive::Maximum || reduce.dtype != float32 ||
        !elements->is(Primitive::Abs))
      return nullptr;
    const Value top =
        builder_.reduce(Primitive::Maximum, builder_.bitcast(rows, int32), reduce.order);
    // The bits of -inf lie between the integers' identity and any magnitude.
    const Value if_empty =
        builder_.constant(int32, top->shape, identity_of(Primitive::Maximum, float32));
    return builder_.bitcast(builder_.apply(Primitive::Maximum, {top, if_empty}), float32);
  }

  /// x / 2^k and x * 2^-k round the same true result, if 2^-k is itself a float.
  Value divide_by_power_of_two(Value x, Value divisor) {
    if (!is_constant(divisor)) return nullptr;
    const Exact number = decode(divisor->bits, x->dtype);
    int exponent = 0;
    const Bits inverse = encode(1 / number, x->dtype);
    if (std::fabs(std::frexp(number, &exponent)) != 0.5 || decode(inverse, x->dtype) != 1 / number)
      return nullptr;
    return builder_.apply(Primitive::Mul, {x, builder_.constant(x->dtype, x->shape, inverse)});
  }

  Value simplify_cast(const Node& node) {
    const Value inner = node.operands[0];
    if (!inner->is(Primitive::Cast)) return nullptr;
    const Value source = inner->operands[0];
    // Out-of-range integers wrap where floats clamp, so the source must not change its kind.
    const bool same_kind = is_float(source->dtype) == is_float(inner->dtype);
    if (is_widening(inner) && same_kind)
      return builder_.cast(source, node.dtype, node.rounding, node.saturate);
    // Some floats for storage lack a sign, or a -0.
    const bool round_trip = same_kind && is_float(inner->dtype) && !is_storage_only(inner->dtype) &&
                            source->dtype == node.dtype;
    if (round_trip && !inner->saturate && !node.saturate && already_fits(source, inner->dtype))
      return source;
    return nullptr;
  }

  Builder builder_;
  /// These two by alias class.
  std::unordered_map<int, const Node*> last_store_;
  std::unordered_map<int, int> write_counts_;
  /// The buffers that only carry a constant, an `arange` or the like into a region.
  std::unordered_map<int, Value> formulas_;
};

/// A store is dead if its buffer is workspace that is not read again, or is wholly overwritten
/// before the next read.
class DeadStores {
 public:
  explicit DeadStores(const Program& program) : program_(program) {
    std::set<int> unread;
    for (int id = 0; id < static_cast<int>(program.buffers.size()); ++id) {
      const Buffer::Kind kind = program.buffers[id].kind;
      if (kind == Buffer::Kind::Temporary || kind == Buffer::Kind::Local) unread.insert(id);
      by_class_.emplace(program.buffers[id].alias_class, id);
    }
    find(program.body, unread);
  }

  Program removed() const {
    if (dead_.empty()) return program_;
    Builder builder(program_.empty_copy());
    rewrite_nested(builder, program_.body, [&](const Node& original, Node node) {
      return dead_.contains(&original) ? nullptr : builder.add(std::move(node));
    });
    return builder.finish();
  }

 private:
  void note_read(const Node& node, std::set<int>& unread) const {
    if (node.op != Op::Load && node.op != Op::Atomic && node.op != Op::Barrier) return;
    for (auto [alias, end] = by_class_.equal_range(program_.buffers[node.buffer].alias_class);
         alias != end; ++alias)
      unread.erase(alias->second);
  }

  /// `unread` holds the buffers whose contents at the end of `block` do not matter.
  void find(const Block& block, std::set<int> unread) {
    std::set<Value> used;
    for (auto it = block.rbegin(); it != block.rend(); ++it) {
      const Node& node = **it;
      if (node.is_value() && !used.contains(&node)) continue;
      if (node.op == Op::Store && unread.contains(node.buffer)) {
        dead_.insert(&node);
        continue;
      }
      if (node.op == Op::Store && node.map.is_identity_of(program_.buffers[node.buffer].shape))
        unread.insert(node.buffer);
      // A body may run again, or not at all.
      for_each_node({&node}, [&](const Node& inner) { note_read(inner, unread); });
      if (node.is_region()) find(node.body, unread);
      used.insert(node.operands.begin(), node.operands.end());
    }
  }

  const Program& program_;
  std::multimap<int, int> by_class_;
  std::set<const Node*> dead_;
};

bool is_needed(const Program& program, const Node& effect, const std::set<int>& read) {
  if (!effect.writes()) return true;
  const Buffer& buffer = program.buffers[effect.buffer];
  return buffer.kind == Buffer::Kind::Argument || buffer.kind == Buffer::Kind::Output ||
         read.contains(buffer.alias_class);
}

/// Adds to `read` the alias classes that the needed effects of `block` read.
void find_needed_reads(const Program& program, const Block& block, std::set<int>& read) {
  std::set<Value> used;
  for (auto it = block.rbegin(); it != block.rend(); ++it) {
    const Node& node = **it;
    if (node.is_value() ? !used.contains(&node) : !is_needed(program, node, read)) continue;
    if (node.op == Op::Load || node.op == Op::Barrier)
      read.insert(program.buffers[node.buffer].alias_class);
    used.insert(node.operands.begin(), node.operands.end());
    find_needed_reads(program, node.body, read);
  }
}

/// Drops the writes to workspace that feeds only itself, as the state of an unused loop does.
Program without_unused_workspace(const Program& program) {
  std::set<int> read;
  for (size_t before = SIZE_MAX; std::exchange(before, read.size()) != read.size();)
    find_needed_reads(program, program.body, read);
  const auto is_unused = [&](const Node& node) { return !is_needed(program, node, read); };
  if (!any_node(program.body, is_unused)) return program;
  Builder builder(program.empty_copy());
  rewrite_nested(builder, program.body, [&](const Node& original, Node node) {
    const bool is_empty = node.is_region() && node.body.empty();
    return is_empty || is_unused(original) ? nullptr : builder.add(std::move(node));
  });
  return builder.finish();
}

}  // namespace

Program simplify(const Program& program) {
  const Program simpler = without_unused_workspace(Simplifier(program).run(program.body));
  return DeadStores(simpler).removed();
}

}  // namespace tegula::passes
