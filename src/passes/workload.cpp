#include "passes/workload.h"

namespace tegula::passes {

using namespace ir;

namespace {

Expr at_most(const Expr& extent) {
  return varies_in_kernel(extent) ? upper_bound(extent).value_or(1) : extent;
}

Expr most_elements(const Shape& shape) {
  Expr count = 1;
  for (const Expr& extent : shape) count = count * at_most(extent);
  return count;
}

/// 0 in the calls where the host can see that `condition` fails.
Expr may_hold(const Expr& condition) {
  return varies_in_kernel(condition) || contains(condition, Atom::Kind::Axis) ? 1 : condition;
}

Expr elements_reached(const Node& access) {
  Expr count = 1;
  for (size_t dim = 0; dim < access.map.domain.size(); ++dim) {
    if (!access.indices().empty() || access.map.uses_axis(dim))
      count = count * at_most(access.map.domain[dim]);
  }
  for (const Expr& condition : access.map.conditions)
    count = count * may_hold(at_least(condition, 0));
  return count;
}

/// One for each element of arithmetic, whatever it costs.
Expr float_operations(const Node& node) {
  if (!is_float(node.dtype)) return 0;
  if (node.op == Op::Reduce || node.op == Op::Scan || node.op == Op::Accumulate)
    return most_elements(node.operands[0]->shape);
  const bool computes = node.op == Op::Elementwise && node.primitive > Primitive::Select;
  return computes ? most_elements(node.shape) * (node.is(Primitive::Fma) ? 2 : 1) : 0;
}

void add_block(const Program& program, const Block& block, const Expr& times, Workload& total) {
  for (const Node* node : block) {
    if (node->is_region()) {
      const Expr runs =
          node->op == Op::When ? may_hold(node->condition) : most_elements(node->shape);
      add_block(program, node->body, times * runs, total);
      continue;
    }
    total.operations = total.operations + times * float_operations(*node);
    if (node->op == Op::Matmul) {
      const Node& a = *node->operands[0];
      const Expr products = times * most_elements(node->shape) * at_most(a.shape.back());
      total.product_operations = total.product_operations + 2 * products;
      total.product_dtype = a.dtype;
    }
    if (node->op == Op::Load || node->writes()) {
      Expr& elements = (node->writes() ? total.written : total.read)[node->buffer];
      elements = elements + times * elements_reached(*node);
    }
  }
}

}  // namespace

Workload workload_of(const Program& program, const Node& kernel) {
  Workload total;
  add_block(program, {&kernel}, 1, total);
  return total;
}

}  // namespace tegula::passes
