#include "passes/simplify.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "ir/builder.h"

namespace tegula::passes {

using namespace ir;

namespace {

bool is_constant(Value value) { return value->op == Op::Constant; }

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

class Simplifier {
 public:
  explicit Simplifier(const Program& program) : builder_(program.empty_copy()) {}

  Program run(const Block& block) {
    rewrite_block(builder_, block,
                  [&](const Node& /*original*/, Node node) { return add(std::move(node)); });
    return builder_.finish();
  }

 private:
  Value add(Node node) {
    Value simpler = nullptr;
    switch (node.op) {
      case Op::Index: return builder_.index(node.shape, node.map.index[0]);
      case Op::Mask: return builder_.mask(node.map);
      case Op::Reindex: return reindex(node.operands[0], node.map);
      case Op::Elementwise: simpler = simplify_elementwise(node); break;
      case Op::Reduce: simpler = largest_magnitude(node); break;
      case Op::Load: simpler = stored_value(node); break;
      case Op::Store: {
        // The copy in `x[i] += 1` stores what is there already.
        if (stored_value(node) == node.operands[0]) return nullptr;
        const Node* store = builder_.add(std::move(node));
        return last_store_[buffer(*store).alias_class] = store;
      }
      case Op::Check:
        if (is_constant(node.operands[0]) && node.operands[0]->bits != 0) return nullptr;
        break;
      default: break;
    }
    return simpler != nullptr ? simpler : builder_.add(std::move(node));
  }

  const Buffer& buffer(const Node& access) { return builder_.program().buffers[access.buffer]; }

  /// What the last store put at the place that `access` names, if that is known.
  Value stored_value(const Node& access) {
    const Node* store = last_store_[buffer(access).alias_class];
    if (store == nullptr || store->buffer != access.buffer) return nullptr;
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
    const bool round_trip = same_kind && is_float(inner->dtype) && source->dtype == node.dtype;
    if (round_trip && !inner->saturate && !node.saturate && already_fits(source, inner->dtype))
      return source;
    return nullptr;
  }

  Builder builder_;
  std::unordered_map<int, const Node*> last_store_;
};

/// A store is dead if its buffer is a temporary that is not read again, or is wholly overwritten
/// before the next read.
Program without_dead_stores(const Program& program) {
  std::set<int> dead;
  std::multimap<int, int> by_class;
  for (int id = 0; id < static_cast<int>(program.buffers.size()); ++id) {
    if (program.buffers[id].kind == Buffer::Kind::Temporary) dead.insert(id);
    by_class.emplace(program.buffers[id].alias_class, id);
  }
  std::set<Value> used;
  Program result = program.empty_copy();
  for (auto it = program.body.rbegin(); it != program.body.rend(); ++it) {
    const Node& node = **it;
    if (node.is_value() ? !used.contains(&node)
                        : node.op == Op::Store && dead.contains(node.buffer))
      continue;
    if (node.op == Op::Store && node.map.is_identity_of(program.buffers[node.buffer].shape)) {
      dead.insert(node.buffer);
    }
    if (node.op == Op::Load) {
      for (auto [alias, end] = by_class.equal_range(program.buffers[node.buffer].alias_class);
           alias != end; ++alias) {
        dead.erase(alias->second);
      }
    }
    used.insert(node.operands.begin(), node.operands.end());
    result.body.push_back(&node);
  }
  std::ranges::reverse(result.body);
  return result;
}

}  // namespace

Program simplify(const Program& program) {
  return without_dead_stores(Simplifier(program).run(program.body));
}

}  // namespace tegula::passes
