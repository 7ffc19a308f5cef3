#include "passes/split_scans.h"

#include "ir/formula.h"
#include "passes/size_classes.h"

namespace tegula::passes {

using namespace ir;

namespace {

class ScanSplitter {
 public:
  ScanSplitter(Builder& builder, const Sizes& sizes, int64_t longest)
      : builder_(builder), sizes_(sizes), longest_(longest) {}

  Value scan(Primitive primitive, Value rows) {
    const Expr& length = rows->shape.back();
    if (sizes_.of(length) <= longest_) return plain_scan(primitive, rows, {});
    Shape shape = rows->shape;
    shape.back() = ceil_div(length, kScanChunk);
    shape.emplace_back(kScanChunk);
    IndexMap cut = IndexMap::identity(shape);
    const Expr position = cut.index.rbegin()[1] * kScanChunk + cut.index.back();
    cut.index.pop_back();
    cut.index.back() = position;
    cut.require_nonnegative(length - 1 - position);
    const Value chunks = or_identity(primitive, rows, cut);

    const DType wide = rows->dtype == float32 ? float64 : rows->dtype;
    const Value totals = builder_.cast(builder_.reduce(primitive, chunks, {1, kScanChunk}), wide);
    // Integers have the same totals in any order.
    const Value carries =
        is_float(wide) ? plain_scan(primitive, totals, {1}) : scan(primitive, totals);
    IndexMap before = IndexMap::identity(totals->shape);
    before.index.back() = before.index.back() - 1;
    before.require_nonnegative(before.index.back());
    IndexMap repeat = IndexMap::identity(shape);
    repeat.index.pop_back();
    const Value joined = builder_.apply(
        primitive, {builder_.cast(plain_scan(primitive, chunks, {}), wide),
                    builder_.reindex(or_identity(primitive, carries, before), repeat)});

    Shape padded = rows->shape;
    padded.back() = shape.rbegin()[1] * kScanChunk;
    const Value flat =
        builder_.reindex(builder_.cast(joined, rows->dtype), IndexMap::reshape(padded, shape));
    return builder_.reindex(flat, IndexMap::identity(rows->shape));
  }

 private:
  Value plain_scan(Primitive primitive, Value rows, Order order) {
    return builder_.add({.op = Op::Scan,
                         .dtype = rows->dtype,
                         .shape = rows->shape,
                         .operands = {rows},
                         .primitive = primitive,
                         .order = order});
  }

  Value or_identity(Primitive primitive, Value value, const IndexMap& map) {
    return builder_.reindex_or(
        value, map,
        builder_.constant(value->dtype, map.domain, identity_of(primitive, value->dtype)));
  }

  Builder& builder_;
  const Sizes& sizes_;
  int64_t longest_;
};

}  // namespace

Program split_scans(const Program& program, const Target& target) {
  if (target.longest_scan == 0 || !any_node(program.body, Op::Scan)) return program;
  // At random, a row of a few chunks is long.
  const bool is_random = target.seed && *target.seed % 2 == 0;
  const Sizes sizes = is_random ? Sizes(program.hints) : ample_sizes(program, target);
  Builder builder(program.empty_copy());
  ScanSplitter splitter(builder, sizes, is_random ? kScanChunk : target.longest_scan);
  rewrite_steps(builder, program.body, [&](const Node& /*original*/, Node node) {
    return node.op == Op::Scan && !node.recurs() ? splitter.scan(node.primitive, node.operands[0])
                                                 : builder.add(std::move(node));
  });
  return builder.finish();
}

}  // namespace tegula::passes
