#include "transforms/split.h"

#include <algorithm>

#include "transforms/saving.h"

namespace tegula::transforms {

using namespace ops;
using ir::Node;
using ir::Op;

namespace {

bool is_pure(const Node& node) { return node.is_value() && node.op != Op::Load; }

/// The nodes of `block` that `roots` need, and those of its checks and prints that have at least
/// the id `first_root`. The search stops at what `is_given` holds for.
ir::Block needed_for(const ir::Block& block, const Values& roots, int first_root,
                     const std::function<bool(Value)>& is_given) {
  std::unordered_set<Value> used(roots.begin(), roots.end());
  std::set<int> buffers;
  ir::Block needed;
  for (auto it = block.rbegin(); it != block.rend(); ++it) {
    const Node& node = **it;
    const auto matters = [&](const Node& effect) {
      if (effect.is_value() || effect.is_region()) return false;
      if (effect.buffer >= 0) return buffers.contains(effect.buffer);
      // What a loop of our own checks or binds serves only its writes.
      return node.id >= first_root && (&effect == &node || effect.op == Op::Print);
    };
    if (node.is_value() ? !used.contains(&node) || is_given(&node)
                        : !ir::any_node({&node}, matters))
      continue;
    needed.push_back(&node);
    for (const Value source : prerequisites_of(node)) used.insert(source);
    ir::for_each_node({&node}, [&](const Node& inner) {
      if (inner.buffer >= 0) buffers.insert(inner.buffer);
    });
  }
  std::ranges::reverse(needed);
  return needed;
}

/// Whether gradients follow any write to a stand-in, after the one that filled its buffer.
bool is_tracked(const Tensor& stand_in) {
  const Storage& storage = *stand_in.state().storage;
  return ir::any_node(nodes_since(storage.value->id), [&](const Node& node) {
    return is_tracked_write(node) && node.buffer == storage.buffer &&
           node.operands[0] != storage.value;
  });
}

class Splitter {
 public:
  Splitter(const Tensors& arguments, const SplitOptions& options)
      : arguments_(arguments), options_(options) {}

  Split run(const TensorFunction& function) {
    const Forward forward = trace_forward(function);
    boundary_ = next_id();
    for (const auto& [value, place] : active_results_) add_seed(value, place);
    // A second derivative flows into what was saved, which may in turn need more to be saved.
    do {
      const bool is_first = last_start_ == 0;
      last_start_ = next_id();
      derivation_ = derive(forward, seeds_);
      if (is_first && !options_.refuses_late) derivation_.require_complete();
      round_gradients(forward);
      choose_saved();
    } while (seed_saved_values(*forward.activity));
    split_.backward = record_backward();
    discard_backward();
    return std::move(split_);
  }

 private:
  static int next_id() { return builder().program().arena->next_id; }

  Forward trace_forward(const TensorFunction& function) {
    Tensors primals;
    for (size_t k = 0; k < arguments_.size(); ++k) {
      const TensorState argument = traced(arguments_[k]);
      stand_ins_.push_back(make_tensor(mark(read(argument)), argument.shape));
      marks_.push_back(stand_ins_[k].state().storage->value);
      if (options_.needs_gradient[k]) primals.push_back(stand_ins_[k]);
    }
    size_t result_count = 0;
    std::vector<size_t> written;
    const auto with_writes = [&](const Tensors& marked) {
      for (size_t k = 0, next = 0; k < arguments_.size(); ++k) {
        if (!options_.needs_gradient[k]) continue;
        stand_ins_[k] = marked[next++];
        marks_[k] = stand_ins_[k].state().storage->value;
      }
      Tensors results = function(stand_ins_);
      result_count = results.size();
      for (size_t k = 0; k < arguments_.size(); ++k) {
        if (!is_written(stand_ins_[k])) continue;
        written.push_back(k);
        const Tensor& changed = stand_ins_[k];
        results.push_back(clone(is_tracked(changed) ? changed : stop_gradient(changed)));
      }
      return results;
    };
    Forward forward(with_writes, primals, options_.is_paused);

    std::map<const TensorState*, size_t> places;
    for (size_t k = 0; k < arguments_.size(); ++k) {
      places[&stand_ins_[k].state()] = k;
      if (options_.notices_changes && !is_written(stand_ins_[k])) places_[marks_[k]] = k;
    }
    for (size_t k = 0; k < forward.results.size(); ++k) {
      const TensorState& result = forward.results[k].state();
      const auto [entry, is_new] = places.try_emplace(&result, next_place());
      if (is_new) add_result(forward.outputs[k], result, *forward.activity);
      if (k < result_count) split_.results.push_back(entry->second);
      if (k < result_count) continue;
      const size_t argument = written[k - result_count];
      split_.writes.emplace_back(argument, entry->second, is_tracked(stand_ins_[argument]));
    }
    return forward;
  }

  size_t next_place() const { return arguments_.size() + split_.outputs.size(); }

  void add_result(Value value, const TensorState& result, const Activity& activity) {
    if (options_.notices_changes && is_wholly_valid(result))
      places_.try_emplace(value, next_place());
    if (activity.is_active(value)) active_results_.emplace_back(value, next_place());
    split_.outputs.push_back(Form(result).filled(value));
  }

  void add_seed(Value value, size_t place) {
    const Shape& shape = split_.outputs[place - arguments_.size()].state().shape;
    split_.differentiable.push_back(place);
    cotangents_.push_back(mark(builder().constant(value->dtype, shape, 0)));
    const Value valid = builder().reindex(cotangents_.back(), IndexMap::identity(value->shape));
    seeds_.emplace_back(value, builder().cast(valid, ir::compute_dtype(value->dtype)));
  }

  void round_gradients(const Forward& forward) {
    gradients_.assign(arguments_.size(), nullptr);
    for (size_t k = 0, next = 0; k < arguments_.size(); ++k) {
      const Value g = options_.needs_gradient[k] ? derivation_.gradients[next++] : nullptr;
      if (g == nullptr) continue;
      builder().set_origin(g->origin);
      gradients_[k] = builder().cast(g, forward.marks[next - 1]->dtype);
    }
  }

  /// Those of the backward's `nodes` that the forward could compute.
  std::unordered_set<Value> early_values(const ir::Block& nodes) const {
    std::unordered_set<Value> early;
    const auto is_early = [&](Value value) {
      return value->id < boundary_ || early.contains(value);
    };
    for (const Node* node : nodes) {
      if (node->op == Op::Bind) break;
      if (is_pure(*node) && std::ranges::count(cotangents_, node) == 0 &&
          std::ranges::all_of(prerequisites_of(*node), is_early))
        early.insert(node);
    }
    return early;
  }

  void choose_saved() {
    const ir::Block nodes = nodes_since(boundary_);
    const std::unordered_set<Value> early = early_values(nodes);
    const auto is_early = [&](Value value) {
      return value->id < boundary_ || early.contains(value);
    };
    Values needed;
    for (const Value g : gradients_) {
      if (g != nullptr && is_early(g)) needed.push_back(g);
    }
    for (const Node* node : needed_for(nodes, gradients_, last_start_, is_early)) {
      if (std::ranges::count(cotangents_, node) == 0)
        std::ranges::copy_if(prerequisites_of(*node), std::back_inserter(needed), is_early);
    }
    saved_ = values_to_save(needed, [&](Value value) { return candidate(value); });
    for (const Value value : saved_) {
      if (!places_.try_emplace(value, next_place()).second) continue;
      extras_.insert(value);
      split_.outputs.push_back(make_tensor(value, value->shape));
    }
  }

  Candidate candidate(Value value) const {
    const RuleUse* use = tape().use_of(value);
    const bool can_recompute = is_pure(*value) && std::ranges::count(marks_, value) == 0 &&
                               (use == nullptr || use->rule.is_portable || value->id >= boundary_);
    const auto place = places_.find(value);
    if (place == places_.end()) {
      // A float of the backward's own would need a gradient of its own.
      const bool may_save = value->id < boundary_ || !is_float(value->dtype);
      return {may_save ? Whereabouts::Inside : Whereabouts::Nowhere, can_recompute};
    }
    if (extras_.contains(value)) return {Whereabouts::Saved, can_recompute};
    return {place->second < arguments_.size() ? Whereabouts::Argument : Whereabouts::Result,
            can_recompute};
  }

  ir::Block backward_nodes(const Values& roots, int first_root) const {
    std::unordered_set<Value> given(saved_.begin(), saved_.end());
    given.insert(cotangents_.begin(), cotangents_.end());
    ir::Block nodes = nodes_since(0);
    std::erase_if(nodes,
                  [&](const Node* node) { return node->id < boundary_ && !node->is_value(); });
    return needed_for(nodes, roots, first_root, [&](Value value) { return given.contains(value); });
  }

  /// Gives a cotangent to each saved value that a gradient of the backward could reach. False if
  /// all had one.
  bool seed_saved_values(const Activity& activity) {
    const ir::Block nodes = backward_nodes(gradients_, last_start_);
    std::unordered_set<Value> reached(gradients_.begin(), gradients_.end());
    for (auto it = nodes.rbegin(); it != nodes.rend(); ++it) {
      if ((*it)->writes() || (reached.contains(*it) && is_float((*it)->dtype)))
        reached.insert(sources_of(**it).begin(), sources_of(**it).end());
    }
    const size_t before = seeds_.size();
    for (const Value value : saved_) {
      const size_t place = places_.at(value);
      if (extras_.contains(value) && reached.contains(value) && activity.is_active(value) &&
          std::ranges::count(split_.differentiable, place) == 0)
        add_seed(value, place);
    }
    return seeds_.size() > before;
  }

  std::shared_ptr<const Recording> record_backward() {
    Recording::Parts parts{.nodes = backward_nodes(gradients_, last_start_),
                           .inputs = {},
                           .outputs = {},
                           .linear = derivation_.linear};
    require_own_buffers(parts.nodes);
    for (const Value value : saved_) {
      parts.inputs.push_back({value});
      split_.saved.push_back(places_.at(value));
    }
    for (const Value cotangent : cotangents_) parts.inputs.push_back({cotangent, -1, true});
    for (size_t k = 0; k < arguments_.size(); ++k) {
      Form form(make_tensor(marks_[k], stand_ins_[k].state().shape).state());
      parts.outputs.push_back({gradients_[k], std::move(form)});
    }
    for (const auto& [cotangent, message] : derivation_.refusals) {
      Recording::Objection& objection = parts.objections.emplace_back();
      objection.message = message;
      const ir::Block behind =
          needed_for(nodes_since(boundary_), {cotangent}, INT32_MAX, [](Value) { return false; });
      for (size_t k = 0; k < cotangents_.size(); ++k) {
        if (std::ranges::count(behind, cotangents_[k]) > 0)
          objection.inputs.push_back(saved_.size() + k);
      }
    }
    return std::make_shared<const Recording>(std::move(parts));
  }

  static void require_own_buffers(const ir::Block& nodes) {
    std::set<int> own;
    ir::for_each_node(nodes, [&](const Node& node) {
      if (node.op == Op::Forget) own.insert(node.buffer);
      if (node.buffer < 0 || own.contains(node.buffer)) return;
      fail(ErrorKind::Derivative,
           node.origin->describe("a rule can use only the arguments and the results that it is "
                                 "given. Return this tensor from the forward"));
    });
  }

  /// A store of a forward value stays, as some tensor may now lie in its buffer.
  void discard_backward() const {
    for (const Node* node : nodes_since(boundary_)) {
      const bool stays = node->is_value() || node->op == Op::Forget ||
                         (node->op == Op::Store && node->operands.size() == 1 &&
                          node->operands[0]->id < boundary_);
      if (!stays) tape().discarded.insert(node);
    }
  }

  const Tensors& arguments_;
  const SplitOptions& options_;
  /// The ids of the first node after the forward, and of the first of the last derivation.
  int boundary_ = 0, last_start_ = 0;
  /// By argument.
  Tensors stand_ins_;
  Values marks_, gradients_;
  /// The values that have a place that the backward may use, and those that have it just for that.
  std::unordered_map<Value, size_t> places_;
  std::unordered_set<Value> extras_;
  Values saved_;
  std::vector<std::pair<Value, size_t>> active_results_;
  /// These stand for the backward's last inputs.
  Values cotangents_;
  Seeds seeds_;
  Derivation derivation_;
  Split split_;
};

}  // namespace

Split split(const TensorFunction& function, const Tensors& arguments, const SplitOptions& options) {
  const Tape::On on;
  return Splitter(arguments, options).run(function);
}

}  // namespace tegula::transforms
