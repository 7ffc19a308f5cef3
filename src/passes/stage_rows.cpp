#include "passes/stage_rows.h"

#include "passes/materialize.h"

namespace tegula::passes {

using namespace ir;

void stage_rows(Builder& builder, const Block& block) {
  rewrite_block(builder, block, [&](const Node& /*original*/, Node node) {
    if (!node.takes_whole_rows()) return builder.add(std::move(node));
    const Shape shape = node.shape;
    const auto leading = [](const Shape& all) {
      return element_count(std::span(all).first(all.size() - 1));
    };
    const IndexMap rows = IndexMap::identity({leading(shape), shape.back()});
    const Shape capacity = {leading(capacity_of(shape)), capacity_of(shape.back())};

    const int result = builder.program().add_buffer(Buffer::Kind::Local, node.dtype, capacity);
    int source = result;
    IndexMap place = rows;
    if (node.op == Op::Sort) {
      source =
          builder.program().add_buffer(Buffer::Kind::Local, uint64, {3, capacity[0], capacity[1]});
      place.index.insert(place.index.begin(), 0);
    }
    // Filling in the operand's own shape lets that join the sweep which computes it.
    const IndexMap flattening = IndexMap::reshape(shape, rows.domain);
    builder.store(source, compose(flattening, place), node.operands[0]);
    node.shape = rows.domain;
    node.operands = {builder.load(source, place)};
    builder.store(result, rows, builder.add(std::move(node)));
    return builder.load(result, flattening);
  });
}

}  // namespace tegula::passes
