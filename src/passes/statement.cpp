#include "passes/statement.h"

#include <algorithm>

#include "support/fail.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// Finds each value behind a statement once for each map that it is read through.
class Collector {
 public:
  std::vector<Access> reads;
  std::vector<Expr> index_values;
  int cost = 1;

  /// Gives the dims of the domain of `map` along which `value` can differ, as bits.
  unsigned visit(Value value, const IndexMap& map) {
    std::vector<Visit>& visits = seen_[value];
    const auto earlier = std::ranges::find(visits, map, &Visit::map);
    if (earlier != visits.end()) return earlier->dims;
    return visits.emplace_back(Visit{map, collect(value, map)}).dims;
  }

  /// `domain` is [..., M, N, K].
  void visit_factors(const Node& matmul, const Shape& domain) {
    const std::vector<Expr> axes = axes_of(domain);
    const size_t m = axes.size() - 3;
    const auto visit_matrix = [&](Value operand, size_t rows, size_t columns) {
      IndexMap map{domain, {axes.begin(), axes.end() - 3}};
      map.index.insert(map.index.end(), {axes[rows], axes[columns]});
      visit(operand, map);
    };
    visit_matrix(matmul.operands[0], m, m + 2);
    visit_matrix(matmul.operands[1], m + 2, m + 1);
    visit_matrix(matmul.operands[2], m, m + 1);
  }

 private:
  struct Visit {
    IndexMap map;
    unsigned dims;
  };

  unsigned collect(Value value, const IndexMap& map) {
    unsigned dims = 0;
    if (value->op == Op::Elementwise) {
      cost += info(value->primitive).cost;
      for (const Value operand : value->operands) dims |= visit(operand, map);
      return dims;
    }
    if (value->op == Op::Constant) return dims;
    ensure(!value->mixes_elements(), "a reduction was not materialized");
    const IndexMap composed = compose(map, value->map);
    if (value->op == Op::Reindex) return visit(value->operands[0], composed);

    ++cost;
    index_values.insert(index_values.end(), composed.conditions.begin(), composed.conditions.end());
    if (value->op == Op::Index) index_values.push_back(composed.index[0]);
    const size_t place = reads.size();
    if (value->op == Op::Load) reads.push_back({value->buffer, composed});
    for (const Value index : value->indices()) {
      const unsigned own = visit(index, map);
      reads[place].index_dims.push_back(own);
      dims |= own;
    }
    for (size_t dim = 0; dim < map.domain.size(); ++dim)
      dims |= unsigned{composed.uses_axis(dim)} << dim;
    return dims;
  }

  std::unordered_map<Value, std::vector<Visit>> seen_;
};

}  // namespace

Statement::Statement(const Node& root_node) : root(&root_node), source(root_node.operands[0]) {
  if (source->recurs()) recurrence = source;
  if (source->op == Op::Reduce) {
    reduce = source;
    source = reduce->operands[0];
  }
  if (root->writes()) write = Access{root->buffer, root->map};
  const Value elements = source->takes_whole_rows() ? source->operands[0] : source;
  domain_ = elements->shape;
  Collector collector;
  if (source->op == Op::Matmul) {
    matmul = source;
    domain_.push_back(matmul->operands[0]->shape.back());
    collector.visit_factors(*matmul, domain_);
  } else if (recurrence != nullptr) {
    for (const Value operand : recurrence->operands)
      collector.visit(operand, IndexMap::identity(domain_));
    for (const Recurrence::Step& step : recurrence->recurrence.steps)
      collector.cost += info(step.primitive).cost;
  } else {
    collector.visit(elements, IndexMap::identity(domain_));
    for (const Value index : root->indices())
      write->index_dims.push_back(collector.visit(index, IndexMap::identity(domain_)));
  }
  reads = std::move(collector.reads);
  index_values = std::move(collector.index_values);
  cost = collector.cost;
}

std::vector<Access> reads_behind(Value value) {
  Collector collector;
  collector.visit(value, IndexMap::identity(value->shape));
  return std::move(collector.reads);
}

bool Access::is_indexed() const {
  return std::ranges::any_of(map.conditions,
                             [](const Expr& e) { return contains(e, &Atom::is_indexed_axis); });
}

std::vector<int> Statement::long_axes() const {
  std::vector<int> axes;
  for (int dim = 0; dim < static_cast<int>(kept().size()); ++dim) {
    if (kept()[dim] != 1) axes.push_back(dim);
  }
  return axes;
}

std::vector<Access> Statement::accesses() const {
  std::vector<Access> all = reads;
  if (write) all.push_back(*write);
  return all;
}

std::vector<Statement> statements_of(const Block& block) {
  std::vector<Statement> statements;
  for (const Node* node : block) {
    if (node->is_statement()) statements.emplace_back(*node);
  }
  return statements;
}

void add_step(Builder& builder, const Node& step) {
  if (step.op == Op::Barrier) return;
  Node copy = step;
  for (Value& load : copy.operands) load = builder.add(*load);
  builder.add(std::move(copy));
}

Expr offset_of(const Program& program, const Access& access) {
  return dot(access.map.index, program.buffers[access.buffer].strides);
}

std::vector<std::pair<Access, Access>> conflicts(const Program& program, const Statement& a,
                                                 const Statement& b) {
  std::vector<std::pair<Access, Access>> pairs;
  const auto consider = [&](const Access& x, const Access& y) {
    if (program.buffers[x.buffer].alias_class == program.buffers[y.buffer].alias_class) {
      pairs.emplace_back(x, y);
    }
  };
  if (a.write && b.write) consider(*a.write, *b.write);
  for (const Access& read : b.reads) {
    if (a.write) consider(*a.write, read);
  }
  for (const Access& read : a.reads) {
    if (b.write) consider(read, *b.write);
  }
  return pairs;
}

bool can_merge_dims(std::span<const Expr> values, const Shape& domain, size_t dim) {
  if (domain[dim] == 1 || domain[dim + 1] == 1) return true;
  const Expr outer = axis(static_cast<int>(dim), domain[dim]);
  const Expr inner = axis(static_cast<int>(dim) + 1, domain[dim + 1]);
  return std::ranges::all_of(values, [&](const Expr& value) {
    const std::optional<Expr> outer_step = slope(value, outer);
    const std::optional<Expr> inner_step = slope(value, inner);
    return outer_step && inner_step && *outer_step == *inner_step * domain[dim + 1];
  });
}

Value Rebuilder::product(const IndexMap& kept) {
  const Node& matmul = *statement_->matmul;
  const auto with_depth_at = [&](size_t from_end) {
    IndexMap map = kept;
    const size_t dim = map.domain.size() - from_end;
    map.domain[dim] = statement_->domain().back();
    map.index[map.index.size() - from_end] = axis(static_cast<int>(dim), map.domain[dim]);
    return map;
  };
  const Value a = at(matmul.operands[0], with_depth_at(1));
  const Value b = at(matmul.operands[1], with_depth_at(2));
  const Value start = at(matmul.operands[2], kept);
  builder_.set_origin(matmul.origin);
  return builder_.matmul(a, b, start, matmul.allows_tf32);
}

Value Rebuilder::operand(const IndexMap& kept, const std::optional<Expr>& length) {
  if (statement_->matmul != nullptr) return product(kept);
  if (statement_->recurrence != nullptr) {
    Node node = *statement_->recurrence;
    IndexMap rows = kept;
    if (node.op == Op::Reduce) {
      rows.domain.push_back(statement_->domain().back());
      rows.index.push_back(axes_of(rows.domain).back());
    }
    for (Value& operand : node.operands) operand = at(operand, rows);
    node.shape = kept.domain;
    return builder_.add(std::move(node));
  }
  if (statement_->source->takes_whole_rows()) {
    Node node = *statement_->source;
    IndexMap rows = kept;
    rows.domain.back() = statement_->domain().back();
    rows.index.back() = axes_of(rows.domain).back();
    node.operands = {at(node.operands[0], rows)};
    node.shape = kept.domain;
    return builder_.add(std::move(node));
  }
  if (statement_->reduce == nullptr) return at(statement_->source, kept);
  IndexMap map = kept;
  map.domain.push_back(length.value_or(statement_->domain().back()));
  map.index.push_back(axes_of(map.domain).back());
  const Value rows = at(statement_->source, map);
  builder_.set_origin(statement_->reduce->origin);
  return builder_.reduce(statement_->reduce->primitive, rows, statement_->reduce->order);
}

const Node* Rebuilder::root(const IndexMap& kept, Value operand) {
  Node node = *statement_->root;
  node.shape = kept.domain;
  node.operands = {operand};
  for (const Value index : statement_->root->indices()) node.operands.push_back(at(index, kept));
  if (node.writes()) node.map = compose(kept, node.map);
  return builder_.add(std::move(node));
}

/// What `index` is a view of, and the map to that. Conditions are dropped if each point has a
/// source anyway: under a `cat`, they would make a row's index seem to differ along the row.
static std::pair<Value, IndexMap> unconditional_source(Value index, IndexMap map) {
  for (; index->op == Op::Reindex; index = index->operands[0]) map = compose(map, index->map);
  bool is_inside = !map.conditions.empty();
  for (size_t dim = 0; dim < map.index.size() && is_inside; ++dim) {
    is_inside = proves_nonnegative(map.index[dim]) &&
                proves_nonnegative(index->shape[dim] - 1 - map.index[dim]);
  }
  if (is_inside) map.conditions.clear();
  return {index, map};
}

Value Rebuilder::at(Value value, const IndexMap& map) {
  for (const auto& [seen, result] : built_[value]) {
    if (seen == map) return result;
  }
  const Value result = build(*value, map);
  built_[value].emplace_back(map, result);
  return result;
}

Value Rebuilder::build(const Node& node, const IndexMap& map) {
  builder_.set_origin(node.origin);
  switch (node.op) {
    case Op::Constant: return builder_.constant(node.dtype, map.domain, node.bits);
    case Op::Index:
      return builder_.index(map.domain, substitute_axes(node.map.index[0], map.index));
    case Op::Mask: return builder_.mask(compose({map.domain, map.index}, node.map));
    case Op::Reindex: return at(node.operands[0], compose(map, node.map));
    case Op::Load: {
      const IndexMap place = compose(map, node.map);
      if (!node.operands.empty()) {
        Node gather = node;
        gather.shape = place.domain;
        gather.map = place;
        for (Value& index : gather.operands) {
          const auto [source, way] = unconditional_source(index, map);
          index = at(source, way);
        }
        return builder_.add(std::move(gather));
      }
      const Value known = forward_ ? forward_(node.buffer, place) : nullptr;
      return known != nullptr ? known : builder_.load(node.buffer, place);
    }
    default: break;
  }

  if (broadcasts_ == Broadcasts::Keep && map.broadcasts()) {
    IndexMap narrow = map;
    IndexMap spread = IndexMap::identity(map.domain);
    for (size_t dim = 0; dim < map.domain.size(); ++dim) {
      if (map.uses_axis(dim)) continue;
      // Not a plain 1: an empty domain must still read nothing.
      narrow.domain[dim] = min(map.domain[dim], 1);
      spread.index[dim] = 0;
    }
    if (narrow.domain != map.domain && !narrow.broadcasts())
      return builder_.reindex(at(&node, narrow), spread);
  }
  std::vector<Value> operands;
  for (const Value operand : node.operands) operands.push_back(at(operand, map));
  return builder_.copy(node, std::move(operands));
}

}  // namespace tegula::passes
