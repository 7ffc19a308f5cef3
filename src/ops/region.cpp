#include "ops/region.h"

#include <algorithm>
#include <unordered_map>

#include "ops/common.h"

namespace tegula {

using namespace ops;
using ir::Node;
using ir::Op;

namespace {

/// Each level of loops doubles the time that tracing takes.
constexpr size_t kDeepestNesting = 16;

/// The first node of either block that has no equal in the other, or null.
const Node* first_difference(const ir::Block& first, const ir::Block& second) {
  std::unordered_map<Value, Value> twins;
  for (size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    const auto is_twin = [&](Value a, Value b) { return twins.at(a) == b; };
    if (!ir::have_same_meaning(*first[i], *second[i]) ||
        !std::ranges::equal(first[i]->operands, second[i]->operands, is_twin))
      return second[i];
    if (const Node* inner = first_difference(first[i]->body, second[i]->body)) return inner;
    twins[first[i]] = second[i];
  }
  if (first.size() == second.size()) return nullptr;
  return first.size() < second.size() ? second[first.size()] : first[second.size()];
}

Expr step_of(const Scalar& given) {
  Expr step = integer_of(given, "step");
  trace().expect(1 - ir::equals(step, 0), ErrorKind::Value, "step must not be zero");
  return step;
}

}  // namespace

Region::Region(Op op)
    : node_{.op = op, .is_uneven = op == Op::Parallel, .origin = OpScope::origin()} {
  if (!Trace::is_active())
    reject(ErrorKind::Trace,
           "works only inside a jit function. Decorate the function with @tg.jit");
  trace_ = trace().shared_from_this();
  Scope& outer = *trace_->scope();
  if (outer.depth == kDeepestNesting)
    reject(ErrorKind::Value, "loops and branches can be nested only ", kDeepestNesting, " deep");
  if (outer.regions_taken == outer.slots->regions.size())
    outer.slots->regions.push_back(std::make_shared<Slots>());
  model_ = {trace_->scope(),
            node_.origin,
            outer.slots->regions[outer.regions_taken++],
            outer.depth + 1,
            outer.in_kernel || op == Op::Parallel,
            outer.surely_runs,
            outer.is_entered};
  model_.is_tile_code = true;
}

void Region::add_dim(const Expr& start, const Expr& step, const Expr& count) {
  const int id = trace_->take_symbol();
  node_.shape.push_back(count);
  node_.symbols.push_back(model_.in_kernel ? ir::counter_symbol(id, count) : ir::size_symbol(id));
  indices_.push_back(start + step * node_.symbols.back());
  model_.surely_runs = model_.surely_runs && trace_->example(count).value_or(0) > 0;
}

Region Region::parallel(const Sizes& sizes, const Sizes& steps) {
  Region region(Op::Parallel);
  if (sizes.empty() || (steps.size() != 1 && steps.size() != sizes.size())) {
    reject(ErrorKind::Value, "needs one or more sizes, and one step or one for each; got ",
           sizes.size(), " sizes and ", steps.size(), " steps");
  }
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const Expr step = step_of(steps[steps.size() == 1 ? 0 : dim]);
    trace().expect(ir::at_least(step, 0), ErrorKind::Value, "step must be positive, got {}",
                   {step});
    const Expr size = ir::max(integer_of(sizes[dim], "sizes"), 0);
    region.add_dim(0, step, ir::max(trip_count(0, size, ir::max(step, 1)), 0));
  }
  require_indexable(region.node_.shape);
  return region;
}

Region Region::loop(const Scalar& start, const Scalar& stop, const Scalar& step) {
  Region region(Op::Loop);
  const Expr stride = step_of(step);
  const Expr first = integer_of(start, "start");
  region.add_dim(first, stride, trip_count(first, integer_of(stop, "stop"), stride));
  return region;
}

Region Region::when(const Operand& condition) {
  Region region(Op::When);
  const Tensor* tensor = condition.tensor();
  if (tensor != nullptr && tensor->ndim() > 0) {
    reject(ErrorKind::Type, "the condition must be a scalar or a 0-d tensor, got ",
           describe(traced(condition)), ". Reduce it with tg.any or tg.all, or use tg.where");
  }
  const Scalar scalar =
      tensor != nullptr ? Scalar(cast(cast(condition, bool_), int64)) : *condition.scalar();
  region.node_.condition = expr_of(scalar.is_bool() ? scalar : scalar != 0);
  const std::optional<int64_t> holds = trace().example(region.node_.condition);
  region.model_.surely_runs = region.model_.surely_runs && holds == 1;
  if (holds) region.model_.is_entered = region.model_.is_entered * region.node_.condition;
  return region;
}

bool Region::next() {
  const OpScope op(*node_.origin);
  Trace::require_current(trace_.get(), "loop");
  if (scope_ ? !scope_->is_open : trace_->scope() != model_.outer) {
    reject(ErrorKind::Trace, "a loop can be run only once, where it was made. Call tg.",
           node_.origin->op, " in the for or with statement itself");
  }
  if (scope_) bodies_.push_back(trace_->leave(*scope_));
  if (bodies_.size() < (node_.op == Op::When || is_traced_once_ ? 1 : 2)) {
    // Knowing what the first trace found out, the second could spell the same sizes differently.
    if (scope_) trace_->set_equal_sizes(equal_sizes_);
    equal_sizes_ = trace_->equal_sizes();
    scope_ = std::make_shared<Scope>(model_);
    trace_->enter(scope_);
    return true;
  }
  if (bodies_.size() == 2) require_equal(bodies_[0], bodies_[1]);
  node_.body = bodies_.back();
  trace_->builder().add(node_);
  return false;
}

Sizes Region::indices() const {
  Sizes scalars;
  for (const Expr& index : indices_) scalars.push_back(make_scalar(ir::ScalarKind::Integer, index));
  return scalars;
}

void Region::require_equal(const ir::Block& first, const ir::Block& second) const {
  const Node* different = first_difference(first, second);
  if (different == nullptr) return;
  fail(ErrorKind::Trace,
       different->origin->describe(text(
           "this differs from one iteration of tg.", node_.origin->op,
           " to the next, because the body changes a variable of the host language, as `offset += "
           "64` or `a, b = b, a` does. The body is compiled once: compute such numbers from the "
           "loop "
           "variable, and keep other state in a tensor that you update in place, `x[...] = ...`")),
       node_.origin->also());
}

}  // namespace tegula
