#include "jit/unordered_sums.h"

#include <algorithm>
#include <cmath>

#include "ir/builder.h"

namespace tegula {

using namespace ir;
using calculator::Elements;

bool is_unordered_sum(const Node& node) {
  return node.op == Op::Atomic && is_float(node.dtype) && !node.indices().empty() &&
         !node.is_promise;
}

bool is_read_back(const Node& node) { return node.op == Op::Load && node.is_promise; }

Program with_read_backs(const Program& traced) {
  Builder builder(traced.fork().empty_copy());
  rewrite_nested(builder, traced.body, [&](const Node& original, Node node) {
    const Value added = builder.add(node);
    if (!is_unordered_sum(original)) return added;
    Node load = node;
    load.op = Op::Load;
    load.is_promise = true;
    load.operands.erase(load.operands.begin());
    node.op = Op::Store;
    node.operands[0] = builder.add(std::move(load));
    return builder.add(std::move(node));
  });
  return builder.finish();
}

SumBounds::SumBounds(const Program& program) {
  const Node* write = nullptr;
  for_each_node(program.body, [&](const Node& node) {
    if (is_unordered_sum(node)) write = &node;
    if (!is_read_back(node)) return;
    writes_[&node] = write;
    terms_[write->operands[0]];
  });
}

void SumBounds::observe(const Node& node, const Elements& result) {
  if (const auto found = terms_.find(&node); found != terms_.end()) found->second = result.bits;
}

std::vector<bool> SumBounds::accepts(const Node& read_back,
                                     const std::vector<const Elements*>& indices,
                                     const Elements& expected, const std::vector<Bits>& got,
                                     const int64_t* symbols) const {
  const Node& write = *writes_.at(&read_back);
  const DType dtype = write.dtype;
  const bool adds = write.primitive == Primitive::Add;
  /// Of the terms at one place. A product's are its factors above and below 1.
  struct Terms {
    Exact count = 0;
    Exact sum = 0;
    Exact growth = 1;
    Exact shrinkage = 1;
  };
  std::map<std::vector<int64_t>, Terms> by_place;
  std::vector<const Terms*> terms_of(got.size());
  std::vector<int64_t> point(kFirstIndexedAxis + indices.size());
  for (size_t i = 0; i < got.size(); ++i) {
    for (size_t dim = expected.shape.size(), left = i; dim-- > 0; left /= expected.shape[dim])
      point[dim] = static_cast<int64_t>(left % expected.shape[dim]);
    for (size_t k = 0; k < indices.size(); ++k)
      point[kFirstIndexedAxis + k] = static_cast<int64_t>(indices[k]->bits[i]);
    if (*std::ranges::min_element(point) < 0) continue;
    std::vector<int64_t> place;
    for (const Expr& e : write.map.index) place.push_back(evaluate(e, symbols, point.data()));
    const Exact size = std::fabs(decode(terms_.at(write.operands[0])[i], dtype));
    Terms& terms = by_place[place];
    terms = {terms.count + 1, terms.sum + size, terms.growth * std::fmax(size, 1),
             terms.shrinkage * std::fmin(size, 1)};
    terms_of[i] = &terms;
  }

  std::vector<bool> accepted(got.size(), true);
  const Exact least = decode(1, dtype);
  for (size_t i = 0; i < got.size(); ++i) {
    if (terms_of[i] == nullptr || got[i] == expected.bits[i]) continue;
    const Terms& terms = *terms_of[i];
    const Exact wanted = decode(expected.bits[i], dtype);
    const Exact found = decode(got[i], dtype);
    // No partial result is larger than this, since the old value is the result without the terms.
    const Exact largest =
        adds ? std::fabs(wanted) + 2 * terms.sum : std::fabs(wanted) / terms.shrinkage;
    const Exact error =
        std::ldexp(terms.count + 4, -fraction_bits(dtype)) * (adds ? largest : std::fabs(wanted)) +
        (adds ? 0 : terms.count * least * terms.growth);
    const bool may_overflow = terms.count > 1 && !(largest + error <= highest_value(dtype));
    const bool are_finite = std::isfinite(wanted) && std::isfinite(found);
    accepted[i] = are_finite ? terms.count > 1 && std::fabs(found - wanted) <= error
                             : may_overflow || (std::isnan(wanted) && std::isnan(found));
  }
  return accepted;
}

}  // namespace tegula
