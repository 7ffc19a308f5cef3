// Sorts and top-k. Each moves its dim to the end, and works on rows. How the first few of a row are
// found is left to passes/expand_selections.h.
#include <algorithm>

#include "ops/rows.h"

namespace tegula {

using namespace ops;

namespace {

Shape with_length(Shape shape, const Expr& length) {
  shape.back() = length;
  return shape;
}

Formula plus(Value positions, const Scalar& offset) {
  return formula(positions) +
         formula(builder().index(positions->shape, integer_of(offset, "index_offset")));
}

DType key_dtype(DType dtype) { return itemsize(dtype) == 8 ? uint64 : uint32; }
ir::Exact top_bit(DType key) { return key == uint64 ? 0x1p63L : 0x1p31L; }

/// Unsigned integers in the order of the elements, with NaN above all, and the two zeros equal.
Formula keys_of(Value elements, bool reversed) {
  const DType wide = ir::compute_dtype(accepted_dtype(elements->dtype, Takes::Anything));
  const DType key = key_dtype(wide);
  const Formula x = formula(elements).to(wide);
  if (!is_float(wide)) {
    const Formula keys = is_unsigned(wide) ? x : x.bits_as(key) ^ top_bit(key);
    return reversed ? ~keys : keys;
  }
  // A negative number has all its bits flipped, and any other its sign.
  const Formula bits = (x + 0).bits_as(ir::integer_dtype(itemsize(wide), true));
  const Formula signs = bits.apply(Primitive::ShiftRight, 8 * itemsize(wide) - 1).bits_as(key);
  const Formula flips = signs | top_bit(key);
  const Formula keys =
      x.is_nan().select(signs.like(ir::highest_value(key)), bits.bits_as(key) ^ flips);
  return reversed ? ~keys : keys;
}

/// Undoes `keys_of` for elements of 32 bits or fewer, but for the sign of a zero.
Formula elements_of(const Formula& keys, DType dtype) {
  const DType wide = ir::compute_dtype(dtype);
  if (is_unsigned(wide)) return keys;
  const Formula flipped = keys ^ top_bit(uint32);
  return (is_float(wide) ? (keys < top_bit(uint32)).select(~keys, flipped) : flipped).bits_as(wide);
}

/// The first `count` of each row in order: as int64 their positions, and as uint64 the keys.
Value first_in_order(const Formula& keys, const Expr& count, DType dtype) {
  const Value wide = keys.to(uint64).value();
  return builder().add({.op = ir::Op::Sort,
                        .dtype = dtype,
                        .shape = with_length(wide->shape, count),
                        .operands = {wide}});
}

/// How many are left of `length`, when the first `keep` of each `group` are.
Expr kept_of(const Expr& length, int64_t group, int64_t keep) {
  return keep == group
             ? length
             : ir::floor_div(length, group) * keep + ir::min(ir::mod(length, group), keep);
}

/// The positions that sort each `group` neighbours, of which the first `keep` are kept. A group of
/// 0 is the whole row.
Value sorted_in_groups(const Formula& keys, int64_t group, const Expr& keep) {
  const Shape& shape = keys.value()->shape;
  if (group == 0) return first_in_order(keys, ir::min(keep, shape.back()), int64);
  Shape groups = with_length(shape, ir::ceil_div(shape.back(), group));
  groups.push_back(ir::min(group, shape.back()));
  IndexMap cut = IndexMap::identity(groups);
  cut.index.rbegin()[1] = cut.index.rbegin()[1] * group + cut.index.back();
  cut.index.pop_back();
  cut.require_nonnegative(shape.back() - 1 - cut.index.back());
  // The sort is stable, so what fills the last group stays at its end.
  const Value fill =
      builder().constant(keys.dtype(), groups, ir::identity_of(Primitive::Minimum, keys.dtype()));
  const Value within =
      first_in_order(formula(builder().reindex_or(keys.value(), cut, fill)), groups.back(), int64);

  const int64_t each = keep.constant_term();
  IndexMap join = IndexMap::identity(with_length(shape, kept_of(shape.back(), group, each)));
  const Expr number = ir::floor_div(join.index.back(), each);
  join.index.push_back(join.index.back() - number * each);
  join.index.rbegin()[1] = number;
  return (formula(builder().reindex(within, join)) +
          formula(builder().index(join.domain, number * group)))
      .value();
}

ValuesAndIndices taken(const Rows& rows, Value positions, const Expr& size, const Scalar& offset) {
  return {rows.result(rows.at(positions), size),
          rows.result(plus(positions, offset).value(), size)};
}

/// Whether an element's key and its position fit in one integer.
bool packs(const Rows& rows) {
  const Expr is_short = trace().resolve(
      ir::at_least(INT32_MAX, ir::upper_bound(rows.length()).value_or(rows.length())));
  return itemsize(rows.elements()->dtype) <= 4 && trace().example(is_short) &&
         trace().specialize(is_short) != 0;
}

/// The first `count` of each row in order, as a dim of `size`.
///
/// Where it can, one integer holds an element's key, its position, and whether it is -0. These all
/// differ, and give back all but the payload of a NaN. So floats are looked up again, unless that
/// would mean storing a whole row for the sake of a part, and no gradient is wanted.
ValuesAndIndices first_of(const Rows& rows, const Expr& count, const Expr& size, bool descending,
                          const Scalar& offset) {
  const Value elements = rows.elements();
  const Formula keys = keys_of(elements, descending);
  if (!packs(rows)) return taken(rows, first_in_order(keys, count, int64), size, offset);

  const DType dtype = elements->dtype;
  const bool looks_up =
      is_float(dtype) && (rows.is_in_memory() || count == rows.length() || tape().is_on());
  const bool marks_zeros = is_float(dtype) && !looks_up;
  const Expr twice_position = 2 * ir::axes_of(elements->shape).back();
  Formula low = formula(builder().index(elements->shape, twice_position)).to(int32).bits_as(uint32);
  if (marks_zeros)
    low = formula(elements).to(float32).bits_as(uint32).eq(top_bit(uint32)).select(low | 1, low);
  const Formula first = formula(first_in_order(
      keys.to(uint64).apply(Primitive::ShiftLeft, 32) | low.to(uint64), count, uint64));

  const Value positions = first.to(uint32).apply(Primitive::ShiftRight, 1).to(int64).value();
  if (looks_up) return taken(rows, positions, size, offset);
  const Formula high = first.apply(Primitive::ShiftRight, 32).to(uint32);
  Formula values = elements_of(descending ? ~high : high, dtype);
  if (marks_zeros) values = (first.to(uint32) & 1).eq(1).select(values.like(-0.0L), values);
  return {rows.result(values.to(dtype).value(), size),
          rows.result(plus(positions, offset).value(), size)};
}

int64_t positive(int64_t value, std::string_view name) {
  if (value < 1 || value > INT32_MAX)
    reject(ErrorKind::Value, name, " must be from 1 to 2^31 - 1, got ", value);
  return value;
}

/// Values and their indices, cut to what is valid of both.
std::pair<Rows, Rows> paired(In v, In i, int64_t dim) {
  const std::vector<TensorState> both = same_shaped({v, i});
  require_rank(both[0], 1);
  if (both[1].dtype != int32 && both[1].dtype != int64)
    reject(ErrorKind::Type, "indices must be int32 or int64, got ", both[1].dtype);
  const Box box = broadcast({v, i});
  return {Rows(make_tensor(spread(both[0], box), box.shape), dim),
          Rows(make_tensor(spread(i, box, int64), box.shape), dim)};
}

/// The calculator checks that each `run` neighbours, or if that is 0 all, are in order.
void promise_sorted(const Rows& rows, int64_t run, bool descending) {
  const Formula keys = keys_of(rows.elements(), descending);
  const IndexMap before =
      IndexMap::identity(with_length(keys.value()->shape, ir::max(rows.length() - 1, 0)));
  IndexMap after = before;
  after.index.back() = after.index.back() + 1;
  Formula holds = formula(builder().reindex(keys.value(), before)) <=
                  formula(builder().reindex(keys.value(), after));
  if (run > 0)
    holds = holds | formula(builder().index(before.domain, ir::mod(after.index.back(), run))).eq(0);
  builder().add(
      {.op = ir::Op::Check,
       .shape = before.domain,
       .operands = {holds.value()},
       .fault = {ErrorKind::Value, text("the values to merge are not sorted in ",
                                        descending ? "descending" : "ascending", " order")},
       .is_promise = true});
}

/// Orders by index first, so that equal values keep that order.
ValuesAndIndices merged(const Rows& values, const Rows& indices, bool descending, int64_t group,
                        const Expr& keep, const Expr& size) {
  const Value by_index = sorted_in_groups(keys_of(indices.elements(), false), group,
                                          group == 0 ? values.length() : group);
  const Value by_value = sorted_in_groups(keys_of(values.at(by_index), descending), group, keep);
  const Value positions = take_along_rows(by_index, by_value);
  return {values.result(values.at(positions), size), values.result(indices.at(positions), size)};
}

}  // namespace

ValuesAndIndices sort(In x, int64_t dim, bool descending) {
  return record("sort", x.where(), [&] {
    const Rows rows(x, dim);
    return first_of(rows, rows.length(), rows.size(), descending, 0);
  });
}

Tensor argsort(In x, int64_t dim, bool descending) {
  return record("argsort", x.where(), [&] { return sort(x, dim, descending).indices; });
}

ValuesAndIndices topk(In x, int64_t k, int64_t dim, bool largest, const Scalar& index_offset,
                      TopkAlgorithm algorithm) {
  return record("topk", x.where(), [&] {
    const Rows rows(x, dim);
    const bool is_scalar = traced(x).rank() == 0;
    trace().require(k >= (is_scalar ? 1 : 0) ? ir::at_least(rows.size(), within_reach(k)) : 0,
                    ErrorKind::Value, [&] {
                      return text("k must be from ", is_scalar ? 1 : 0, " to the size of the dim, ",
                                  trace().show(rows.size()), "; got ", k);
                    });
    // The prover does not see the check, and would take the result for a ragged one.
    const Expr count =
        trace().resolve(rows.length()) == rows.size() ? k : ir::min(k, rows.length());
    if (algorithm != TopkAlgorithm::Merge) return first_of(rows, count, k, largest, index_offset);
    const Value order = first_in_order(keys_of(rows.elements(), largest), rows.length(), int64);
    return taken(rows,
                 builder().reindex(order, IndexMap::identity(with_length(order->shape, count))), k,
                 index_offset);
  });
}

ValuesAndIndices sort_runs(In x, int64_t run, int64_t dim, bool descending,
                           const Scalar& index_offset) {
  return record("sort_runs", x.where(), [&] {
    const Rows rows(x, dim);
    return taken(rows,
                 sorted_in_groups(keys_of(rows.elements(), descending), positive(run, "run"), run),
                 rows.size(), index_offset);
  });
}

ValuesAndIndices merge_runs(In v, In i, int64_t run, int64_t ways, std::optional<int64_t> k,
                            int64_t dim, bool descending) {
  return record("merge_runs", v.where(), [&] {
    if (ways < 2 || ways > 4) reject(ErrorKind::Value, "ways must be 2, 3 or 4, got ", ways);
    const int64_t group = positive(run, "run") * ways;
    if (k < 0 && k) reject(ErrorKind::Value, "k must not be negative, got ", *k);
    const int64_t keep = std::min(k.value_or(group), group);
    const auto [values, indices] = paired(v, i, dim);
    promise_sorted(values, run, descending);
    if (keep == 0) return merged(values, indices, descending, 0, 0, 0);
    return merged(values, indices, descending, group, keep, kept_of(values.size(), group, keep));
  });
}

ValuesAndIndices topk_merge(const std::vector<ValuesAndIndices>& parts, int64_t k, int64_t dim,
                            bool largest, Location where) {
  return record("topk_merge", where, [&] {
    if (k < 0) reject(ErrorKind::Value, "k must not be negative, got ", k);
    std::vector<Operand> all_values;
    std::vector<Operand> all_indices;
    for (const auto& [v, i] : parts) {
      const auto [values, indices] = paired(v, i, dim);
      if (v.dtype() != parts[0].values.dtype())
        reject(ErrorKind::Type, "the parts differ in dtype: ", parts[0].values.dtype(), " and ",
               v.dtype());
      promise_sorted(values, 0, largest);
      all_values.emplace_back(values.result(values.elements(), values.size()));
      all_indices.emplace_back(indices.result(indices.elements(), indices.size()));
    }
    const Rows values(cat(all_values, dim), dim);
    const Expr keep = within_reach(k);
    return merged(values, Rows(cat(all_indices, dim), dim), largest, 0, keep,
                  ir::min(keep, values.size()));
  });
}

}  // namespace tegula
