#include "transforms/reverse.h"

#include <algorithm>
#include <map>

#include "transforms/slopes.h"

namespace tegula::transforms {

using namespace ops;
using ir::Node;
using ir::Op;

namespace {

Values pull_back(const std::function<Values(const Values&)>& function, const Values& at,
                 const std::vector<bool>& wanted, const Values& cotangents);

class Reverser {
 public:
  explicit Reverser(const Activity& activity) : activity_(activity) {}

  Derivation run(const ir::Block& nodes, const Values& primals, const Seeds& seeds) {
    if (!nodes.empty()) first_id_ = nodes.back()->id + 1;
    for (const auto& [value, cotangent] : seeds) add(value, cotangent);
    const std::unordered_set<Value> marks(primals.begin(), primals.end());
    for (auto it = nodes.rbegin(); it != nodes.rend(); ++it) {
      if (!marks.contains(*it)) take(**it);
    }
    for (const Value mark : primals) derivation_.gradients.push_back(cotangent_of(mark));
    return std::move(derivation_);
  }

 private:
  Value linear(Value g) {
    derivation_.linear.insert(g);
    return g;
  }

  Adjoint& adjoint_of(Value value) {
    return values_.try_emplace(value, value->shape, value->dtype, first_id_).first->second;
  }

  /// `branch`, unless it is null, says where `g` need not be zero.
  void add(Value value, Value g, Value branch = nullptr) {
    if (g == nullptr || !activity_.is_active(value)) return;
    Value& known =
        branches_.try_emplace(value, values_.contains(value) ? nullptr : branch).first->second;
    if (known != branch)
      known = known && branch ? (formula(known) | formula(branch)).value() : nullptr;
    adjoint_of(value).add(linear(g));
  }

  Value cotangent_of(Value value) {
    const auto found = values_.find(value);
    return found == values_.end() ? nullptr : linear(found->second.whole());
  }

  void refuse(const Node& node, Value g, std::string_view why) {
    derivation_.refusals.push_back({g, node.origin->describe(why)});
  }

  void take(const Node& node) {
    const RuleUse* use = tape().use_of(&node);
    const bool is_reached = use != nullptr    ? &node == use->first_output()
                            : node.is_value() ? values_.contains(&node)
                                              : !buffers_.empty();
    if (!is_reached) return;
    // The ops of a user's rule name their own lines.
    if (use != nullptr && use->start) return take_rule(*use);
    const OpScope scope(
        {text("gradient of ", node.origin->op), node.origin->file, node.origin->line});
    if (use != nullptr) return take_rule(*use);
    if (node.is_region()) return take_region(node);
    if (is_tracked_write(node)) return take_write(node);
    if (!node.is_value()) return;
    const Value g = cotangent_of(&node);
    if (node.op == Op::Load) {
      const ir::Buffer buffer = builder().program().buffers[node.buffer];
      buffers_.try_emplace(node.buffer, buffer.shape, buffer.dtype, first_id_)
          .first->second.add_at(g, Reach(node));
    } else if (node.op == Op::Reindex) {
      branches_[node.operands[0]] = nullptr;
      adjoint_of(node.operands[0]).add_at(g, Reach(node));
    } else {
      for (size_t k = 0; k < node.operands.size(); ++k) {
        if (activity_.is_active(node.operands[k])) take_operand(node, k, g);
      }
    }
  }

  /// Within one op, a branch that is not taken gives zeros, even where its own slope is infinite.
  /// The user's `where` does not, as in PyTorch.
  void take_operand(const Node& node, size_t k, Value g) {
    const Value operand = node.operands[k];
    Value gradient = operand_gradient(node, k, g);
    Value branch = node.op == Op::Elementwise ? branches_[&node] : nullptr;
    if (branch != nullptr && gradient != g)
      gradient = formula(branch).select(formula(gradient), 0).value();
    if (operand->origin != node.origin || operand->op != Op::Elementwise) {
      branch = nullptr;
    } else if (node.is(Primitive::Select)) {
      const Formula taken = k == 1 ? formula(node.operands[0]) : ~formula(node.operands[0]);
      branch = (branch != nullptr ? taken & formula(branch) : taken).value();
    }
    add(operand, gradient, branch);
  }

  void take_rule(const RuleUse& use) {
    Pull asked{use.inputs, use.outputs, {}, {}, pull_back};
    for (const Value output : use.outputs) asked.cotangents.push_back(cotangent_of(output));
    for (const Value input : use.inputs) asked.wanted.push_back(activity_.is_active(input));
    const auto given = std::ranges::find_if(asked.cotangents, [](Value g) { return g != nullptr; });
    if (given == asked.cotangents.end()) return;
    if (activity_.captures(use) || !use.rule.pull) {
      return refuse(*use.first_output(), *given,
                    use.start ? "a function with a rule uses a tensor that needs a gradient, but "
                                "is not one of its arguments. Pass it as one"
                              : "this has a rule of its own, which does not reach a second "
                                "derivative or an exported graph");
    }
    const Values gradients = use.rule.pull(asked);
    for (size_t k = 0; k < gradients.size(); ++k) add(use.inputs[k], gradients[k]);
  }

  void take_write(const Node& write) {
    const auto found = buffers_.find(write.buffer);
    if (found == buffers_.end()) return;
    Adjoint& adjoint = found->second;
    const Value operand = write.operands[0];
    const Shape shape = builder().program().buffers[write.buffer].shape;
    if (write.op == Op::Atomic) {
      add(operand, atomic_gradient(write, shape, adjoint));
    } else if (activity_.is_active(operand)) {
      add(operand, adjoint.at(Reach(write)));
    }
    if (!activity_.overwrites(write) ||
        (write.op == Op::Store && write.map.is_identity_of(shape))) {
      buffers_.erase(found);
    } else if (write.op == Op::Store) {
      adjoint.clear_at(Reach(write));
    }
  }

  void take_region(const Node& region) {
    for (const int buffer : activity_.results_of(region)) {
      const auto found = buffers_.find(buffer);
      if (found == buffers_.end()) continue;
      refuse(region, found->second.whole(),
             "a gradient cannot be derived through tg.parallel, tg.loop or tg.when, nor a second "
             "one where a backward has them, as attention's does. Give the "
             "function a backward of your own with tg.custom_vjp(forward, backward), or if it "
             "needs none, use tg.stop_gradient on its arguments or call it under torch.no_grad()");
      buffers_.erase(found);
    }
  }

  const Activity& activity_;
  /// Of the backward.
  int first_id_ = 0;
  std::unordered_map<Value, Adjoint> values_;
  std::unordered_map<Value, Value> branches_;
  std::map<int, Adjoint> buffers_;
  Derivation derivation_;
};

Values pull_back(const std::function<Values(const Values&)>& function, const Values& at,
                 const std::vector<bool>& wanted, const Values& cotangents) {
  const int first_id = builder().program().arena->next_id;
  Values inputs = at, primals, results;
  {
    const Tape::On on;
    for (size_t k = 0; k < at.size(); ++k) {
      if (wanted[k] && is_float(at[k]->dtype)) primals.push_back(inputs[k] = mark(at[k]));
    }
    results = function(inputs);
  }
  Seeds seeds;
  for (size_t k = 0; k < results.size(); ++k) seeds.emplace_back(results[k], cotangents[k]);
  const ir::Block nodes = nodes_since(first_id);
  const Derivation derivation = Reverser(Activity(nodes, primals)).run(nodes, primals, seeds);
  derivation.require_complete();
  Values gradients(at.size());
  for (size_t k = 0, next = 0; k < at.size(); ++k) {
    if (inputs[k] != at[k]) gradients[k] = derivation.gradients[next++];
  }
  return gradients;
}

}  // namespace

Forward::Forward(const TensorFunction& function, const Tensors& primals,
                 std::function<bool()> is_paused)
    : first_id(builder().program().arena->next_id) {
  const Tape::On on(std::move(is_paused));
  std::vector<const Node*> last_writes;
  for (const Tensor& primal : primals) {
    const TensorState source = traced(primal);
    if (!is_float(source.dtype))
      reject(ErrorKind::Type, "only floats have gradients, got ", describe(source));
    marks.push_back(mark(read(source)));
    stand_ins.push_back(make_tensor(marks.back(), source.shape));
    last_writes.push_back(source.storage->last_write);
  }
  results = function(stand_ins);
  for (const Tensor& result : results) outputs.push_back(read(traced(result)));
  nodes = nodes_since(first_id);
  activity = std::make_shared<const Activity>(nodes, marks);

  // Neither a stand-in nor a gradient would follow a write that comes by another name.
  ir::for_each_node(nodes, [&](const Node& node) {
    if (!node.writes()) return;
    bool reaches_primal = false;
    for (size_t k = 0; k < primals.size(); ++k) {
      const Node* last = traced(primals[k]).storage->last_write;
      reaches_primal |= last != last_writes[k] && last->buffer == node.buffer;
    }
    if (!reaches_primal && !trace().overlaps_another(node.buffer)) return;
    fail(ErrorKind::Derivative,
         node.origin->describe("this writes to a tensor that shares memory with another argument, "
                               "which a gradient cannot follow. Pass a copy"));
  });
}

void Derivation::require_complete() const {
  if (!refusals.empty()) fail(ErrorKind::Derivative, refusals[0].message);
}

Derivation derive(const Forward& forward, const Seeds& seeds) {
  return Reverser(*forward.activity).run(forward.nodes, forward.marks, seeds);
}

Value cotangent_for(Value value, const Tensor& given, std::string_view what) {
  const TensorState tensor = traced(given);
  if (!is_float(tensor.dtype))
    reject(ErrorKind::Type, what, " must be of floats, got ", tensor.dtype);
  require_same_shape(value->shape, tensor.valid(), [&] {
    return text(what, " must have shape ", trace().show(value->shape), ", got ", describe(tensor));
  });
  // Equal sizes may be spelled differently.
  const Value elements = builder().reindex(read(tensor), IndexMap::identity(value->shape));
  return builder().cast(elements, ir::compute_dtype(value->dtype));
}

}  // namespace tegula::transforms
