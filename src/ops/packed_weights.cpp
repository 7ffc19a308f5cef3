#include "ops/packed_weights.h"

#include <algorithm>
#include <set>

namespace tegula::ops {

namespace {

using ir::Atom;

constexpr int64_t kMostCodesInElement = 16;

/// `value` and what it is made of point by point, down to loads, reductions and products.
ir::Block pointwise_sources(Value value) {
  ir::Block found = {value};
  std::set<Value> seen;
  for (size_t k = 0; k < found.size(); ++k) {
    if (found[k]->op != ir::Op::Elementwise && found[k]->op != ir::Op::Reindex) continue;
    for (const Value operand : found[k]->operands) {
      if (seen.insert(operand).second) found.push_back(operand);
    }
  }
  return found;
}

int64_t example_count(const Shape& shape) {
  return trace().example(ir::element_count(shape)).value_or(0);
}

/// Whether the largest of the sources is an argument of integers or bytes, with a code for each
/// weight.
bool is_unpacked(const ir::Block& sources) {
  int64_t codes = 0, others = 0;
  for (const Value source : sources) {
    if (source->mixes_elements()) others = std::max(others, example_count(source->shape));
    if (source->op != ir::Op::Load) continue;
    const ir::Buffer& buffer = builder().program().buffers[source->buffer];
    const bool holds_codes = buffer.kind == ir::Buffer::Kind::Argument &&
                             (is_integer(buffer.dtype) || is_storage_only(buffer.dtype));
    int64_t& most = holds_codes ? codes : others;
    most = std::max(most, example_count(buffer.shape));
  }
  return codes > others && codes >= example_count(sources[0]->shape) / kMostCodesInElement;
}

/// Whether `index` divides an axis by a run-time size, or divides a sum of several axes.
bool is_tangled(const Expr& index, const Shape& domain) {
  return ir::contains(index, [&](const Atom& atom) {
    if (atom.kind != Atom::Kind::FloorDiv) return false;
    const auto divided = std::ranges::count_if(ir::axes_of(domain), [&](const Expr& axis) {
      return !axis.is_constant() && ir::depends_on(atom.operands[0], axis);
    });
    return divided > (atom.operands[1].is_constant() ? 1 : 0);
  });
}

}  // namespace

void specialize_packing(const TensorState& right) {
  if (right.rank() != 2 || !is_float(right.dtype)) return;
  const ir::Block sources = pointwise_sources(read(right));
  if (!is_unpacked(sources)) return;
  for (const Value source : sources) {
    if (source->op != ir::Op::Reindex) continue;
    for (const Expr& given : source->map.index) {
      const Expr index = trace().resolve(given);
      if (!is_tangled(index, source->shape)) continue;
      ir::contains(index, [](const Atom& atom) {
        if (atom.kind == Atom::Kind::Size && trace().example(Expr(atom)))
          trace().specialize(Expr(atom));
        return false;
      });
    }
  }
}

}  // namespace tegula::ops
