#include "ir/index_map.h"

#include <algorithm>

#include "support/hash.h"
#include "support/text.h"

namespace tegula::ir {
namespace {

/// The shortest leading runs of `a` and `b` with the same element count, else all of both.
std::pair<size_t, size_t> matching_runs(std::span<const Expr> a, std::span<const Expr> b) {
  for (size_t i = 1; i <= a.size(); ++i) {
    for (size_t j = 1; j <= b.size(); ++j) {
      if (element_count(a.first(i)) == element_count(b.first(j))) return {i, j};
    }
  }
  return {a.size(), b.size()};
}

}  // namespace

Expr element_count(std::span<const Expr> shape) {
  Expr count = 1;
  for (const Expr& extent : shape) count = count * extent;
  return count;
}

std::vector<Expr> axes_of(const Shape& shape) {
  std::vector<Expr> axes;
  for (const Expr& extent : shape) axes.push_back(axis(static_cast<int>(axes.size()), extent));
  return axes;
}

std::vector<Expr> contiguous_strides(const Shape& shape) {
  std::vector<Expr> strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim > 1; --dim)
    strides[dim - 2] = strides[dim - 1] * shape[dim - 1];
  return strides;
}

Expr dot(std::span<const Expr> index, std::span<const Expr> strides) {
  Expr sum;
  for (size_t dim = 0; dim < index.size(); ++dim) sum = sum + index[dim] * strides[dim];
  return sum;
}

Expr flatten_index(std::span<const Expr> index, const Shape& shape) {
  return dot(index, contiguous_strides(shape));
}

std::vector<Expr> unflatten_index(const Expr& position, const Shape& shape) {
  const std::vector<Expr> strides = contiguous_strides(shape);
  std::vector<Expr> index;
  Expr outer;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) {
      index.emplace_back(0);
      continue;
    }
    const Expr whole = floor_div(position, strides[dim]);
    index.push_back(whole - outer * shape[dim]);
    outer = whole;
  }
  return index;
}

std::string format_shape(std::span<const Expr> shape) { return text("[", join(shape), "]"); }

IndexMap IndexMap::identity(const Shape& shape) { return {shape, axes_of(shape)}; }

IndexMap IndexMap::reshape(const Shape& domain, const Shape& source) {
  IndexMap map{domain, {}, {}, true};
  const std::vector<Expr> axes = axes_of(domain);
  // Runs of dims with equal counts do not mix, which keeps divisions out of the index.
  for (size_t from = 0; map.index.size() < source.size();) {
    const auto left = std::span(domain).subspan(from);
    const auto right = std::span(source).subspan(map.index.size());
    const auto [taken, given] = matching_runs(left, right);
    const Expr position = flatten_index(std::span(axes).subspan(from, taken),
                                        Shape(left.data(), left.data() + taken));
    for (const Expr& part : unflatten_index(position, Shape(right.data(), right.data() + given))) {
      map.index.push_back(part);
    }
    from += taken;
  }
  return map;
}

IndexMap IndexMap::permutation(const Shape& source, std::span<const int> order) {
  IndexMap map{{}, std::vector<Expr>(source.size())};
  for (const int dim : order) {
    map.index[dim] = axis(static_cast<int>(map.domain.size()), source[dim]);
    map.domain.push_back(source[dim]);
  }
  return map;
}

bool IndexMap::is_identity_of(const Shape& source) const {
  return domain == source && conditions.empty() && index == axes_of(domain);
}

bool IndexMap::uses_axis(size_t position) const {
  const Expr coordinate = axis(static_cast<int>(position), domain[position]);
  const auto uses = [&](const Expr& e) { return depends_on(e, coordinate); };
  return std::ranges::any_of(index, uses) || std::ranges::any_of(conditions, uses);
}

bool IndexMap::broadcasts() const {
  for (size_t dim = 0; dim < domain.size(); ++dim) {
    if (!uses_axis(dim) && !proves_nonnegative(1 - domain[dim])) return true;
  }
  return false;
}

bool IndexMap::divides() const {
  return std::ranges::any_of(index, [](const Expr& e) {
    return contains(e, [](const Atom& atom) {
      return atom.kind == Atom::Kind::FloorDiv && contains(atom.operands[0], Atom::Kind::Axis);
    });
  });
}

void IndexMap::require_nonnegative(const Expr& value) {
  if (std::ranges::find(conditions, value) != conditions.end()) return;
  if (!proves_nonnegative(value)) conditions.push_back(value);
}

size_t IndexMap::hash() const {
  size_t result = 0;
  for (const auto* list : {&domain, &index, &conditions}) {
    for (const Expr& e : *list) result = mix_hash(result, e.hash());
  }
  return result;
}

IndexMap compose(const IndexMap& outer, const IndexMap& inner) {
  IndexMap map{outer.domain, {}, outer.conditions, outer.is_reshape && inner.is_reshape};
  for (const Expr& e : inner.index) map.index.push_back(substitute_axes(e, outer.index));
  for (const Expr& e : inner.conditions) map.require_nonnegative(substitute_axes(e, outer.index));
  return map;
}

Shape substitute(const Shape& shape, const Replacement& replace) {
  Shape result;
  for (const Expr& e : shape) result.push_back(substitute(e, replace));
  return result;
}

IndexMap substitute(const IndexMap& map, const Replacement& replace) {
  IndexMap result{
      substitute(map.domain, replace), substitute(map.index, replace), {}, map.is_reshape};
  for (const Expr& e : map.conditions) result.require_nonnegative(substitute(e, replace));
  return result;
}

std::string to_string(const IndexMap& map) {
  std::string out = format_shape(map.index);
  for (const Expr& condition : map.conditions) out += text(" if ", condition, " >= 0");
  return out;
}

}  // namespace tegula::ir
