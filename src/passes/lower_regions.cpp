#include "passes/lower_regions.h"

#include <algorithm>

#include "ir/builder.h"

namespace tegula::passes {

using namespace ir;

namespace {

class RegionLowering {
 public:
  explicit RegionLowering(const Program& program) : builder_(program.empty_copy()) {
    for (Buffer& each : builder_.program().buffers) {
      if (each.kind == Buffer::Kind::Local) each.lay_out({});
    }
  }

  Program run(const Block& block) {
    add_block(block, false);
    return builder_.finish();
  }

 private:
  const Buffer& buffer(const Node& access) { return builder_.program().buffers[access.buffer]; }

  void add_block(const Block& block, bool in_kernel) {
    rewrite_block(builder_, block, [&](const Node& original, Node node) -> Value {
      if (node.op == Op::Forget || (node.op == Op::Check && node.is_promise)) return nullptr;
      node.is_promise = false;
      if (node.op == Op::Atomic && node.indices().empty() &&
          (!in_kernel || buffer(node).kind == Buffer::Kind::Local))
        return add_plain_update(node);
      if (node.op == Op::Parallel) return in_kernel ? add_loops(original, 0) : add_kernel(original);
      if (!node.is_region()) return builder_.add(std::move(node));
      return builder_.add_region(std::move(node), [&] { add_block(original.body, in_kernel); });
    });
  }

  Value add_plain_update(const Node& atomic) {
    const DType wide = compute_dtype(atomic.dtype);
    const Value newcomer = builder_.cast(atomic.operands[0], wide);
    const Value old = builder_.cast(builder_.load(atomic.buffer, atomic.map), wide);
    const Value joined = builder_.apply(atomic.primitive, {newcomer, old});
    return builder_.store(atomic.buffer, atomic.map, builder_.cast(joined, atomic.dtype));
  }

  Value add_loops(const Node& parallel, size_t dim) {
    return builder_.add_region(
        {.op = Op::Loop, .shape = {parallel.shape[dim]}, .symbols = {parallel.symbols[dim]}}, [&] {
          if (dim + 1 < parallel.shape.size()) {
            add_loops(parallel, dim + 1);
          } else {
            add_block(parallel.body, true);
          }
        });
  }

  /// Whether `outer` ends with a Parallel of a fixed grid, and each iteration of that may repeat
  /// what comes before it.
  bool can_join_inner(const Node& outer) {
    if (outer.body.empty() || outer.body.back()->op != Op::Parallel) return false;
    const auto is_repeatable = [&](const Node* node) {
      if (node->op != Op::Load)
        return node->is_value() || node->op == Op::Bind || node->op == Op::Require;
      return !any_node(outer.body, [&](const Node& other) {
        return other.writes() && buffer(other).alias_class == buffer(*node).alias_class;
      });
    };
    return std::ranges::none_of(outer.body.back()->shape, varies_in_kernel) &&
           std::all_of(outer.body.begin(), outer.body.end() - 1, is_repeatable);
  }

  Value add_kernel(const Node& parallel) {
    Node kernel = parallel;
    kernel.body = builder_.build_block([&] { add_joined(kernel, parallel); });
    return builder_.add(std::move(kernel));
  }

  void add_joined(Node& kernel, const Node& outer) {
    if (!can_join_inner(outer)) return add_block(outer.body, true);
    const Node& inner = *outer.body.back();
    add_block({outer.body.begin(), outer.body.end() - 1}, true);
    // The checks before an empty grid must still run.
    Expr has_iterations = 1;
    for (size_t dim = 0; dim < inner.shape.size(); ++dim) {
      has_iterations = has_iterations * at_least(inner.shape[dim], 1);
      kernel.shape.push_back(max(inner.shape[dim], 1));
      kernel.symbols.push_back(inner.symbols[dim]);
    }
    if (has_iterations == 1) return add_joined(kernel, inner);
    builder_.add_region({.op = Op::When, .condition = has_iterations},
                        [&] { add_joined(kernel, inner); });
  }

  Builder builder_;
};

}  // namespace

Program lower_regions(const Program& program) { return RegionLowering(program).run(program.body); }

}  // namespace tegula::passes
