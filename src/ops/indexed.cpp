#include "ops/indexed.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "ops/lookalikes.h"

namespace tegula::ops {
namespace {

Value box_of(Value value, const Shape& valid) {
  return builder().reindex(value, IndexMap::identity(valid));
}

ir::Node access_to(const Selection& selection, ir::Op op) {
  IndexMap map = compose(selection.map, selection.tensor.view);
  for (size_t k = 0; k < selection.indices.size(); ++k)
    map.require_nonnegative(ir::indexed_axis(k));
  return {.op = op,
          .dtype = selection.tensor.dtype,
          .shape = map.domain,
          .operands = selection.indices,
          .map = map};
}

/// For each of `slots`, which are below `size`, the position of its last equal. Each slot keeps its
/// largest position, in a table that is touched nowhere else.
Formula last_by_table(const Formula& slots, const Expr& size) {
  const Shape& shape = slots.value()->shape;
  const Formula positions = positions_along_rows(shape);
  Shape table = shape;
  table.back() = size;
  const Selection owners =
      Selection::along(buffer_tensor(new_buffer(int64, table), table).state(),
                       static_cast<int>(shape.size()) - 1, shape, slots.value());
  owners.write(positions.like(0).value());
  owners.write(positions.value(), Primitive::Maximum);
  return formula(owners.read());
}

/// The same with a table whose size follows the number of targets, however far apart they lie.
///
/// The first round tells targets apart by their remainder in the table. Those that are still alike
/// share a last position, which with the next digit of each one's quotient is its next slot.
Formula last_by_digits(const Formula& targets, const Expr& size) {
  constexpr int kDigitBits = 4;
  // Below this, all rows' tables together are too small to be worth another round.
  constexpr int64_t kFreeSlots = 1 << 16;
  const Shape& shape = targets.value()->shape;
  const Expr rows = ir::element_count(std::span(shape).first(shape.size() - 1));
  const Expr table = trace().resolve(
      ir::max(shape.back() * (1 << kDigitBits), ir::max(ir::floor_div(kFreeSlots, rows), 1)));
  if (ir::proves_nonnegative(table - trace().resolve(size))) return last_by_table(targets, size);

  const Expr largest_quotient = ir::floor_div(size - 1, table);
  Expr rounds = 1;
  for (int bits = 0; bits < 63; bits += kDigitBits)
    rounds = rounds + ir::at_least(largest_quotient, int64_t{1} << bits);
  const Formula divisor = formula(builder().index(shape, table));
  const Formula quotients = targets.apply(Primitive::Quotient, divisor);
  const Tensor digits = make_tensor(quotients.value(), shape);
  const Tensor slots =
      make_tensor((targets < 0).select(targets, targets - quotients * divisor).value(), shape);
  loop(0, make_scalar(ir::ScalarKind::Integer, rounds), 1, [&](const Scalar& round) {
    const Formula slot = formula(read(slots.state()));
    const Formula shift = formula(builder().index(shape, expr_of(round) * kDigitBits));
    const Formula digit =
        formula(read(digits.state())).apply(Primitive::ShiftRight, shift) & ((1 << kDigitBits) - 1);
    const Formula last = last_by_table(slot, ir::min(table, size));
    write(slots.state(),
          (slot < 0).select(slot, last.apply(Primitive::ShiftLeft, kDigitBits) | digit).value());
  });
  return formula(read(slots.state())).apply(Primitive::ShiftRight, kDigitBits);
}

}  // namespace

Indices::Indices(const std::vector<Operand>& tensors, const std::optional<Operand>& mask)
    : box_(broadcast(tensors)) {
  if (mask) {
    if (promote({*mask}) != bool_)
      reject(ErrorKind::Type, "mask must be bool, got ", promote({*mask}));
    std::vector<Operand> all = tensors;
    all.push_back(*mask);
    const Box masked = broadcast(all);
    require_same_shape(masked.shape, box_.shape, [&] {
      return text("mask ", describe(traced(*mask)), " does not broadcast to the indices' shape ",
                  trace().show(box_.shape));
    });
    box_.valid = masked.valid;
    wanted_ = spread(*mask, box_, bool_);
  }
  for (const Operand& tensor : tensors) {
    const DType dtype = promote({tensor});
    if (dtype != int32 && dtype != int64)
      reject(ErrorKind::Type, "indices must be int32 or int64, got ", dtype, ". Cast them first");
    given_.push_back(spread(tensor, box_, int64));
  }
}

void Indices::keep_only(const Formula& condition) {
  wanted_ = wanted_ == nullptr ? condition.value() : (condition & formula(wanted_)).value();
}

void Indices::shrink(const Shape& valid) {
  box_.valid = valid;
  for (Value& index : given_) index = box_of(index, valid);
  if (wanted_ != nullptr) wanted_ = box_of(wanted_, valid);
}

Formula Indices::checked(const Formula& index, const Expr& size, const std::string& place,
                         bool wraps) const {
  const Formula limit = formula(builder().index(box_.valid, size));
  const Formula position = wraps ? (index < 0).select(index + limit, index) : index;
  Formula is_good = position.bits_as(uint64) < limit.bits_as(uint64);
  const Formula is_bad = wanted_ == nullptr ? ~is_good : ~is_good & formula(wanted_);
  if (wanted_ != nullptr) is_good = is_good & formula(wanted_);
  const Formula culprit = index.eq(ir::kNoCulprit).select(index + 1, index);
  builder().add(
      {.op = ir::Op::Check,
       .shape = box_.valid,
       .operands = {is_bad.select(culprit, ir::kNoCulprit).value()},
       .map = {{}, {size}},
       .fault = {ErrorKind::Index, text("index {} is out of range for ", place, " of size {}")}});
  return is_good.select(position, -1);
}

Selection Selection::replacing(const TensorState& tensor, int first, const Box& box,
                               const std::vector<Value>& indices) {
  const auto count = std::ssize(indices);
  const auto spliced = [&](Shape dims, const Shape& middle) {
    dims.insert(dims.erase(dims.begin() + first, dims.begin() + first + count), middle.begin(),
                middle.end());
    return dims;
  };
  Selection selection{tensor,
                      spliced(tensor.shape, box.shape),
                      IndexMap::identity(spliced(tensor.valid(), box.valid)),
                      {}};
  std::vector<Expr>& index = selection.map.index;
  const auto start = index.begin() + first;
  const IndexMap to_indices{selection.map.domain, {start, start + std::ssize(box.valid)}};
  index.erase(start, start + std::ssize(box.valid));
  for (size_t k = 0; k < indices.size(); ++k) {
    index.insert(index.begin() + first + std::ssize(selection.indices), ir::indexed_axis(k));
    selection.indices.push_back(builder().reindex(indices[k], to_indices));
  }
  return selection;
}

Selection Selection::along(const TensorState& tensor, int dim, const Shape& shape, Value index) {
  IndexMap map = IndexMap::identity(index->shape);
  map.index[dim] = ir::indexed_axis(0);
  return {tensor, shape, map, {index}};
}

void Selection::shrink(const Shape& valid) {
  map = compose(IndexMap::identity(valid), map);
  for (Value& index : indices) index = box_of(index, valid);
}

Value Selection::read(const std::optional<Scalar>& fill) const {
  require_unambiguous(tensor);
  const auto load = [&](int buffer) {
    ir::Node node = access_to(*this, ir::Op::Load);
    node.buffer = buffer;
    return builder().add(std::move(node));
  };
  const Formula elements = formula(as_read_from(tensor, load(buffer_of(tensor)), load));
  if (!fill) return elements.value();
  Formula is_there = formula(indices[0]) >= 0;
  for (const Value index : std::span(indices).subspan(1))
    is_there = is_there & (formula(index) >= 0);
  return is_there
      .select(elements, formula(scalar_value(*fill, map.domain, tensor.dtype, tensor.dtype)))
      .value();
}

void Selection::write(Value values, std::optional<Primitive> join, bool is_unique) const {
  ir::Node store = access_to(*this, join ? ir::Op::Atomic : ir::Op::Store);
  store.operands.insert(store.operands.begin(), values);
  store.primitive = join.value_or(Primitive::Add);
  store.is_promise = is_unique;
  add_write(tensor, std::move(store));
}

void Selection::write_last(Value values, Value is_last) const {
  ir::Node store = access_to(*this, ir::Op::Store);
  store.operands[0] = formula(is_last).select(formula(indices[0]), -1).value();
  store.operands.insert(store.operands.begin(), values);
  store.rivals = ir::Rivals::Masked;
  add_write(tensor, std::move(store));
}

Expr extent_within(const Expr& size, const Expr& valid, const Expr& outer_size,
                   const Expr& outer_valid, const std::function<std::string()>& message) {
  // Equal sizes become one, so that the rows of both tensors can share a kernel.
  if (trace().example(size - outer_size) == 0 && trace().example(size))
    trace().decide_equal(size, outer_size);
  trace().require(ir::at_least(outer_size, size), ErrorKind::Value, message);
  return trace().resolve(
      trace().resolve(outer_size - outer_valid) == 0 ? valid : ir::min(valid, outer_valid));
}

Formula positions_along_rows(const Shape& shape) {
  return formula(builder().index(shape, ir::axes_of(shape).back()));
}

Value take_along_rows(Value source, Value positions) {
  const int last = static_cast<int>(source->shape.size()) - 1;
  return Selection::along(make_tensor(source, source->shape).state(), last, positions->shape,
                          positions)
      .read();
}

Formula last_of_its_kind(const Formula& targets, const Expr& size) {
  // Comparing all pairs takes no memory and no further kernel.
  const int64_t most_compared = trace().scope()->in_kernel ? 1024 : 64;
  const Shape& shape = targets.value()->shape;
  if (ir::proves_nonnegative(most_compared -
                             ir::upper_bound(shape.back()).value_or(shape.back()))) {
    Shape pairs = shape;
    pairs.push_back(shape.back());
    const auto side = [&](size_t dropped_from_end) {
      IndexMap map = IndexMap::identity(pairs);
      map.index.erase(map.index.end() - static_cast<std::ptrdiff_t>(dropped_from_end));
      return formula(builder().reindex(targets.value(), map));
    };
    const Formula twins = side(1).eq(side(2)).select(positions_along_rows(pairs), -1);
    return formula(builder().reduce(Primitive::Maximum, twins.value()));
  }
  return last_by_digits(targets, size);
}

Value moved(Value value, int from, int to) {
  std::vector<int> order(value->shape.size());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return builder().reindex(value, IndexMap::permutation(value->shape, order));
}

Value reshaped(Value value, const Shape& shape) {
  return builder().reindex(value, IndexMap::reshape(shape, value->shape));
}

Formula quotient(const Formula& x, int64_t divisor) {
  const auto bits = static_cast<uint64_t>(divisor);
  return std::has_single_bit(bits) ? x.apply(Primitive::ShiftRight, std::countr_zero(bits))
                                   : x.apply(Primitive::Quotient, divisor);
}

}  // namespace tegula::ops
