#include "ir/builder.h"

#include <algorithm>
#include <unordered_set>

#include "ir/fixed_sizes.h"
#include "support/hash.h"

namespace tegula::ir {
namespace {

size_t hash_of_value(const Node& node) {
  size_t hash = mix_hash(node.map.hash(), node.bits);
  hash = mix_hash(mix_hash(hash, static_cast<size_t>(node.primitive)), node.buffer);
  for (const Value operand : node.operands) hash = mix_hash(hash, operand->id);
  return hash;
}

Block without_dead_values(const Block& block) {
  std::unordered_set<Value> used;
  Block kept;
  for (auto it = block.rbegin(); it != block.rend(); ++it) {
    if ((*it)->is_value() && !used.contains(*it)) continue;
    used.insert((*it)->operands.begin(), (*it)->operands.end());
    kept.push_back(*it);
  }
  std::ranges::reverse(kept);
  return kept;
}

}  // namespace

Program Builder::finish() {
  program_.body = without_dead_values(scopes_.front().nodes);
  return std::move(program_);
}

bool Builder::is_stale(const Node& load) const {
  if (!reuse_loads_) return true;
  const auto& last_write = scopes_.back().last_write;
  const auto found = last_write.find(program_.buffers[load.buffer].alias_class);
  return found != last_write.end() && found->second > load.id;
}

Value Builder::add_at(size_t depth, Node node) {
  Scope& scope = scopes_[depth];
  const size_t hash = hash_of_value(node);
  if (node.is_value()) {
    for (auto [it, end] = scope.values.equal_range(hash); it != end; ++it) {
      if (it->second->operands != node.operands || !have_same_meaning(*it->second, node)) continue;
      if (node.op != Op::Load || !is_stale(*it->second)) return it->second;
      scope.values.erase(it);
      break;
    }
  }
  if (!node.origin) node.origin = origin_;
  node.id = program_.arena->next_id++;
  const Node* added = &program_.arena->nodes.emplace_back(std::move(node));
  scope.nodes.push_back(added);
  if (added->is_value()) scope.values.emplace(hash, added);
  for_each_node({added}, [&](const Node& inner) {
    if (inner.writes()) scope.last_write[program_.buffers[inner.buffer].alias_class] = added->id;
  });
  return added;
}

Value Builder::copy(const Node& model, std::vector<Value> operands) {
  Node node = model;
  node.operands = std::move(operands);
  if (node.op == Op::Elementwise) node.shape = node.operands.front()->shape;
  return add(std::move(node));
}

Block Builder::build_block(const std::function<void()>& fill) {
  open_block();
  fill();
  return close_block();
}

Block Builder::close_block() {
  Block block = without_dead_values(scopes_.back().nodes);
  scopes_.pop_back();
  return block;
}

const Node* Builder::add_region(Node region, const std::function<void()>& fill) {
  region.body = build_block(fill);
  return add(std::move(region));
}

Value Builder::constant(DType dtype, const Shape& shape, Bits bits) {
  return add({.op = Op::Constant, .dtype = dtype, .shape = shape, .bits = bits});
}

Value Builder::index(const Shape& shape, const Expr& value) {
  if (value.is_constant()) return constant(int64, shape, value.constant_term());
  return add({.op = Op::Index, .dtype = int64, .shape = shape, .map = {shape, {value}}});
}

Value Builder::mask(const IndexMap& map) {
  if (map.conditions.empty()) return constant(bool_, map.domain, 1);
  return add({.op = Op::Mask, .shape = map.domain, .map = {map.domain, {}, map.conditions}});
}

Value Builder::apply(Primitive primitive, std::vector<Value> operands) {
  const Value last = operands.back();
  return add({.op = Op::Elementwise,
              .dtype = info(primitive).gives_bool ? bool_ : last->dtype,
              .shape = last->shape,
              .operands = std::move(operands),
              .primitive = primitive});
}

Value Builder::cast(Value value, DType dtype, Rounding rounding, bool saturate) {
  const DType from = value->dtype;
  const bool exact = holds_all_of(dtype, from) || dtype == bool_;
  if (exact || (!is_float(from) && !is_float(dtype))) rounding = Rounding::NearestEven;
  // Between floats, saturation still turns infinities into the maximum.
  if (exact && !(is_float(from) && is_float(dtype))) saturate = false;
  if (from == dtype && !saturate) return value;
  return add({.op = Op::Elementwise,
              .dtype = dtype,
              .shape = value->shape,
              .operands = {value},
              .primitive = Primitive::Cast,
              .rounding = rounding,
              .saturate = saturate});
}

Value Builder::cast(Value value, DType dtype) {
  return cast(value, dtype, default_rounding(dtype));
}

Value Builder::bitcast(Value value, DType dtype) {
  if (value->dtype == dtype) return value;
  return add({.op = Op::Elementwise,
              .dtype = dtype,
              .shape = value->shape,
              .operands = {value},
              .primitive = Primitive::Bitcast});
}

Value Builder::reindex(Value value, const IndexMap& map) {
  if (map.is_identity_of(value->shape)) return value;
  return add({.op = Op::Reindex,
              .dtype = value->dtype,
              .shape = map.domain,
              .operands = {value},
              .map = map});
}

Value Builder::reindex_or(Value value, const IndexMap& map, Value fill) {
  if (map.conditions.empty()) return reindex(value, map);
  return apply(Primitive::Select, {mask(map), reindex(value, map), fill});
}

Value Builder::reduce(Primitive primitive, Value value, Order order) {
  return add({.op = Op::Reduce,
              .dtype = value->dtype,
              .shape = Shape(value->shape.begin(), value->shape.end() - 1),
              .operands = {value},
              .primitive = primitive,
              .order = order});
}

Value Builder::matmul(Value a, Value b, Value start, bool allows_tf32) {
  return add({.op = Op::Matmul,
              .dtype = start->dtype,
              .shape = start->shape,
              .operands = {a, b, start},
              .allows_tf32 = allows_tf32});
}

Value Builder::load(int buffer, const IndexMap& map) {
  const DType dtype = program_.buffers[buffer].dtype;
  return add({.op = Op::Load, .dtype = dtype, .shape = map.domain, .map = map, .buffer = buffer});
}

const Node* Builder::store(int buffer, const IndexMap& map, Value value) {
  return add({.op = Op::Store,
              .dtype = value->dtype,
              .shape = map.domain,
              .operands = {value},
              .map = map,
              .buffer = buffer});
}

void rewrite_block(Builder& builder, const Block& block, const Rewrite& rewrite) {
  std::unordered_map<Value, Value> replaced;
  for (const Node* original : block) {
    Node node = *original;
    for (Value& operand : node.operands) operand = replaced.at(operand);
    builder.set_origin(original->origin);
    replaced[original] = rewrite(*original, std::move(node));
  }
}

void rewrite_nested(Builder& builder, const Block& block, const Rewrite& rewrite) {
  rewrite_block(builder, block, [&](const Node& original, Node node) {
    if (node.is_region())
      node.body = builder.build_block([&] { rewrite_nested(builder, original.body, rewrite); });
    return rewrite(original, std::move(node));
  });
}

void rewrite_steps(Builder& builder, const Block& block, const Rewrite& rewrite) {
  rewrite_block(builder, block, [&](const Node& original, Node node) {
    if (node.op == Op::Loop || node.op == Op::When) {
      return builder.add_region(std::move(node),
                                [&] { rewrite_steps(builder, original.body, rewrite); });
    }
    const FixedBuffers as_seen(builder.program(), original);
    return rewrite(original, std::move(node));
  });
}

}  // namespace tegula::ir
