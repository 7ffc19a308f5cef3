#include "transforms/adjoint.h"

#include <algorithm>

#include "ops/indexed.h"
#include "ops/ordered_sums.h"
#include "transforms/broadcasts.h"
#include "transforms/inverse_map.h"

namespace tegula::transforms {

using namespace ops;

namespace {

/// As in `cat`: a piece that is selected costs each element of the whole a step.
constexpr int kMostPieces = 4;
/// Of the points that may share a place, so many are added one by one; and so many are compared
/// with a place's own position, rather than scattered.
constexpr int64_t kMostUnrolled = 16, kMostCompared = 8;

Shape resolved(Shape shape) {
  for (Expr& e : shape) e = trace().resolve(e);
  return shape;
}

/// `e` at each point of `reach`.
Formula evaluated(const Expr& e, const Reach& reach) {
  const auto is_indexed = [](const Expr& part) {
    return ir::contains(part, [](const ir::Atom& atom) { return atom.is_indexed_axis(); });
  };
  const auto plain = [&](const Expr& part) {
    return formula(builder().index(reach.map.domain, part));
  };
  if (!is_indexed(e)) return plain(e);
  Formula sum = plain(e.constant_term());
  for (const ir::Term& term : e.terms()) {
    Formula product = plain(term.coefficient);
    for (const ir::AtomRef& atom : term.factors) {
      if (!is_indexed(Expr(atom))) {
        product = product * plain(Expr(atom));
      } else if (atom->is_indexed_axis()) {
        product = product * formula(reach.indices[atom->id - ir::kFirstIndexedAxis]);
      } else {
        // A view divides only positions, which are not negative.
        ensure(atom->kind == ir::Atom::Kind::FloorDiv, "a view does more than divide an index");
        product = product * evaluated(atom->operands[0], reach)
                                .apply(Primitive::Quotient, evaluated(atom->operands[1], reach));
      }
    }
    sum = sum + product;
  }
  return sum;
}

Formula is_reached(const Reach& reach) {
  if (reach.indices.empty()) return formula(builder().mask(reach.map));
  Formula all = formula(reach.indices[0]) >= 0;
  for (const Value index : std::span(reach.indices).subspan(1)) all = all & (formula(index) >= 0);
  return all;
}

/// Whether each index is by itself the coordinate of one dim.
bool has_plain_indices(const Reach& reach) {
  for (size_t k = 0; k < reach.indices.size(); ++k) {
    const Expr axis = ir::indexed_axis(k);
    const auto uses = [&](const Expr& e) { return ir::depends_on(e, axis); };
    if (std::ranges::count(reach.map.index, axis) != 1 ||
        std::ranges::count_if(reach.map.index, uses) != 1)
      return false;
  }
  return true;
}

/// How many of the last dims of `source` are taken whole, in step with the last of the domain.
size_t whole_dims(const Reach& reach, const Shape& source) {
  const IndexMap& map = reach.map;
  const std::vector<Expr> axes = ir::axes_of(map.domain);
  size_t count = 0;
  for (; count < std::min(source.size(), axes.size()); ++count) {
    const size_t dim = axes.size() - 1 - count, place = source.size() - 1 - count;
    const auto uses = [&](const Expr& e) { return ir::depends_on(e, axes[dim]); };
    const auto varies = [&](Value index) {
      return index->op != ir::Op::Reindex || index->map.uses_axis(dim);
    };
    if (map.index[place] != axes[dim] || source[place] != map.domain[dim] ||
        std::ranges::count_if(map.index, uses) > 1 || std::ranges::any_of(map.conditions, uses) ||
        std::ranges::any_of(reach.indices, varies))
      break;
  }
  return count;
}

ir::Node access(ir::Op op, const Reach& reach, Value elements) {
  Values operands = reach.indices;
  operands.insert(operands.begin(), elements);
  return {.op = op,
          .dtype = elements->dtype,
          .shape = reach.map.domain,
          .operands = operands,
          .map = reach.map};
}

}  // namespace

Reach::Reach(const ir::Node& access)
    : map{resolved(access.map.domain), resolved(access.map.index), resolved(access.map.conditions),
          access.map.is_reshape},
      indices(access.indices().begin(), access.indices().end()) {}

Adjoint::Adjoint(const Shape& shape, DType dtype, int first_id)
    : shape_(resolved(shape)), dtype_(ir::compute_dtype(dtype)), first_id_(first_id) {}

Value Adjoint::zeros(const Shape& shape) const { return builder().constant(dtype_, shape, 0); }

void Adjoint::add(Value g) {
  value_ = value_ == nullptr ? g : (formula(value_) + formula(g)).value();
}

Value Adjoint::whole() {
  if (!memory_) return value_ != nullptr ? value_ : zeros(shape_);
  const Value stored = read(*memory_);
  return value_ == nullptr ? stored : (formula(stored) + formula(value_)).value();
}

const TensorState& Adjoint::in_memory() {
  if (!memory_ || value_ != nullptr) {
    memory_ = make_tensor(whole(), shape_).state();
    value_ = nullptr;
  }
  return *memory_;
}

void Adjoint::add_at(Value g, Reach reach) {
  if (reach.map.is_identity_of(shape_)) return add(g);
  if (reach.indices.empty()) g = without_broadcasts(g, reach.map, first_id_);
  const std::optional<IndexMap> inverse =
      has_plain_indices(reach) ? inverse_of(reach.map, shape_) : std::nullopt;
  if (!inverse) return scatter(g, reach);
  const Expr rivals = ir::element_count(std::span(inverse->domain).subspan(shape_.size()));
  if (!reach.indices.empty()) {
    const bool is_few = rivals.constant().value_or(INT64_MAX) <= kMostCompared;
    if (!is_few || ++pieces_ > kMostPieces) return scatter(g, reach);
  } else if (rivals == 1 && reach.map.conditions.empty() && !inverse->conditions.empty() &&
             ++pieces_ > kMostPieces) {
    if (!memory_) in_memory();
    const TensorState part = make_view(*memory_, reach.map, reach.map.domain).state();
    write(part, (formula(read(part)) + formula(g)).value());
    return;
  }
  add(gathered(g, reach, *inverse));
}

Value Adjoint::gathered(Value g, const Reach& reach, const IndexMap& inverse) const {
  const Shape rivals(inverse.domain.begin() + std::ssize(shape_), inverse.domain.end());
  const auto terms = [&](const Shape& domain, const Expr& rival) {
    IndexMap choice = IndexMap::identity(domain);
    choice.index.resize(shape_.size());
    for (const Expr& e : ir::unflatten_index(rival, rivals)) choice.index.push_back(e);
    const IndexMap map = rivals.empty() ? inverse : compose(choice, inverse);
    Formula term = formula(builder().reindex(g, map));
    for (size_t k = 0; k < reach.indices.size(); ++k) {
      const auto dim = std::ranges::find(reach.map.index, ir::indexed_axis(k));
      const Expr& place = choice.index[dim - reach.map.index.begin()];
      // Narrow positions are twice as fast to compare.
      const Expr& size = shape_[dim - reach.map.index.begin()];
      const DType dtype = ir::proves_nonnegative(INT32_MAX - size) ? int32 : int64;
      const Value index = builder().reindex(builder().cast(reach.indices[k], dtype), map);
      term = formula(builder().index(domain, place)).to(dtype).eq(formula(index)).select(term, 0);
    }
    return map.conditions.empty() ? term : formula(builder().mask(map)).select(term, 0);
  };
  const Expr count = ir::element_count(rivals);
  if (count.constant().value_or(INT64_MAX) > kMostUnrolled || count == 0) {
    Shape rows = shape_;
    rows.push_back(count);
    return builder().reduce(Primitive::Add, terms(rows, ir::axes_of(rows).back()).value());
  }
  Formula sum = terms(shape_, 0);
  for (int64_t rival = 1; rival < count.constant_term(); ++rival) sum = sum + terms(shape_, rival);
  return sum.value();
}

void Adjoint::scatter(Value g, const Reach& reach) {
  // Only the CPU takes a scatter's terms in order by itself.
  const bool sorts = trace().device().is_cuda() && !trace().scope()->in_kernel;
  if (!sorts && !reach.indices.empty()) {
    if (!memory_) in_memory();
    add_write(*memory_, access(ir::Op::Atomic, reach, g));
    return;
  }
  const auto whole = static_cast<std::ptrdiff_t>(whole_dims(reach, shape_));
  const Shape places(shape_.begin(), shape_.end() - whole);
  const Shape points(reach.map.domain.begin(), reach.map.domain.end() - whole);
  const Expr width = ir::element_count(std::span(shape_).last(whole));
  const Formula place =
      evaluated(ir::flatten_index(std::span(reach.map.index).first(places.size()), places), reach);
  IndexMap firsts = IndexMap::identity(points);
  firsts.index.resize(reach.map.domain.size());
  // An empty row has no first element to hold its place.
  firsts.require_nonnegative(width - 1);
  const Value chosen =
      builder().reindex_or(is_reached(reach).select(place, -1).value(), firsts,
                           builder().constant(int64, points, ir::encode(-1, int64)));
  const auto as_tensor = [](Value value, const Shape& shape) {
    return make_tensor(reshaped(value, shape), shape);
  };
  const Shape matrix = {ir::element_count(places), width};
  const Tensor start = make_tensor(zeros(matrix), matrix);
  const Tensor rows = as_tensor(chosen, {ir::element_count(points)});
  const Tensor terms = as_tensor(g, {ir::element_count(points), width});
  const Tensor sums = sorts ? added_to_rows(start, rows, terms)
                            : index_add_(start, 0, rows, terms, 1, {.mask = rows >= 0});
  add(reshaped(read(sums.state()), shape_));
}

Value Adjoint::at(const Reach& reach) {
  if (reach.indices.empty()) {
    if (!memory_) return builder().reindex(whole(), reach.map);
    return read(make_view(in_memory(), reach.map, reach.map.domain).state());
  }
  const Value elements = builder().add({.op = ir::Op::Load,
                                        .dtype = dtype_,
                                        .shape = reach.map.domain,
                                        .operands = reach.indices,
                                        .map = reach.map,
                                        .buffer = buffer_of(in_memory())});
  return is_reached(reach).select(formula(elements), 0).value();
}

void Adjoint::clear_at(const Reach& reach) {
  const std::optional<IndexMap> inverse =
      memory_ || !reach.indices.empty() ? std::nullopt : inverse_of(reach.map, shape_);
  if (!inverse || inverse->domain.size() > shape_.size() || ++pieces_ > kMostPieces)
    return set_at(reach, zeros(reach.map.domain));
  value_ =
      formula(builder().mask(*inverse)).select(formula(zeros(shape_)), formula(whole())).value();
}

void Adjoint::set_at(const Reach& reach, Value g) {
  add_write(in_memory(), access(ir::Op::Store, reach, g));
}

}  // namespace tegula::transforms
