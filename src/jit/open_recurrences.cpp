#include "jit/open_recurrences.h"

#include <algorithm>

#include "ir/recurrence_nodes.h"

namespace tegula {

using namespace ir;

namespace {

Value add_loop(Builder& builder, const Node& node, bool in_kernel) {
  Program& program = builder.program();
  const auto stored = [&](Value value) {
    const int buffer = program.add_buffer(in_kernel ? Buffer::Kind::Local : Buffer::Kind::Temporary,
                                          value->dtype, value->shape);
    builder.add({.op = Op::Forget, .dtype = value->dtype, .shape = value->shape, .buffer = buffer});
    builder.store(buffer, IndexMap::identity(value->shape), value);
    return buffer;
  };
  const Shape& shape = node.operands[0]->shape;
  const Expr& length = shape.back();
  const auto after = [&](const Expr& taken) {
    IndexMap place = IndexMap::identity({shape.begin(), shape.end() - 1});
    place.index.push_back(node.recurrence.is_reversed ? length - 1 - taken : taken);
    return place;
  };
  // The running totals take the places of the elements.
  std::vector<int> buffers;
  for (const Value operand : node.operands) buffers.push_back(stored(operand));
  const std::span totals = std::span(buffers).first(node.recurrence.results.size());

  const Expr count = max(length - 1, 0);
  const int id = program.symbol_count++;
  const Expr turn = in_kernel ? counter_symbol(id, count) : size_symbol(id);
  builder.add_region({.op = Op::Loop, .shape = {count}, .symbols = {turn}}, [&] {
    std::vector<Value> values;
    for (const int buffer : totals) values.push_back(builder.load(buffer, after(turn)));
    for (const int buffer : buffers) values.push_back(builder.load(buffer, after(turn + 1)));
    values = take_steps(node.recurrence, std::move(values), builder);
    for (size_t k = 0; k < totals.size(); ++k) builder.store(totals[k], after(turn + 1), values[k]);
  });
  return builder.load(totals[node.total],
                      node.op == Op::Scan ? IndexMap::identity(shape) : after(length - 1));
}

void add_block(Builder& builder, const Block& block, bool in_kernel) {
  rewrite_block(builder, block, [&](const Node& original, Node node) {
    if (hides_inexact_steps(node)) return add_loop(builder, node, in_kernel);
    if (!node.is_region()) return builder.add(std::move(node));
    return builder.add_region(std::move(node), [&] {
      add_block(builder, original.body, in_kernel || original.op == Op::Parallel);
    });
  });
}

}  // namespace

bool hides_inexact_steps(const Node& node) {
  return std::ranges::any_of(node.recurrence.steps, [](const Recurrence::Step& step) {
    // These two can show the unspecified bits of a NaN.
    return !info(step.primitive).exact || step.primitive == Primitive::Bitcast ||
           step.primitive == Primitive::Copysign;
  });
}

Program with_open_recurrences(const Program& traced) {
  Builder builder(traced.fork().empty_copy());
  add_block(builder, traced.body, false);
  return builder.finish();
}

}  // namespace tegula
