#include "passes/order_scatters.h"

#include <utility>

#include "ir/builder.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// The domain of `write`, with the dims along which only its indices move as one last dim.
IndexMap with_rivals_last(const Node& write) {
  IndexMap map{{}, std::vector<Expr>(write.shape.size())};
  std::vector<size_t> rivals;
  Shape extents;
  for (size_t dim = 0; dim < write.shape.size(); ++dim) {
    if (write.map.uses_axis(dim)) {
      map.index[dim] = axis(static_cast<int>(map.domain.size()), write.shape[dim]);
      map.domain.push_back(write.shape[dim]);
    } else {
      rivals.push_back(dim);
      extents.push_back(write.shape[dim]);
    }
  }
  map.domain.push_back(element_count(extents));
  const std::vector<Expr> index = unflatten_index(axes_of(map.domain).back(), extents);
  for (size_t k = 0; k < rivals.size(); ++k) map.index[rivals[k]] = index[k];
  return map;
}

void add_block(Builder& builder, const Block& block, bool orders) {
  rewrite_block(builder, block, [&](const Node& original, Node node) {
    if (node.is_region()) {
      return builder.add_region(std::move(node), [&] {
        add_block(builder, original.body, orders && original.op != Op::Parallel);
      });
    }
    const bool is_masked = std::exchange(node.rivals, Rivals::Any) == Rivals::Masked;
    if (!orders || !(is_masked || (node.op == Op::Atomic && !node.indices().empty())))
      return builder.add(std::move(node));
    if (is_masked) node.operands[1] = node.operands[1]->operands[1];
    const IndexMap map = with_rivals_last(node);
    for (Value& operand : node.operands) operand = builder.reindex(operand, map);
    node.map = compose(map, node.map);
    node.shape = map.domain;
    node.rivals = Rivals::InOrder;
    return builder.add(std::move(node));
  });
}

}  // namespace

Program order_scatters(const Program& program, const Target& target) {
  Builder builder(program.empty_copy());
  add_block(builder, program.body, target.orders_scatters);
  return builder.finish();
}

}  // namespace tegula::passes
