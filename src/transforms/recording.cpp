#include "transforms/recording.h"

#include <algorithm>

namespace tegula::transforms {

using namespace ops;
using ir::Atom;
using ir::Node;
using ir::Op;

namespace {

/// Which cotangents something comes from.
struct Sources {
  bool given = false, missing = false;

  void add(const Sources& other) {
    given |= other.given;
    missing |= other.missing;
  }
  bool are_all_missing() const { return missing && !given; }
};

const Atom* symbol_in(const Expr& e) {
  return e.atom() != nullptr && e.atom()->is_symbol() ? e.atom() : nullptr;
}

}  // namespace

Form::Form(const TensorState& tensor) : shape(tensor.shape) {
  if (tensor.storage->buffer < 0) return;
  const ir::Buffer& buffer = builder().program().buffers[tensor.storage->buffer];
  if (tensor.view.is_identity_of(buffer.shape)) order = buffer.order;
}

Tensor Form::filled(Value elements) const {
  const Tensor plain = make_tensor(elements, shape);
  return order.empty() ? plain : with_dim_order(plain, {order.begin(), order.end()});
}

class Recording::Replay {
 public:
  Replay(const Recording& recording, const Gradients& tensors, const Sizes& numbers)
      : recording_(recording), parts_(recording.parts_) {
    ensure(!trace().scope()->in_kernel, "a recording is replayed in a kernel");
    if (tensors.size() != parts_.inputs.size() || numbers.size() != recording.numbers_.size())
      reject(ErrorKind::Type, kMismatch);
    for (const Objection& each : parts_.objections) {
      if (std::ranges::any_of(each.inputs, [&](size_t k) { return tensors[k].has_value(); }))
        fail(ErrorKind::Derivative, each.message);
    }
    bind_symbols(tensors, numbers);
    for (size_t k = 0; k < tensors.size(); ++k) take_input(parts_.inputs[k], tensors[k]);
    for (const Expr& guard : parts_.guards)
      trace().require(translated(guard), ErrorKind::Value, [] { return kMismatch; });
  }

  Gradients run() {
    add(parts_.nodes, /*is_nested=*/false);
    Gradients results;
    for (const auto& [value, form] : parts_.outputs) {
      Form here = form;
      here.shape = translated(form.shape);
      const bool is_there = value != nullptr && !sources_[value].are_all_missing();
      results.push_back(is_there ? std::optional(here.filled(values_.at(value))) : std::nullopt);
    }
    return results;
  }

 private:
  static constexpr const char* kMismatch =
      "these are not arguments of the kind that the function was traced for";

  void bind_symbols(const Gradients& tensors, const Sizes& numbers) {
    for (size_t k = 0; k < tensors.size(); ++k) {
      if (!tensors[k]) continue;
      const Shape& shape = recording_.shape_of(parts_.inputs[k]);
      const Shape given = traced(*tensors[k]).valid();
      for (size_t dim = 0; dim < std::min(shape.size(), given.size()); ++dim) {
        Expr size = shape[dim];
        while (symbol_in(size) != nullptr && recording_.equal_sizes_.contains(size.atom()->id))
          size = recording_.equal_sizes_.at(size.atom()->id);
        if (const Atom* symbol = symbol_in(size)) symbols_.try_emplace(symbol->id, given[dim]);
      }
    }
    for (size_t k = 0; k < numbers.size(); ++k) {
      const Atom& symbol = *recording_.numbers_[k].atom();
      const Expr given = integer_of(numbers[k], "a size");
      symbols_.try_emplace(symbol.id, symbol.kind == Atom::Kind::Size ? ir::max(given, 0) : given);
    }
  }

  ir::Replacement translation() const {
    return [this](const Atom& atom) -> std::optional<Expr> {
      if (!atom.is_symbol()) return std::nullopt;
      const auto equal = recording_.equal_sizes_.find(atom.id);
      return equal != recording_.equal_sizes_.end() ? translated(equal->second)
                                                    : trace().resolve(symbols_.at(atom.id));
    };
  }
  template <typename T>
  T translated(const T& each) const {
    return ir::substitute(each, translation());
  }

  void take_input(const Input& input, const std::optional<Tensor>& tensor) {
    const Shape shape = translated(recording_.shape_of(input));
    if (!tensor) {
      if (!input.is_cotangent) reject(ErrorKind::Type, kMismatch);
      sources_[input.value].missing = true;
      return set_zero(input.value);
    }
    const TensorState given = traced(*tensor);
    const DType dtype =
        input.value != nullptr ? input.value->dtype : recording_.buffers_[input.buffer].dtype;
    if (given.dtype != dtype) reject(ErrorKind::Type, kMismatch);
    require_same_shape(given.valid(), shape, [] { return kMismatch; });
    if (input.value == nullptr) {
      arguments_.emplace(input.buffer, given);
      return;
    }
    values_[input.value] = mark(builder().reindex(read(given), IndexMap::identity(shape)));
    sources_[input.value].given = input.is_cotangent;
  }

  void set_zero(Value value) {
    zeros_.insert(value);
    values_[value] = builder().constant(value->dtype, translated(value->shape), 0);
  }

  void add(const ir::Block& block, bool is_nested) {
    for (const Node* node : block) {
      builder().set_origin(node->origin);
      for (auto [it, end] = recording_.checks_.equal_range(node); it != end; ++it)
        builder().add(translated_node(it->second));
      Sources& sources = sources_[node];
      for (const Value operand : node->operands) sources.add(sources_[operand]);
      if (node->op == Op::Load) sources.add(buffer_sources_[node->buffer]);
      if (node->writes()) buffer_sources_[node->buffer].add(sources);
      if (node->is_region()) {
        add_region(*node);
      } else if (parts_.linear.contains(node) && sources.are_all_missing()) {
        set_zero(node);
      } else {
        values_[node] = copy(*node, is_nested);
      }
    }
  }

  /// Gives the symbols that `node` defines new ids.
  void renew_symbols(const Node& node) {
    for (const Expr& each : node.symbols) {
      const Atom* old = symbol_in(each);
      if (old == nullptr) continue;
      symbols_[old->id] = Expr(Atom{old->kind, trace().take_symbol(), translated(old->operands)});
    }
  }

  Node translated_node(Node node) const {
    node.shape = translated(node.shape);
    node.map = translated(node.map);
    node.condition = translated(node.condition);
    node.symbols = translated(node.symbols);
    for (Value& operand : node.operands) operand = values_.at(operand);
    return node;
  }

  void add_region(const Node& region) {
    renew_symbols(region);
    // A later iteration may read what an earlier one wrote.
    Sources all;
    ir::for_each_node(region.body, [&](const Node& node) {
      if (node.op == Op::Load) all.add(buffer_sources_[node.buffer]);
    });
    ir::for_each_node(region.body, [&](const Node& node) {
      if (node.writes()) buffer_sources_[node.buffer].add(all);
    });
    builder().add_region(translated_node(region), [&] { add(region.body, /*is_nested=*/true); });
  }

  Value copy(const Node& original, bool is_nested) {
    if (original.is(Primitive::Add) && parts_.linear.contains(&original)) {
      for (const size_t k : {0, 1}) {
        if (zeros_.contains(original.operands[k])) return values_.at(original.operands[1 - k]);
      }
    }
    if (is_mark(&original)) return copy_mark(original);
    renew_symbols(original);
    Node node = translated_node(original);
    if (node.buffer < 0) return builder().add(std::move(node));
    const auto argument = arguments_.find(node.buffer);
    const Value added = argument != arguments_.end()
                            ? access(argument->second, std::move(node), is_nested)
                            : builder().add(with_own_buffer(std::move(node)));
    if (recording_.paused_writes_.contains(&original)) tape().paused_writes.insert(added);
    return added;
  }

  Value copy_mark(const Node& original) {
    const Value operand = values_.at(original.operands[0]);
    const auto found = recording_.uses_.find(&original);
    if (found == recording_.uses_.end() || !tape().is_on()) return mark(operand);
    const RuleUse& old = found->second;
    std::shared_ptr<RuleUse>& use = uses_[old.first_output()];
    if (use == nullptr) {
      use = std::make_shared<RuleUse>(RuleUse{old.rule, {}, Values(old.outputs.size())});
      for (const Value input : old.inputs) use->inputs.push_back(values_.at(input));
    }
    const Value output = mark(operand);
    use->outputs[std::ranges::find(old.outputs, &original) - old.outputs.begin()] = output;
    tape().uses.emplace(output, use);
    return output;
  }

  static Value access(const TensorState& tensor, Node node, bool is_nested) {
    if (node.op == Op::Load && node.operands.empty() && !is_nested)
      return read(make_view(tensor, node.map, node.shape).state());
    if (node.op == Op::Load || node.writes()) node.map = compose(node.map, tensor.view);
    if (node.writes()) return add_write(tensor, std::move(node));
    node.buffer = buffer_of(tensor);
    return builder().add(std::move(node));
  }

  Node with_own_buffer(Node node) {
    const auto [entry, is_new] = buffers_.try_emplace(node.buffer);
    if (is_new) {
      const ir::Buffer& old = recording_.buffers_[node.buffer];
      entry->second = builder().program().add_buffer(old.kind, old.dtype, translated(old.shape));
      builder().program().buffers[entry->second].lay_out(old.order);
    }
    node.buffer = entry->second;
    return node;
  }

  const Recording& recording_;
  const Parts& parts_;
  // All of these are by the recording's ids and nodes.
  std::map<int, Expr> symbols_;
  std::map<int, TensorState> arguments_;
  std::map<int, int> buffers_;
  std::unordered_map<Value, Value> values_;
  std::unordered_map<Value, Sources> sources_;
  std::map<int, Sources> buffer_sources_;
  std::unordered_set<Value> zeros_;
  std::unordered_map<Value, std::shared_ptr<RuleUse>> uses_;
};

Recording::Recording(Parts parts)
    : parts_(std::move(parts)),
      arena_(builder().program().arena),
      buffers_(builder().program().buffers),
      equal_sizes_(trace().equal_sizes()),
      checks_(trace().running_results().checks_for(parts_.nodes)) {
  std::unordered_set<Value> present;
  for (const Input& input : parts_.inputs) present.insert(input.value);
  ir::for_each_node(parts_.nodes, [&](const Node& node) {
    present.insert(&node);
    if (tape().paused_writes.contains(&node)) paused_writes_.insert(&node);
    const RuleUse* use = tape().use_of(&node);
    if (use == nullptr) return;
    RuleUse& kept =
        uses_[&node] = {use->rule.is_portable ? use->rule : Rule(), use->inputs, use->outputs};
    // A region's body keeps only what its effects use.
    if (std::erase_if(kept.inputs, [&](Value input) { return !present.contains(input); }) > 0)
      kept = {{}, node.operands, {&node}};
  });
  find_numbers();
}

const Shape& Recording::shape_of(const Input& input) const {
  return input.value != nullptr ? input.value->shape : buffers_[input.buffer].shape;
}

void Recording::find_numbers() {
  std::set<int> known;
  for (const Input& input : parts_.inputs) {
    for (const Expr& size : shape_of(input)) {
      const Expr resolved = trace().resolve(size);
      if (!input.is_cotangent && symbol_in(resolved) != nullptr) known.insert(resolved.atom()->id);
    }
  }
  const std::function<void(const Expr&)> visit = [&](const Expr& e) {
    for (const ir::Term& term : e.terms()) {
      for (const ir::AtomRef& atom : term.factors) {
        std::ranges::for_each(atom->operands, visit);
        if (atom->is_symbol() && known.insert(atom->id).second) numbers_.emplace_back(atom);
      }
    }
  };
  const auto take = [&](const std::vector<Expr>& list) {
    for (const Expr& e : list) visit(trace().resolve(e));
  };
  ir::for_each_node(parts_.nodes, [&](const Node& node) {
    for (const Expr& each : node.symbols) {
      if (const Atom* symbol = symbol_in(each)) known.insert(symbol->id);
    }
    for (const auto* list : {&node.shape, &node.map.domain, &node.map.index, &node.map.conditions})
      take(*list);
    take({node.condition});
  });
  for (const auto& [effect, check] : checks_) take({check.condition});
  for (const Input& input : parts_.inputs) take(shape_of(input));
  for (const Output& output : parts_.outputs) take(output.form.shape);
  take(parts_.guards);
  std::ranges::sort(numbers_, ir::ExprOrder());
}

Sizes Recording::numbers() const {
  Sizes scalars;
  for (const Expr& number : numbers_)
    scalars.push_back(make_scalar(ir::ScalarKind::Integer, number));
  return scalars;
}

Gradients Recording::replay(const Gradients& tensors, const Sizes& numbers) const {
  return Replay(*this, tensors, numbers).run();
}

bool Recording::checks_or_prints() const {
  return ir::any_node(parts_.nodes, [](const Node& node) {
    return node.op == Op::Print || (node.op == Op::Check && node.origin->op == "check");
  });
}

bool Recording::is_same_as(const Recording& other) const {
  std::unordered_map<Value, Value> twins = {{nullptr, nullptr}};
  const auto are_twins = [&](Value a, Value b) { return twins.at(a) == b; };
  const auto same_input = [&](const Input& a, const Input& b) {
    twins[a.value] = b.value;
    return a.buffer == b.buffer && a.is_cotangent == b.is_cotangent &&
           shape_of(a) == other.shape_of(b) &&
           (a.value == nullptr || a.value->dtype == b.value->dtype);
  };
  const std::function<bool(Value, Value)> same_node = [&](Value a, Value b) {
    twins[a] = b;
    return ir::have_same_meaning(*a, *b) && a->fault == b->fault &&
           a->origin->describe("") == b->origin->describe("") &&
           uses_.contains(a) == other.uses_.contains(b) &&
           std::ranges::equal(a->operands, b->operands, are_twins) &&
           std::ranges::equal(a->body, b->body, same_node);
  };
  const auto same_buffer = [](const ir::Buffer& a, const ir::Buffer& b) {
    return a.dtype == b.dtype && a.shape == b.shape && a.order == b.order;
  };
  const auto same_output = [&](const Output& a, const Output& b) {
    return are_twins(a.value, b.value) && a.form == b.form;
  };
  return numbers_ == other.numbers_ && equal_sizes_ == other.equal_sizes_ &&
         parts_.guards == other.parts_.guards &&
         std::ranges::equal(buffers_, other.buffers_, same_buffer) &&
         std::ranges::equal(parts_.inputs, other.parts_.inputs, same_input) &&
         std::ranges::equal(parts_.nodes, other.parts_.nodes, same_node) &&
         std::ranges::equal(parts_.outputs, other.parts_.outputs, same_output);
}

Recorded record_function(const TensorFunction& function, const Tensors& arguments,
                         std::function<bool()> is_paused) {
  const int first_id = builder().program().arena->next_id;
  const Tape::On on(std::move(is_paused));
  Recording::Parts parts;
  for (const Tensor& argument : arguments) {
    const Storage& storage = *argument.state().storage;
    parts.inputs.push_back({storage.value, storage.buffer});
  }
  for (const Tensor& result : function(arguments))
    parts.outputs.push_back({read(traced(result)), Form(traced(result))});
  parts.nodes = nodes_since(first_id);
  parts.guards = trace().signature().guards;
  Recorded recorded{std::make_shared<const Recording>(std::move(parts)), {}};
  for (size_t k = 0; k < arguments.size(); ++k) {
    if (trace().signature().arrays[k].written) recorded.written.push_back(k);
  }
  return recorded;
}

}  // namespace tegula::transforms
