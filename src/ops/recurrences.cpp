#include "ops/recurrences.h"

#include <algorithm>
#include <map>

#include "ir/recurrence_nodes.h"
#include "ops/common.h"

namespace tegula::ops {
namespace {

using ir::Node;
using ir::Op;

/// A 0-d value that equals no other. No program ever computes it.
Value placeholder_like(Value value) { return builder().load(new_buffer(value->dtype, {}), {}); }

Value widened(Value value) {
  return value != nullptr && value->dtype == float32 ? builder().cast(value, float64) : value;
}

/// Adds an Elementwise node, with f64 in place of f32. Its operands are so already.
Value add_widened(Node node) {
  const Value first = node.operands[0];
  if (node.primitive == Primitive::Bitcast) {
    const bool was_f32 = itemsize(first->dtype) != itemsize(node.dtype);
    return widened(builder().bitcast(was_f32 ? builder().cast(first, float32) : first, node.dtype));
  }
  if (node.dtype == float32) node.dtype = float64;
  if (node.primitive == Primitive::Cast && node.dtype == float64)
    return builder().cast(first, float64);
  return builder().add(std::move(node));
}

/// What a function does to 0-d values. It holds nothing of the trace.
struct Steps {
  ir::Recurrence recurrence;
  /// By step, for those that are marks. Such a step takes the value, and then the rule's inputs.
  std::map<size_t, Rule> rules;
  /// It takes and gives f64 in place of f32.
  bool is_widened = false;

  /// The new totals, from the old ones and the newcomers.
  Values take(const Values& values) const {
    size_t step = 0;
    return ir::take_steps(recurrence, values, [&](Node node) {
      const auto rule = rules.find(step++);
      if (rule == rules.end())
        return is_widened ? add_widened(std::move(node)) : builder().add(std::move(node));
      const Values inputs(node.operands.begin() + 1, node.operands.end());
      return with_rule({node.operands[0]}, {rule->second, inputs})[0];
    });
  }
};

struct TracedSteps {
  Steps steps;
  /// The elements, and those of the other operands that it uses.
  Values newcomers;
  /// The 0-d values that it takes from elsewhere, constants too. They follow the newcomers.
  Values captured;

  Values operands() const { return joined(newcomers, repeated(captured, newcomers[0]->shape)); }
};

void require_elementwise(const Node& node, bool takes_elements) {
  if (node.writes() && takes_elements) {
    reject(ErrorKind::Trace,
           "combine must not write to a tensor, index one by its operands, or use them in a loop "
           "or a branch. Compute new values, with tg.where for choices");
  }
  if (node.op == Op::Check && takes_elements) {
    reject(ErrorKind::Trace,
           "combine cannot check its operands, as tg.check, indexing and dividing integers by them "
           "do");
  }
  if (node.is_region() || node.op == Op::Print || node.op == Op::Bind) {
    reject(ErrorKind::Trace,
           "combine must be elementwise, so it cannot loop, branch, print or read a number from a "
           "tensor. Use tg.where for choices");
  }
  if (takes_elements && ((node.op != Op::Elementwise && !is_mark(&node)) || !node.shape.empty())) {
    reject(ErrorKind::Trace,
           "combine must be elementwise. It gets one element of each tensor, as a 0-d tensor, and "
           "may use other 0-d tensors and numbers. Pass a larger tensor as one more operand");
  }
}

Rule portable(const Rule& rule) {
  if (rule.is_portable) return rule;
  return {[](const Pull&) -> Values {
    reject(ErrorKind::Derivative,
           "combine cannot use a function with a rule of your own. Give the rule to the function "
           "that holds the whole scan or reduction");
  }};
}

/// The calls of one function, as the nodes that they add.
class StepTracer {
 public:
  StepTracer(const Joiner& step, const Values& elements, const Values& others, bool keeps_rules)
      : keeps_rules_(keeps_rules),
        given_(joined(elements, others)),
        left_(each(elements, placeholder_like)),
        right_(each(given_, placeholder_like)) {
    const size_t start = builder().block().size();
    results_ = step(left_, right_);
    for (const Value placeholder : joined(left_, right_)) varying_.insert(placeholder);
    for (const Node* node : std::span(builder().block()).subspan(start)) {
      const bool varies =
          std::ranges::any_of(inputs_of(*node), [&](Value v) { return varying_.contains(v); });
      require_elementwise(*node, varies);
      if (!varies) continue;
      varying_.insert(node);
      nodes_.push_back(node);
    }
  }

  TracedSteps finish() {
    const std::unordered_set<Value> used = drop_unused();
    TracedSteps traced;
    for (const Value total : left_) take_number(total);
    for (size_t k = 0; k < right_.size(); ++k) {
      if (k >= left_.size() && !used.contains(right_[k])) continue;
      take_number(right_[k]);
      traced.newcomers.push_back(given_[k]);
    }
    const auto capture = [&](Value value) {
      if (varying_.contains(value) || numbers_.contains(value)) return;
      take_number(value);
      traced.captured.push_back(value);
    };
    for (const Node* node : nodes_) std::ranges::for_each(inputs_of(*node), capture);
    std::ranges::for_each(results_, capture);
    for (const Node* node : nodes_) add_step(*node, traced.steps);
    traced.steps.recurrence.results = numbers_of(results_);
    return traced;
  }

 private:
  const RuleUse* rule_of(const Node& node) const {
    return keeps_rules_ ? tape().use_of(&node) : nullptr;
  }

  Values inputs_of(const Node& node) const {
    return rule_of(node) != nullptr ? joined(node.operands, rule_of(node)->inputs) : node.operands;
  }

  std::unordered_set<Value> drop_unused() {
    std::unordered_set<Value> used(results_.begin(), results_.end());
    for (auto it = nodes_.rbegin(); it != nodes_.rend(); ++it) {
      if (used.contains(*it)) std::ranges::copy(inputs_of(**it), std::inserter(used, used.end()));
    }
    std::erase_if(nodes_, [&](const Node* node) { return !used.contains(node); });
    return used;
  }

  void add_step(const Node& node, Steps& steps) {
    const std::vector<int> operands = numbers_of(inputs_of(node));
    if (rule_of(node) != nullptr) {
      steps.rules.emplace(steps.recurrence.steps.size(), portable(rule_of(node)->rule));
    } else if (is_mark(&node)) {
      numbers_.emplace(&node, operands[0]);
      return;
    }
    take_number(&node);
    steps.recurrence.steps.push_back(
        {node.primitive, node.dtype, node.rounding, node.saturate, operands});
  }

  void take_number(Value value) { numbers_.emplace(value, next_number_++); }

  std::vector<int> numbers_of(const Values& values) const {
    std::vector<int> list;
    for (const Value value : values) list.push_back(numbers_.at(value));
    return list;
  }

  bool keeps_rules_;
  Values given_, left_, right_, results_;
  ir::Block nodes_;
  std::unordered_set<Value> varying_;
  std::unordered_map<Value, int> numbers_;
  int next_number_ = 0;
};

IndexMap to_predecessors(const Shape& shape, bool is_reversed) {
  IndexMap map = IndexMap::identity(shape);
  map.index.back() = map.index.back() + (is_reversed ? 1 : -1);
  map.require_nonnegative(is_reversed ? shape.back() - 1 - map.index.back() : map.index.back());
  return map;
}

/// With totals `s[t] = F(s[t-1], x[t])` and their cotangents `g`, the whole cotangents are
/// `c[t] = g[t] + c[t+1] dF/ds`, a recurrence the other way. Then `x[t]` gets `c[t] dF/dx`.
class RecurrenceGradient {
 public:
  RecurrenceGradient(const Steps& steps, bool is_reversed, const Pull& asked)
      : steps_(steps), is_reversed_(is_reversed), asked_(asked), states_(asked.outputs) {
    if (std::ranges::count(states_, nullptr) == 0) return;
    const Joiner step = [&](const Values& totals, const Values& next) {
      return steps.take(joined(totals, next));
    };
    const Values elements = part_of(asked.inputs, 0, count());
    const Values others(asked.inputs.begin() + std::ssize(elements), asked.inputs.end());
    const Values again = as_recurrence(recur(Op::Scan, step, elements, others, is_reversed), step,
                                       elements, others, is_reversed);
    for (size_t k = 0; k < count(); ++k) states_[k] = states_[k] != nullptr ? states_[k] : again[k];
  }

  Values run() const {
    const Values whole = whole_cotangents();
    const Values before = each(states_, [&](Value s) { return predecessors(s, is_reversed_); });
    std::vector<bool> wanted(count());
    wanted.insert(wanted.end(), asked_.wanted.begin(), asked_.wanted.end());
    Values gradients = part_of(pulled(joined(before, asked_.inputs), whole, wanted), count(),
                               asked_.inputs.size());
    const Formula takes_step =
        formula(builder().mask(to_predecessors(states_[0]->shape, is_reversed_)));
    for (size_t k = 0; k < gradients.size(); ++k) {
      const Value first = k < count() && asked_.wanted[k] ? whole[k] : nullptr;
      if (first == nullptr && gradients[k] == nullptr) continue;
      const auto or_zeros = [&](Value g) { return formula(g != nullptr ? g : zeros_for(k)); };
      gradients[k] = takes_step.select(or_zeros(gradients[k]), or_zeros(first)).value();
    }
    return gradients;
  }

 private:
  size_t count() const { return states_.size(); }

  Value zeros_for(size_t k) const {
    return builder().constant(ir::compute_dtype(asked_.inputs[k]->dtype), states_[0]->shape, 0);
  }

  Values pulled(const Values& values, const Values& cotangents, std::vector<bool> wanted) const {
    wanted.resize(values.size());
    return asked_.pull_back([&](const Values& v) { return steps_.take(v); }, values, wanted,
                            cotangents);
  }

  Values to_totals(const Values& values, const Values& cotangents) const {
    return pulled(values, cotangents, std::vector(count(), true));
  }

  /// Null for the totals that reach no cotangent: those may overflow, and zeros would make NaNs.
  Values own_cotangents() const {
    Values own = asked_.cotangents;
    for (bool grew = true; std::exchange(grew, false);) {
      const Values onward = to_totals(joined(states_, asked_.inputs), own);
      for (size_t k = 0; k < count(); ++k) {
        if (own[k] != nullptr || onward[k] == nullptr) continue;
        own[k] = zeros_for(k);
        grew = true;
      }
    }
    return own;
  }

  Values whole_cotangents() const {
    const Values own = own_cotangents();
    Values live = own;
    std::erase(live, nullptr);
    const auto spread = [&](const Values& packed) {
      size_t next = 0;
      return each(own, [&](Value g) { return g != nullptr ? packed[next++] : nullptr; });
    };
    const Joiner step = [&](const Values& later, const Values& next) {
      const Values onward = to_totals({next.begin() + std::ssize(live), next.end()}, spread(later));
      Values sums = spread(next);
      for (size_t k = 0; k < count(); ++k) {
        if (onward[k] != nullptr) sums[k] = (formula(sums[k]) + formula(onward[k])).value();
      }
      std::erase(sums, nullptr);
      return sums;
    };
    const Values others = joined(
        states_, each(asked_.inputs, [&](Value x) { return predecessors(x, !is_reversed_); }));
    return spread(as_recurrence(recur(Op::Scan, step, live, others, !is_reversed_), step, live,
                                others, !is_reversed_));
  }

  const Steps& steps_;
  bool is_reversed_;
  const Pull& asked_;
  Values states_;
};

Values gradients_in_f64(Steps steps, bool is_reversed, const Pull& asked) {
  steps.is_widened = true;
  const Values inputs = each(asked.inputs, widened), outputs = each(asked.outputs, widened);
  Pull wide{inputs, outputs, asked.cotangents, asked.wanted, asked.pull_back};
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (inputs[k] != asked.inputs[k]) wide.cotangents[k] = widened(wide.cotangents[k]);
  }
  Values gradients = RecurrenceGradient(steps, is_reversed, wide).run();
  for (size_t k = 0; k < gradients.size(); ++k) {
    if (gradients[k] != nullptr && inputs[k] != asked.inputs[k])
      gradients[k] = builder().cast(gradients[k], float32);
  }
  return gradients;
}

}  // namespace

Values each(const Values& values, const std::function<Value(Value)>& change) {
  Values changed;
  for (const Value value : values) changed.push_back(change(value));
  return changed;
}

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values part_of(const Values& values, size_t first, size_t count) {
  const std::span part = std::span(values).subspan(first, count);
  return {part.begin(), part.end()};
}

Values repeated(const Values& scalars, const Shape& shape) {
  return each(scalars, [&](Value scalar) { return builder().reindex(scalar, {shape, {}}); });
}

Joiner traced_once(const Joiner& step, const Values& elements) {
  const TracedSteps traced = StepTracer(step, elements, {}, /*keeps_rules=*/true).finish();
  return [traced](const Values& left, const Values& right) {
    return traced.steps.take(
        joined(joined(left, right), repeated(traced.captured, left[0]->shape)));
  };
}

Values recur(Op op, const Joiner& step, const Values& elements, const Values& others,
             bool is_reversed) {
  const TracedSteps traced = StepTracer(step, elements, others, /*keeps_rules=*/false).finish();
  Node node{.op = op,
            .shape = elements[0]->shape,
            .operands = traced.operands(),
            .order = {1},
            .recurrence = traced.steps.recurrence};
  if (op == Op::Reduce) node.shape.pop_back();
  node.recurrence.is_reversed = is_reversed;
  Values totals;
  for (const Value element : elements) {
    node.dtype = element->dtype;
    node.total = static_cast<int>(totals.size());
    totals.push_back(builder().add(node));
  }
  return totals;
}

Values as_recurrence(const Values& totals, const Joiner& step, const Values& elements,
                     const Values& others, bool is_reversed, bool in_f64) {
  if (!tape().is_on()) return totals;
  const TracedSteps traced = StepTracer(step, elements, others, /*keeps_rules=*/true).finish();
  const auto pull = [steps = traced.steps, is_reversed, in_f64](const Pull& asked) {
    return in_f64 ? gradients_in_f64(steps, is_reversed, asked)
                  : RecurrenceGradient(steps, is_reversed, asked).run();
  };
  return with_rule(totals, {{pull}, traced.operands()});
}

Value predecessors(Value rows, bool is_reversed) {
  const bool is_uniform = rows->op == Op::Constant ||
                          (rows->op == Op::Reindex && !rows->map.uses_axis(rows->shape.size() - 1));
  if (is_uniform) return rows;
  return builder().reindex_or(rows, to_predecessors(rows->shape, is_reversed), rows);
}

}  // namespace tegula::ops
