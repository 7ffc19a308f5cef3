#include "ops/trace.h"

#include <algorithm>
#include <numeric>

#include "ops/lookalikes.h"
#include "ops/marks.h"
#include "ops/output_copies.h"
#include "ops/packing.h"
#include "ops/sure_faults.h"
#include "runtime/arrays.h"

namespace tegula {
namespace {

using ir::Buffer;
using ir::Expr;

/// Several times the backward of the largest language models, and a few hundred megabytes.
constexpr int kMostNodes = 1'000'000;

thread_local Trace* current_trace = nullptr;
/// Null between ops, so it needs no destructor, which would run before a thread's last calls.
using SharedOrigin = std::shared_ptr<const ir::Origin>;
alignas(SharedOrigin) thread_local std::array<std::byte, sizeof(SharedOrigin)> origin_storage;
thread_local SharedOrigin& current_origin = *new (origin_storage.data()) SharedOrigin;

Tensor stand_in(const ir::Program& program, int buffer, const ir::ArrayView& array) {
  const Tensor whole = ops::buffer_tensor(buffer, program.buffers[buffer].shape);
  return array.packing.is_packed() ? ops::unpacked(whole, array.packing) : whole;
}

}  // namespace

OpScope::OpScope(ir::Origin origin) : outermost_(current_origin == nullptr) {
  if (outermost_ && current_trace != nullptr &&
      current_trace->builder().program().arena->next_id > kMostNodes) {
    fail(ErrorKind::Value,
         origin.describe(text("a function can have only ", kMostNodes,
                              " primitive operations. A Python loop is unrolled: use tg.loop, or "
                              "call a smaller function in the loop")));
  }
  if (outermost_) current_origin = std::make_shared<const ir::Origin>(std::move(origin));
  if (current_trace != nullptr) current_trace->builder().set_origin(current_origin);
}

OpScope::~OpScope() {
  if (outermost_) current_origin = nullptr;
}

std::string OpScope::describe(std::string_view message) {
  return current_origin ? current_origin->describe(message) : std::string(message);
}

std::shared_ptr<const ir::Origin> OpScope::origin() { return current_origin; }

Trace::Active::Active(bool takes_arrays)
    : trace_(std::make_shared<Trace>()), outer_(current_trace) {
  trace_->takes_arrays_ = takes_arrays;
  trace_->builder_.never_reuse_loads();
  trace_->builder_.set_origin(current_origin
                                  ? current_origin
                                  : std::make_shared<const ir::Origin>(ir::Origin{"jit", "", 0}));
  current_trace = trace_.get();
}

Trace::Active::~Active() {
  // Rules may hold tensors, and so the trace itself.
  trace_->tape_->uses.clear();
  current_trace = outer_;
}

Trace::Trace() : tape_(std::make_shared<ops::Tape>()) {}

bool Trace::is_active() { return current_trace != nullptr; }

Trace& Trace::current() {
  ensure(current_trace != nullptr, "no trace is active");
  return *current_trace;
}

void Trace::require_current(const Trace* owner, std::string_view what) {
  if (owner == current_trace) return;
  reject(
      ErrorKind::Trace, "a traced ", what,
      " was used after its trace had ended, or from another thread. It stands for an argument "
      "of one jit function and holds no data: return it from that function instead of storing it");
}

void Trace::require_open(const Scope* scope, std::string_view what) {
  if (is_open(scope)) return;
  const std::string& region = scope->origin->op;
  fail(ErrorKind::Trace,
       OpScope::describe(text("this ", what, " got its value in the body of a tg.", region,
                              ", and is used outside it",
                              region == "when" ? "" : " or in a later iteration",
                              ". Make a tensor before the body, and update it in place: `x[...] = "
                              "...`, not `x = ...`")),
       scope->origin->also());
}

std::shared_ptr<const Scope> Trace::current_body() {
  return current_trace != nullptr && current_trace->scope_->depth > 0 ? current_trace->scope_
                                                                      : nullptr;
}

void Trace::enter(std::shared_ptr<Scope> scope) {
  scope_ = std::move(scope);
  builder_.open_block();
}

void Trace::require_innermost(const Scope* scope) const {
  if (scope_.get() == scope) return;
  fail(ErrorKind::Trace,
       scope_->origin->describe(
           "the body was left early, by break, return or an exception. It is compiled once, and "
           "must run "
           "to its end: put what should be skipped under tg.when, or shorten the loop's bounds"));
}

ir::Block Trace::leave(const Scope& scope) {
  require_innermost(&scope);
  scope_->is_open = false;
  scope_ = scope_->outer;
  ir::Block body = builder_.close_block();
  std::erase_if(body, [&](ir::Value node) { return tape_->discarded.contains(node); });
  // What follows a check that always fails never runs, and may rest on what was checked.
  const auto failure = std::ranges::find_if(body, [](const ir::Node* node) {
    return node->op == ir::Op::Require && node->condition == 0;
  });
  if (failure != body.end()) body.erase(failure + 1, body.end());
  return body;
}

int Trace::take_symbol() {
  std::vector<int>& taken = scope_->slots->symbols;
  if (scope_->symbols_taken == taken.size())
    taken.push_back(new_symbol(false, std::nullopt).atom()->id);
  return taken[scope_->symbols_taken++];
}

int Trace::add_buffer(Scope& owner, DType dtype, const ir::Shape& shape) {
  ir::Program& program = builder_.program();
  std::vector<int>& taken = owner.slots->buffers;
  if (owner.buffers_taken == taken.size())
    taken.push_back(program.add_buffer(
        owner.in_kernel ? Buffer::Kind::Local : Buffer::Kind::Temporary, dtype, shape));
  const int id = taken[owner.buffers_taken++];
  Buffer& buffer = program.buffers[id];
  buffer.dtype = dtype;
  buffer.shape = shape;
  buffer.lay_out({});
  builder_.add_at(owner.depth,
                  {.op = ir::Op::Forget, .dtype = dtype, .shape = shape, .buffer = id});
  return id;
}

Expr Trace::new_symbol(bool is_size, std::optional<int64_t> example) {
  const int id = builder_.program().symbol_count++;
  examples_.push_back(example.value_or(0));
  has_example_.push_back(example.has_value());
  return is_size ? ir::size_symbol(id) : ir::scalar_symbol(id);
}

Tensor Trace::add_array(const ir::ArrayView& array, unsigned constant_dims) {
  if (!arrays_.empty() && array.device != signature_.device) {
    reject(ErrorKind::Value, "array argument ", arrays_.size(), " is on ", array.device,
           ", but those before it are on ", *signature_.device, ". Move them all to one device");
  }
  signature_.device = array.device;
  ir::Program& program = builder_.program();
  const ir::DimOrder order = ir::dense_order_of(array);
  const std::vector<ir::StrideClass> classes = ir::classify_strides(array, order);
  signature_.arrays.push_back(
      {array.dtype, classes, program.symbol_count, false, array.packing, order});

  ir::Shape shape;
  std::vector<Expr> strides;
  for (int dim = 0; dim < array.rank; ++dim) {
    const Expr size = new_symbol(true, array.shape[dim]);
    shape.push_back((constant_dims >> dim & 1) != 0 ? specialize(size) : size);
  }
  for (int dim = 0; dim < array.rank; ++dim)
    strides.push_back(new_symbol(false, array.strides[dim]));
  Expr dense = 1;
  for (int place = array.rank - 1; place >= 0; --place) {
    const int dim = ir::dim_at(order, place);
    if (classes[dim] == ir::StrideClass::Dense) strides[dim] = dense;
    if (classes[dim] == ir::StrideClass::Zero) strides[dim] = 0;
    if (classes[dim] == ir::StrideClass::One) strides[dim] = 1;
    dense = strides[dim] * shape[dim];
  }

  const int buffer = program.add_buffer(Buffer::Kind::Argument, array.dtype, shape);
  program.buffers[buffer].strides = std::move(strides);
  program.buffers[buffer].position = static_cast<int>(arrays_.size());
  arrays_.push_back(array);
  argument_buffers_.push_back(buffer);
  return stand_in(program, buffer, array);
}

Scalar Trace::add_scalar(ir::ScalarKind kind, int64_t bits) {
  signature_.scalar_symbols.push_back(builder_.program().symbol_count);
  return ops::make_scalar(kind, new_symbol(false, bits));
}

Tensor Trace::adopt(const Tensor& real) {
  if (!takes_arrays_) {
    reject(ErrorKind::Trace,
           "got a real array inside a jit function. A trace cannot follow later changes to it: "
           "pass it as an argument");
  }
  for (size_t i = 0; i < adopted_.size(); ++i) {
    if (&adopted_[i].state() != &real.state()) continue;
    return stand_in(builder_.program(), argument_buffers_[i], arrays_[i]);
  }
  adopted_.push_back(real);
  return add_array(view_of(*real.state().array), 0);
}

Expr Trace::bind(ir::Value value) {
  const int id = take_symbol();
  Expr symbol = scope_->in_kernel ? ir::loaded_symbol(id) : ir::scalar_symbol(id);
  builder_.add({.op = ir::Op::Bind, .operands = {value}, .symbols = {symbol}});
  return symbol;
}

Expr Trace::abbreviate(const Expr& e, bool is_size) {
  // Ordinary size arithmetic stays below this, and so stays open to proofs.
  constexpr int kMostAtoms = 24;
  int atoms = 0;
  if (!ir::contains(e, [&](const ir::Atom& /*atom*/) { return ++atoms > kMostAtoms; })) return e;
  const std::optional<int64_t> value = example(e);
  if (!value) return e;
  const auto [entry, is_new] = abbreviations_.try_emplace(e);
  if (is_new) {
    entry->second = new_symbol(is_size, value);
    signature_.definitions.push_back({entry->second.atom()->id, e});
  }
  return entry->second;
}

const ir::ArrayView* Trace::argument_in(int buffer) const {
  const auto found = std::ranges::find(argument_buffers_, buffer);
  return found == argument_buffers_.end() ? nullptr : &arrays_[found - argument_buffers_.begin()];
}

void Trace::note_write(int buffer) {
  const Buffer& target = builder_.program().buffers[buffer];
  if (target.kind != Buffer::Kind::Argument) return;
  const ir::ArrayView& array = arrays_[target.position];
  const std::string what =
      text("array argument ", target.position, " (", array.dtype, show(target.shape), ")");
  if (array.read_only) {
    reject(ErrorKind::Value, "cannot write to ", what,
           ": it is read-only, or had to be copied on the way in. Pass a writable array");
  }
  if (array.may_overlap_itself()) {
    reject(ErrorKind::Value, "cannot write to ", what, ": with strides ", show(target.strides),
           " its elements may share memory. Pass a contiguous copy");
  }
  signature_.arrays[target.position].written = true;
}

bool Trace::overlaps_another(int buffer) const {
  const ir::ArrayView* array = argument_in(buffer);
  return array != nullptr && std::ranges::any_of(arrays_, [&](const ir::ArrayView& other) {
           return &other != array && ir::overlap_of(*array, other) != ir::Overlap::Disjoint;
         });
}

Expr Trace::resolve(const Expr& e) const {
  return ir::substitute(e, [&](const ir::Atom& atom) -> std::optional<Expr> {
    const auto found = atom.is_symbol() ? unified_.find(atom.id) : unified_.end();
    return found == unified_.end() ? std::nullopt : std::optional(resolve(found->second));
  });
}

std::optional<int64_t> Trace::example(const Expr& e) const {
  if (ir::contains(e, [&](const ir::Atom& a) { return a.is_symbol() && !has_example_[a.id]; })) {
    return std::nullopt;
  }
  return ir::evaluate(e, examples_.data());
}

std::string Trace::show(const Expr& e) const {
  const std::optional<int64_t> value = example(e);
  return value ? text(*value) : "?";
}

std::string Trace::show(const ir::Shape& shape) const {
  return text("[", join(shape, ", ", [&](const Expr& e) { return show(e); }), "]");
}

void Trace::guard(const Expr& condition) {
  std::vector<Expr>& guards = signature_.guards;
  if (!condition.is_constant() && std::ranges::find(guards, condition) == guards.end()) {
    guards.push_back(condition);
  }
}

void Trace::prefer(const Expr& condition) {
  std::vector<Expr>& preferences = signature_.preferences;
  if (std::ranges::find(preferences, condition) == preferences.end())
    preferences.push_back(condition);
}

int64_t Trace::specialize(const Expr& e) {
  const std::optional<int64_t> value = example(e);
  if (!value) {
    reject(
        ErrorKind::Trace,
        "needs the value of a number that comes from tensor data or a loop variable, which is not "
        "known while tracing. So Python's if, while, range, min and max cannot use it: use "
        "tg.when, "
        "tg.loop, tg.where, tg.minimum or tg.maximum");
  }
  decide_equal(e, *value);
  return *value;
}

bool Trace::decide_equal(const Expr& a, const Expr& b) {
  Expr left = resolve(a);
  Expr right = resolve(b);
  const Expr condition = ir::equals(left, right);
  if (condition.is_constant()) return condition == 1;
  const std::optional<int64_t> holds = example(condition);
  if (!holds) return specialize(condition) != 0;
  guard(*holds != 0 ? condition : 1 - condition);
  if (*holds == 0) return false;

  // Replace the newer symbol. A size stays where the other side is not known to be one.
  const auto replaceable = [](const Expr& symbol, const Expr& by) {
    return symbol.atom() != nullptr && symbol.atom()->is_symbol() && !ir::depends_on(by, symbol) &&
           (symbol.atom()->kind != ir::Atom::Kind::Size || ir::proves_nonnegative(by));
  };
  if (replaceable(right, left) &&
      (!replaceable(left, right) || right.atom()->id > left.atom()->id)) {
    std::swap(left, right);
  }
  if (replaceable(left, right)) unified_.emplace(left.atom()->id, right);
  return true;
}

void Trace::require(const Expr& condition, ErrorKind kind,
                    const std::function<std::string()>& message) {
  const Expr resolved = resolve(condition);
  const std::optional<int64_t> holds = example(resolved);
  if (holds == 0 && scope_->surely_runs) reject(kind, message());
  if (holds) guard(*holds != 0 ? resolved : 1 - resolved);
  if (holds.value_or(0) != 0) return;
  builder_.add(
      {.op = ir::Op::Require, .condition = holds ? 0 : resolved, .fault = {kind, message()}});
}

void Trace::expect(const Expr& condition, ErrorKind kind, const std::string& message,
                   const std::vector<Expr>& values) {
  const Expr resolved = resolve(condition);
  const std::optional<int64_t> holds = example(resolved);
  if (holds == 1) return guard(1 - scope_->is_entered * (1 - resolved));
  const ir::Fault fault{kind, message};
  if (holds && scope_->surely_runs &&
      std::ranges::all_of(values, [&](const Expr& e) { return example(e).has_value(); })) {
    std::vector<int64_t> shown;
    for (const Expr& value : values) shown.push_back(*example(value));
    reject(kind, fault.filled(shown));
  }
  builder_.add({.op = ir::Op::Require, .map = {{}, values}, .condition = resolved, .fault = fault});
}

void Trace::require_equal(const Expr& a, const Expr& b,
                          const std::function<std::string()>& message) {
  if (example(a - b) == 0 && example(a)) {
    decide_equal(a, b);
  } else {
    require(ir::equals(a, b), ErrorKind::Value, message);
  }
}

ir::Result Trace::result_for(const TensorState& tensor, int& output_count) {
  ir::Program& program = builder_.program();
  ops::require_unambiguous(tensor);
  int buffer = tensor.storage->buffer;
  const bool is_whole_buffer = buffer >= 0 && ops::is_wholly_valid(tensor) &&
                               tensor.view.is_identity_of(program.buffers[buffer].shape);
  if (is_whole_buffer && program.buffers[buffer].kind == Buffer::Kind::Argument) {
    return {ir::Result::Kind::Argument, program.buffers[buffer].position};
  }
  if (!is_whole_buffer) {
    const ir::Value value = ops::read(tensor);
    // A ragged tensor needs a larger buffer, in the order that was asked for.
    const bool is_all_of_buffer =
        buffer >= 0 && tensor.view.is_identity_of(program.buffers[buffer].shape);
    const ir::DimOrder order = is_all_of_buffer ? program.buffers[buffer].order : ir::DimOrder();
    buffer = program.add_buffer(Buffer::Kind::Temporary, tensor.dtype, tensor.shape);
    program.buffers[buffer].lay_out(order);
    builder_.set_origin(value->origin);
    builder_.store(buffer, ir::IndexMap::identity(tensor.valid()), value);
  }
  Buffer& output = program.buffers[buffer];
  if (output.kind != Buffer::Kind::Output) output.position = output_count++;
  output.kind = Buffer::Kind::Output;
  return {ir::Result::Kind::Output, output.position};
}

/// Gives arguments that a write may connect one alias class. Returns, for each buffer, the one to
/// use in its place: identical arguments become one.
std::vector<int> Trace::settle_aliasing() {
  std::vector<Buffer>& buffers = builder_.program().buffers;
  std::vector<int> canonical(buffers.size());
  std::iota(canonical.begin(), canonical.end(), 0);
  signature_.pairs = signature_.overlapping_pairs(arrays_);
  for (const auto& [first, second, overlap] : signature_.pairs) {
    // Packed elements are read once, at the start.
    if (arrays_[first].packing.is_packed() || arrays_[second].packing.is_packed()) {
      reject(ErrorKind::Value, "array arguments ", first, " and ", second,
             " overlap, and one is written while the other has packed 4-bit elements. Pass a copy");
    }
    const int kept = argument_buffers_[first];
    const int joined = argument_buffers_[second];
    const int old_class = buffers[joined].alias_class;
    const int new_class = buffers[kept].alias_class;
    for (Buffer& buffer : buffers) {
      if (buffer.alias_class == old_class) buffer.alias_class = new_class;
    }
    if (overlap != ir::Overlap::Identical) continue;
    canonical[joined] = canonical[kept];
    for (int dim = 0; dim < arrays_[first].rank; ++dim) {
      decide_equal(buffers[kept].shape[dim], buffers[joined].shape[dim]);
    }
  }
  return canonical;
}

ir::Replacement Trace::resolver() const {
  return [this](const ir::Atom& atom) {
    return atom.is_symbol() ? std::optional(resolve(Expr(atom))) : std::nullopt;
  };
}

/// Nodes recorded before two sizes were found equal still hold both symbols.
void Trace::add_resolved(ir::Builder& builder, const ir::Block& block,
                         std::span<const int> buffers) const {
  const ir::Replacement resolved = resolver();
  ir::rewrite_nested(builder, block, [&](const ir::Node& /*original*/, ir::Node node) -> ir::Value {
    node.shape = ir::substitute(node.shape, resolved);
    node.symbols = ir::substitute(node.symbols, resolved);
    node.map = ir::substitute(node.map, resolved);
    node.condition = resolve(node.condition);
    if (node.buffer >= 0) node.buffer = buffers[node.buffer];
    switch (node.op) {
      case ir::Op::Index: return builder.index(node.shape, node.map.index[0]);
      case ir::Op::Mask: return builder.mask(node.map);
      case ir::Op::Reindex: return builder.reindex(node.operands[0], node.map);
      case ir::Op::Require: return node.condition == 1 ? nullptr : builder.add(std::move(node));
      default: return builder.add(std::move(node));
    }
  });
}

ir::Traced Trace::finish(const std::vector<Operand>& returned, bool packs_results) {
  if (scope_->depth > 0) require_innermost(nullptr);
  for (const std::function<void()>& check : std::exchange(last_checks_, {})) check();
  std::vector<ir::Result> results;
  std::map<const TensorState*, ir::Result> seen;
  int output_count = 0;
  for (const Operand& operand : returned) {
    if (const Scalar* scalar = operand.scalar()) {
      results.push_back(
          {ir::Result::Kind::Scalar, -1, scalar->state().kind, ops::expr_of(*scalar)});
      builder_.program().returned_scalars.push_back(results.back().value);
      continue;
    }
    const auto [entry, is_new] = seen.try_emplace(&operand.tensor()->state());
    if (is_new) {
      const TensorState tensor = ops::traced(operand);
      const bool can_pack = ir::bit_width(tensor.dtype) == 4 && tensor.rank() > 0;
      const bool packs = can_pack && packs_results;
      if (can_pack) signature_.packs_results = packs_results;
      entry->second = result_for(packs ? ops::packed(tensor).state() : tensor, output_count);
      if (packs) {
        entry->second.value = tensor.shape.back();
        entry->second.packed_dtype = tensor.dtype;
      }
    }
    results.push_back(entry->second);
  }
  const std::vector<int> canonical = settle_aliasing();

  ir::Program recorded = builder_.finish();
  std::erase_if(recorded.body, [&](ir::Value node) { return tape_->discarded.contains(node); });
  recorded = ops::drop_marked_copies(running_results_.checked(recorded));
  ir::Builder builder(recorded.empty_copy());
  for (Buffer& buffer : builder.program().buffers) {
    buffer.shape = ir::substitute(buffer.shape, resolver());
    buffer.strides = ir::substitute(buffer.strides, resolver());
  }
  add_resolved(builder, recorded.body, canonical);
  ir::Program program = ops::drop_output_copies(builder.finish());
  for (size_t id = 0; id < examples_.size(); ++id)
    program.hints.values.push_back(has_example_[id] ? std::optional(examples_[id]) : std::nullopt);
  ir::for_each_node(program.body, [&](const ir::Node& node) {
    if (node.op != ir::Op::Loop) return;
    const ir::Atom* counter = node.symbols[0].atom();
    if (counter != nullptr && counter->kind == ir::Atom::Kind::Size)
      program.hints.loops.emplace(counter->id, node.shape[0]);
  });
  program.hints.preferences = ir::substitute(signature_.preferences, resolver());
  ops::reject_sure_faults(program);
  return {std::move(program), std::move(signature_), std::move(results)};
}

}  // namespace tegula
