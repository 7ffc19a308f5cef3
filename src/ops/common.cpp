#include "ops/common.h"

#include <algorithm>
#include <bit>

#include "ops/lookalikes.h"
#include "ops/marks.h"

namespace tegula::ops {
namespace {

std::string too_many_elements(const Shape& sizes) {
  return text("sizes ", trace().show(sizes), " give too many elements to index");
}

/// The prover takes `i * 2^62` to be positive, and would leave out the check of such an index.
bool may_wrap(const Expr& e) {
  constexpr int64_t kLargestFactor = int64_t{1} << 28;
  return std::ranges::any_of(e.terms(), [](const ir::Term& term) {
    return term.coefficient > kLargestFactor || term.coefficient < -kLargestFactor;
  });
}

Tensor checked_tensor(TensorState state) {
  if (state.rank() > ir::kMaxRank) {
    reject(ErrorKind::Value, "the result would have ", state.rank(), " dims; the limit is ",
           ir::kMaxRank);
  }
  double count = 1;
  for (const Expr& size : state.shape) {
    count *= static_cast<double>(std::max<int64_t>(trace().example(size).value_or(1), 1));
  }
  if (count > kMostElements) reject(ErrorKind::Value, too_many_elements(state.shape));
  if (trace().scope()->in_kernel && !std::ranges::all_of(state.valid(), [](const Expr& e) {
        return ir::upper_bound(e).has_value();
      })) {
    reject(ErrorKind::Value,
           "inside tg.parallel, a size that comes from tensor data needs a bound. Give a fixed "
           "shape, and the size as its valid_shape");
  }
  state.trace = trace().shared_from_this();
  state.scope = trace().scope();
  return Tensor(std::make_shared<const TensorState>(std::move(state)));
}

/// The gradient of a join other than a sum needs what was there before. That becomes the second
/// input of a mark on the new elements.
void note_old_elements(ir::Node& atomic) {
  ir::Node load = atomic;
  load.op = ir::Op::Load;
  load.operands.erase(load.operands.begin());
  load.is_promise = false;
  const Value terms = atomic.operands[0];
  const Rule passes_on{[](const Pull& asked) { return asked.cotangents; }};
  atomic.operands[0] = with_rule({terms}, {passes_on, {terms, builder().add(std::move(load))}})[0];
}

}  // namespace

Scalar make_scalar(ir::ScalarKind kind, const Expr& value) {
  if (may_wrap(value)) return make_scalar(kind, ir::real(ir::RealOp::Opaque, value));
  const std::shared_ptr<Trace> owner = value.is_constant() ? nullptr : trace().shared_from_this();
  return Scalar(std::make_shared<const ScalarState>(
      ScalarState{kind, owner ? owner->abbreviate(value, false) : value, owner, false,
                  owner ? owner->scope() : nullptr}));
}

Expr expr_of(const Scalar& scalar) {
  const ScalarState& state = scalar.state();
  if (state.beyond_int64) {
    reject(ErrorKind::Overflow, static_cast<uint64_t>(state.value.constant_term()),
           " does not fit int64");
  }
  Trace::require_open(scalar.assigned_in(), "variable");
  if (!state.trace) return state.value;
  Trace::require_current(state.trace.get(), "scalar");
  Trace::require_open(state.scope.get(), "variable");
  return trace().resolve(state.value);
}

Expr integer_of(const Scalar& scalar, std::string_view parameter) {
  if (scalar.is_float()) reject(ErrorKind::Type, parameter, " must be an integer, got a float");
  return expr_of(scalar);
}

Shape integers_of(const Sizes& sizes, std::string_view parameter) {
  Shape values;
  for (const Scalar& size : sizes) values.push_back(integer_of(size, parameter));
  return values;
}

Shape sizes_of(const Sizes& sizes, std::string_view parameter) {
  Shape shape = integers_of(sizes, parameter);
  for (const Expr& size : shape) {
    trace().require(ir::at_least(size, 0), ErrorKind::Value, [&] {
      return text(parameter, " must not be negative, got ", trace().show(shape));
    });
  }
  // The prover does not see the check, and needs the sign to bound a product of sizes.
  for (Expr& size : shape) {
    if (ir::varies_in_kernel(size)) size = ir::max(size, 0);
  }
  return shape;
}

Shape offsets_of(const Sizes& offsets) {
  Shape starts = integers_of(offsets, "offsets");
  for (const Expr& start : starts) {
    trace().expect(ir::at_least(start, 0), ErrorKind::Value, "offsets must not be negative, got {}",
                   {start});
  }
  return starts;
}

void require_indexable(const Shape& sizes) {
  using ir::RealOp;
  Expr count = ir::real_constant(1);
  for (const Expr& size : sizes) {
    const Expr most = ir::varies_in_kernel(size) ? ir::upper_bound(size).value_or(size) : size;
    count = ir::real(RealOp::Multiply, count, ir::real(RealOp::FromInteger, ir::max(most, 1)));
  }
  const Expr fits = ir::real(RealOp::LessEqual, count, ir::real_constant(kMostElements));
  // The sizes of real arrays are not worth a guard on every call.
  if (trace().example(fits) == 1 && std::ranges::none_of(sizes, may_be_huge)) return;
  trace().require(fits, ErrorKind::Value, [&] { return too_many_elements(sizes); });
}

DType default_dtype(const Scalar& scalar) {
  if (scalar.is_float()) return float32;
  return scalar.is_bool() ? bool_ : int64;
}

Value scalar_value(const Scalar& scalar, const Shape& shape, DType dtype, DType must_fit) {
  ir::Builder& b = builder();
  const ScalarState& state = scalar.state();
  if (state.beyond_int64 && (must_fit == uint64 || !is_integer(must_fit))) {
    return b.cast(b.constant(uint64, shape, state.value.constant_term()), dtype);
  }
  const Expr value = expr_of(scalar);
  if (scalar.is_float()) return b.cast(b.bitcast(b.index(shape, value), float64), dtype);
  if (is_integer(must_fit) && must_fit != int64) {
    Expr fits = ir::at_least(value, static_cast<int64_t>(ir::lowest_value(must_fit)));
    if (must_fit != uint64) {
      fits = fits * ir::at_least(static_cast<int64_t>(ir::highest_value(must_fit)), value);
    }
    trace().require(fits, ErrorKind::Overflow, [&] {
      return text("the integer ", trace().show(value), " does not fit ", must_fit,
                  ". Cast the tensor to a wider dtype first");
    });
  }
  return b.cast(b.index(shape, value), dtype);
}

TensorState traced(const Operand& operand) {
  if (const Scalar* scalar = operand.scalar()) {
    const DType dtype = default_dtype(*scalar);
    return make_tensor(scalar_value(*scalar, {}, dtype, dtype), {}).state();
  }
  const Tensor& tensor = *operand.tensor();
  if (!tensor.is_traced()) return trace().adopt(tensor).state();
  Trace::require_current(tensor.state().trace.get(), "tensor");
  Trace::require_open(tensor.state().scope.get(), "tensor");
  Trace::require_open(tensor.assigned_in(), "tensor");
  return tensor.state();
}

int new_buffer(DType dtype, const Shape& shape) {
  return trace().add_buffer(*trace().scope(), dtype, shape);
}

int buffer_of(const TensorState& tensor) {
  Storage& storage = *tensor.storage;
  if (storage.buffer >= 0) return storage.buffer;
  const Shape& shape = storage.value->shape;
  storage.buffer = trace().add_buffer(*storage.scope, tensor.dtype, shape);
  builder().add_at(storage.scope->depth, {.op = ir::Op::Store,
                                          .dtype = tensor.dtype,
                                          .shape = shape,
                                          .operands = {storage.value},
                                          .map = IndexMap::identity(shape),
                                          .buffer = storage.buffer,
                                          .origin = storage.value->origin});
  return storage.buffer;
}

Value read(const TensorState& tensor) {
  require_unambiguous(tensor);
  const Storage& storage = *tensor.storage;
  // A backward can compute a value again, but not a load of its copy.
  const bool is_value = storage.buffer < 0 || (tape().is_on() && storage.value != nullptr &&
                                               storage.last_write == nullptr);
  const Value elements = is_value && storage.scope == trace().scope()
                             ? builder().reindex(storage.value, tensor.view)
                             : builder().load(buffer_of(tensor), tensor.view);
  return as_read_from(tensor, elements,
                      [&](int shadow) { return builder().load(shadow, tensor.view); });
}

Value as_read_from(const TensorState& tensor, Value elements,
                   const std::function<Value(int)>& load) {
  if (tape().is_paused()) return without_gradient(elements);
  if (tensor.shadow != nullptr && tensor.shadow->storage->buffer >= 0)
    return with_gradient_of(elements, load(tensor.shadow->storage->buffer));
  return tensor.is_detached ? without_gradient(elements) : elements;
}

const ir::Node* add_write(const TensorState& tensor, ir::Node store) {
  if (tensor.storage->is_plain_reshape) {
    reject(ErrorKind::Value,
           "cannot write to a reshape: it is a new value, so the write would not reach its source. "
           "Use reshape(..., alias=True) to share storage, or clone() for a copy");
  }
  if (tensor.storage->is_packed_argument) {
    reject(ErrorKind::Value, "cannot write to an argument of ", tensor.dtype,
           ", whose elements share bytes. Pass those as uint8, and write tg.bitcast(value, "
           "tg.uint8) to them");
  }
  store.buffer = buffer_of(tensor);
  trace().note_write(store.buffer);
  if (tape().is_on() && store.op == ir::Op::Atomic && store.primitive != Primitive::Add)
    note_old_elements(store);
  if (tensor.shadow != nullptr && !tape().is_paused()) {
    ir::Node tracked = store;
    tracked.buffer = buffer_of(*tensor.shadow);
    builder().add(std::move(tracked));
  }
  const ir::Node* added = builder().add(std::move(store));
  if (tensor.is_detached || tape().is_paused()) tape().paused_writes.insert(added);
  note_write_beside_lookalikes(tensor, *added);
  tensor.storage->last_write = added;
  return added;
}

const ir::Node* write(const TensorState& tensor, Value value, std::optional<Primitive> atomic) {
  return add_write(tensor, {.op = atomic ? ir::Op::Atomic : ir::Op::Store,
                            .dtype = value->dtype,
                            .shape = value->shape,
                            .operands = {value},
                            .primitive = atomic.value_or(Primitive::Add),
                            .map = compose(IndexMap::identity(value->shape), tensor.view)});
}

Tensor written(const Operand& dst) {
  if (dst.tensor() == nullptr) reject(ErrorKind::Type, "dst must be a tensor, got a scalar");
  return dst.tensor()->is_traced() ? *dst.tensor() : trace().adopt(*dst.tensor());
}

Tensor make_tensor(Value value, const Shape& shape) {
  return checked_tensor({value->dtype, shape, IndexMap::identity(value->shape),
                         std::make_shared<Storage>(Storage{value, -1, trace().scope()})});
}

Tensor buffer_tensor(int buffer, const Shape& shape) {
  const ir::Buffer& memory = builder().program().buffers[buffer];
  return checked_tensor({memory.dtype, shape, IndexMap::identity(memory.shape),
                         std::make_shared<Storage>(Storage{nullptr, buffer})});
}

Tensor make_view(const TensorState& source, const IndexMap& map, const Shape& shape) {
  return checked_tensor({.dtype = source.dtype,
                         .shape = shape,
                         .view = compose(map, source.view),
                         .storage = source.storage,
                         .is_detached = source.is_detached || tape().is_paused(),
                         .shadow = source.shadow});
}

std::optional<Strided> as_strided(const TensorState& tensor, const IndexMap& map) {
  const Storage& storage = *tensor.storage;
  const std::vector<Expr> strides = storage.buffer >= 0
                                        ? builder().program().buffers[storage.buffer].strides
                                        : ir::contiguous_strides(storage.value->shape);
  const ir::Replacement example = [](const ir::Atom& atom) {
    const std::optional<int64_t> value =
        atom.is_symbol() ? trace().example(Expr(atom)) : std::nullopt;
    return value ? std::optional<Expr>(*value) : std::nullopt;
  };
  const Expr offset = ir::substitute(ir::dot(compose(map, tensor.view).index, strides), example);
  Strided place{offset.constant_term(), {}};
  for (const Expr& axis : ir::axes_of(ir::substitute(map.domain, example))) {
    const std::optional<Expr> step = ir::slope(offset, axis);
    if (!step) return std::nullopt;
    place.strides.push_back(step->constant_term());
  }
  return place;
}

Tensor window_onto(const TensorState& source, const Shape& shape, const Shape& offsets,
                   const Shape& limit) {
  IndexMap map;
  for (int dim = 0; dim < source.rank(); ++dim) {
    const Expr left = ir::max(trace().resolve(source.valid()[dim]) - offsets[dim], 0);
    map.domain.push_back(ir::min(left, trace().resolve(ir::min(shape[dim], limit[dim]))));
    map.index.push_back(offsets[dim] + ir::axis(dim, map.domain.back()));
  }
  return make_view(source, map, shape);
}

Value extend(Value value, const Shape& shape, Value fill, const std::vector<Expr>& offsets) {
  IndexMap map = IndexMap::identity(shape);
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (!offsets.empty()) map.index[dim] = map.index[dim] - offsets[dim];
    map.require_nonnegative(map.index[dim]);
    map.require_nonnegative(value->shape[dim] - 1 - map.index[dim]);
  }
  return builder().reindex_or(value, map, fill);
}

std::vector<TensorState> same_shaped(const std::vector<Operand>& tensors, int free_dim) {
  if (tensors.empty()) reject(ErrorKind::Value, "needs at least one tensor");
  std::vector<TensorState> parts;
  for (const Operand& operand : tensors) parts.push_back(traced(operand));
  for (const TensorState& part : parts) {
    const auto message = [&] {
      return text("shapes must match", free_dim < 0 ? "" : text(" except in dim ", free_dim),
                  ", got ", trace().show(parts[0].shape), " and ", trace().show(part.shape));
    };
    if (part.rank() != parts[0].rank()) reject(ErrorKind::Value, message());
    for (int dim = 0; dim < part.rank(); ++dim) {
      if (dim != free_dim) trace().require_equal(parts[0].shape[dim], part.shape[dim], message);
    }
  }
  return parts;
}

void require_same_shape(const Shape& a, const Shape& b,
                        const std::function<std::string()>& message) {
  if (a.size() != b.size()) reject(ErrorKind::Value, message());
  for (size_t dim = 0; dim < a.size(); ++dim) trace().require_equal(a[dim], b[dim], message);
}

Location where_of(const std::vector<Operand>& tensors) {
  return tensors.empty() ? Location("", 0) : tensors[0].where();
}

bool is_unwritten(const TensorState& tensor) {
  const ir::Program& program = builder().program();
  const Storage& storage = *tensor.storage;
  // In a loop, a write that is not traced yet may run first.
  if (storage.buffer < 0 || storage.last_write != nullptr || trace().scope()->depth > 0)
    return false;
  return program.buffers[storage.buffer].kind == ir::Buffer::Kind::Temporary &&
         std::ranges::none_of(program.arena->nodes, [&](const ir::Node& node) {
           return node.writes() && node.buffer == storage.buffer;
         });
}

bool is_wholly_valid(const TensorState& tensor) {
  for (int dim = 0; dim < tensor.rank(); ++dim) {
    if (trace().resolve(tensor.shape[dim] - tensor.valid()[dim]) != 0) return false;
  }
  return true;
}

Shape valid_within(const OptionalSizes& valid_shape, const Shape& shape) {
  if (!valid_shape) return shape;
  Shape valid = sizes_of(*valid_shape, "valid_shape");
  const auto message = [&] {
    return text("valid_shape ", trace().show(valid), " must lie within shape ",
                trace().show(shape));
  };
  if (valid.size() != shape.size()) reject(ErrorKind::Value, message());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    trace().require(ir::at_least(shape[dim], valid[dim]), ErrorKind::Value, message);
  }
  return valid;
}

std::string describe(const TensorState& tensor) {
  return text(tensor.dtype,
              tensor.trace ? tensor.trace->show(tensor.shape) : ir::format_shape(tensor.shape));
}

int normalize_dim(int64_t dim, int rank) {
  const int count = std::max(rank, 1);
  if (dim < -count || dim >= count) {
    reject(ErrorKind::Index, "dim ", dim, " is out of range for a tensor of ", rank,
           " dims; it must be in [", -count, ", ", count - 1, "]");
  }
  return static_cast<int>(dim < 0 ? dim + count : dim);
}

std::vector<bool> chosen_dims(const Dims& dims, int rank, bool empty_is_all) {
  std::vector<bool> chosen(std::max(rank, 1),
                           dims.is_default || (empty_is_all && dims.list.empty()));
  for (const int64_t dim : dims.list) {
    const int position = normalize_dim(dim, rank);
    if (chosen[position]) {
      reject(ErrorKind::Value, "dim ", position, " appears twice in (", join(dims.list), ")");
    }
    chosen[position] = true;
  }
  chosen.resize(rank);
  return chosen;
}

std::vector<int> permutation_of(const std::vector<int64_t>& dims, const TensorState& tensor) {
  if (static_cast<int>(dims.size()) != tensor.rank()) {
    reject(ErrorKind::Value, "needs each dim of ", describe(tensor), " once, got (", join(dims),
           ")");
  }
  chosen_dims(dims, tensor.rank());
  std::vector<int> order;
  for (const int64_t dim : dims) order.push_back(normalize_dim(dim, tensor.rank()));
  return order;
}

void require_arithmetic(DType dtype) {
  if (!is_storage_only(dtype)) return;
  reject(ErrorKind::Type, dtype,
         " is for storage: only casts, data movement, quantisation, matmul and conv take it, and "
         "it promotes with no other dtype. Cast it first");
}

void require_rank(const TensorState& tensor, int least) {
  if (tensor.rank() >= least) return;
  reject(ErrorKind::Value, "needs a tensor of at least ", least, " dims, got ", describe(tensor));
}

}  // namespace tegula::ops
