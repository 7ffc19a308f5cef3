// Scans and reductions by a combiner, as compositions of recurrences; see ir/recurrence.h.
//
// The order in which a row's elements are joined follows from its length alone.
#include "ops/combiners.h"

#include <algorithm>
#include <cmath>

#include "ops/recurrences.h"
#include "ops/reduction.h"
#include "ops/rows.h"

namespace tegula {

using namespace ops;
using ir::Op;

namespace {

/// A longer row is scanned in chunks, each of whose totals is then joined to the total before it.
/// That lets threads and lanes share the row, but takes the combiner twice. A user's scan is mostly
/// of many rows, as a state-space model's is, and so gains only if they are very long.
constexpr int64_t kLongestPlainScan = 1024, kLongestPlainUserScan = 16384, kChunkLength = 128;
/// A reduction deals its elements out to lanes: first to so many that none has more than
/// `kMostTurns`, then to `kLanes`, which are joined in order.
constexpr int64_t kLanes = 32, kMostTurns = 256;

Values where_each(Value condition, Values if_true, const Values& if_false) {
  for (size_t k = 0; k < if_true.size(); ++k)
    if_true[k] = builder().apply(Primitive::Select, {condition, if_true[k], if_false[k]});
  return if_true;
}

/// With zeros where the map has no source.
Values padded(const Values& values, const IndexMap& map) {
  return each(values, [&](Value value) {
    return builder().reindex_or(value, map, builder().constant(value->dtype, map.domain, 0));
  });
}

Shape with_last_dim_as(Shape shape, const Shape& dims) {
  shape.pop_back();
  shape.insert(shape.end(), dims.begin(), dims.end());
  return shape;
}

/// Calls the user's function, once.
Joiner joiner_of(const Combiner& combine, const Values& operands) {
  const auto call = [&](const Values& left, const Values& right) {
    const auto tensors_of = [](const Values& values) {
      std::vector<Tensor> tensors;
      for (const Value value : values) tensors.push_back(make_tensor(value, {}));
      return tensors;
    };
    const std::vector<Tensor> results = combine(tensors_of(left), tensors_of(right));
    if (results.size() != left.size()) {
      reject(ErrorKind::Value, "combine must return one tensor for each of the ", left.size(),
             " that are joined, got ", results.size());
    }
    Values values;
    for (const Tensor& tensor : results) {
      const TensorState result = traced(tensor);
      const DType dtype = left[values.size()]->dtype;
      if (result.rank() > 0) {
        reject(ErrorKind::Trace, "combine must be elementwise, but from 0-d tensors it makes ",
               describe(result), ". Pass a tensor that it uses as one more operand");
      }
      if (result.dtype != dtype) {
        reject(ErrorKind::Type, "combine must keep the dtypes, but for tensor ", values.size(),
               " it takes ", dtype, " and returns ", result.dtype,
               ". Cast the result, or the tensor beforehand");
      }
      values.push_back(read(result));
    }
    return values;
  };
  return traced_once(call, operands);
}

// Scans.

/// Each chunk is a row of its own, and only their totals follow each other.
Values scan_chunks_apart(const Joiner& join, const Values& rows, bool reverse) {
  const Shape& shape = rows[0]->shape;
  const Expr chunks = ceil_div(shape.back(), kChunkLength);
  // The short chunk is the last to be reached.
  const Expr gap = reverse ? chunks * kChunkLength - shape.back() : 0;
  IndexMap cut = IndexMap::identity(with_last_dim_as(shape, {chunks, kChunkLength}));
  const Expr chunk = cut.index.rbegin()[1],
             position = chunk * kChunkLength + cut.index.back() - gap;
  cut.index.pop_back();
  cut.index.back() = position;
  cut.require_nonnegative(reverse ? position : shape.back() - 1 - position);
  const Values within = recur(Op::Scan, join, padded(rows, cut), {}, reverse);

  IndexMap ends = IndexMap::identity(with_last_dim_as(shape, {chunks}));
  ends.index.emplace_back(reverse ? 0 : kChunkLength - 1);
  const Values carries = recur(Op::Scan, join, padded(within, ends), {}, reverse);
  IndexMap before{cut.domain, cut.index};
  before.index.back() = reverse ? chunk + 1 : chunk - 1;
  before.require_nonnegative(reverse ? chunks - 2 - chunk : chunk - 1);
  const Values totals =
      where_each(builder().mask(before), join(padded(carries, before), within), within);

  const Shape whole = with_last_dim_as(shape, {chunks * kChunkLength});
  IndexMap real = IndexMap::identity(shape);
  real.index.back() = real.index.back() + gap;
  return each(totals, [&](Value total) { return builder().reindex(reshaped(total, whole), real); });
}

/// The same bits from one recurrence, with which the neighbours of the scan can fuse.
Values scan_chunks_in_turn(const Joiner& join, const Values& rows, const Expr& chunk,
                           bool reverse) {
  const Shape& shape = rows[0]->shape;
  const Expr position = ir::axes_of(shape).back();
  const Expr taken = reverse ? shape.back() - 1 - position : position;
  const auto where_nonnegative = [&](const Expr& e) {
    IndexMap map{shape, {}};
    map.require_nonnegative(e);
    return builder().mask(map);
  };
  const size_t count = rows.size();
  // The totals: of the row, of the chunk, and of the chunks before.
  const auto step = [&](const Values& totals, const Values& next) {
    const Value starts_chunk = next.rbegin()[1], has_carry = next.back();
    const Values newcomer = part_of(next, 0, count);
    const Values within =
        where_each(starts_chunk, newcomer, join(part_of(totals, count, count), newcomer));
    const Values carry =
        where_each(starts_chunk, part_of(totals, 0, count), part_of(totals, 2 * count, count));
    return joined(joined(where_each(has_carry, join(carry, within), within), within), carry);
  };
  const Values masks = {where_nonnegative(-mod(taken, chunk)), where_nonnegative(taken - chunk)};
  return part_of(recur(Op::Scan, step, joined(joined(rows, rows), rows), masks, reverse), 0, count);
}

/// Whether the rows are `long_enough` to be shared, and would else leave much of the device idle.
/// Either answer must give the same bits.
bool shares_rows(const Shape& shape, const Expr& long_enough) {
  const int64_t plenty = trace().device() == Device() ? 16 : 8192;
  const Expr gains = trace().resolve(
      long_enough * ir::at_least(plenty - 1, ir::element_count(with_last_dim_as(shape, {}))));
  const std::optional<int64_t> answer = trace().example(gains);
  if (!answer || trace().scope()->in_kernel) return false;
  if (!gains.is_constant()) trace().prefer(*answer != 0 ? gains : 1 - gains);
  return *answer != 0;
}

Values totals_of(const Joiner& join, const Values& rows, int64_t longest_plain, bool reverse) {
  const Shape& shape = rows[0]->shape;
  const Expr is_plain = ir::at_least(longest_plain, trace().resolve(shape.back()));
  if (!trace().example(is_plain))
    return scan_chunks_in_turn(join, rows, choose(is_plain, longest_plain, kChunkLength), reverse);
  if (trace().decide_equal(is_plain, 1)) return recur(Op::Scan, join, rows, {}, reverse);
  return shares_rows(shape, 1) ? scan_chunks_apart(join, rows, reverse)
                               : scan_chunks_in_turn(join, rows, kChunkLength, reverse);
}

/// `totals`, with the gradient of a scan. That takes a row in order, so a long one's would drift in
/// f32.
Values as_scan(const Values& totals, const Joiner& join, const Values& rows, bool reverse) {
  if (!tape().is_on()) return totals;
  const Expr is_short = ir::at_least(kLongestPlainUserScan, trace().resolve(rows[0]->shape.back()));
  const bool in_f64 = !trace().example(is_short) || !trace().decide_equal(is_short, 1);
  return as_recurrence(totals, join, rows, {}, reverse, in_f64);
}

Values scan_rows(const Joiner& join, const Values& rows, bool reverse) {
  return as_scan(totals_of(join, rows, kLongestPlainUserScan, reverse), join, rows, reverse);
}

ValuesAndIndices running_extreme(std::string_view op, In x, int64_t dim, bool is_maximum) {
  return record(op, x.where(), [&] {
    const Rows rows(x, dim);
    const DType dtype = accepted_dtype(rows.elements()->dtype, Takes::Anything);
    const Shape& shape = rows.elements()->shape;
    // 32-bit positions are twice as fast, where the length is known to allow them.
    const bool is_short = ir::proves_nonnegative(INT32_MAX - trace().resolve(rows.length()));
    const Value positions =
        builder().cast(builder().index(shape, ir::axes_of(shape).back()), is_short ? int32 : int64);
    const auto join = [&](const Values& left, const Values& right) {
      const Formula old = formula(left[0]), next = formula(right[0]);
      const Formula reaches = is_maximum ? next >= old : next <= old;
      return where_each((is_float(dtype) ? reaches | next.is_nan() : reaches).value(), right, left);
    };
    const Values pairs = {builder().cast(rows.elements(), ir::compute_dtype(dtype)), positions};
    // Nothing is rounded, so any order will do.
    const Values totals = shares_rows(shape, ir::at_least(shape.back(), kLongestPlainScan + 1))
                              ? scan_chunks_apart(join, pairs, false)
                              : recur(Op::Scan, join, pairs);
    const Values best = as_scan(totals, join, pairs, false);
    return ValuesAndIndices{rows.result(builder().cast(best[0], dtype), rows.size()),
                            rows.result(builder().cast(best[1], int64), rows.size())};
  });
}

// Reductions.

/// With the gradient of the last totals of a scan, which joins the same pairs.
Values last_totals(const Joiner& step, const Values& rows, const Values& others = {}) {
  Values totals = recur(Op::Reduce, step, rows, others);
  if (!tape().is_on()) return totals;
  const Values states =
      as_recurrence(recur(Op::Scan, step, rows, others), step, rows, others, false);
  IndexMap ends = IndexMap::identity(totals[0]->shape);
  ends.index.push_back(rows[0]->shape.back() - 1);
  for (size_t k = 0; k < totals.size(); ++k)
    totals[k] = with_gradient_of(totals[k], builder().reindex(states[k], ends));
  return totals;
}

/// Element i joins lane i % `lanes`. There is no total for a lane that gets none.
Values deal_out(const Joiner& join, const Values& rows, const Expr& lanes) {
  const Expr length = rows[0]->shape.back();
  IndexMap deal = IndexMap::identity(with_last_dim_as(
      rows[0]->shape, {ir::min(length, lanes), ir::max(ceil_div(length, lanes), 1)}));
  const Expr position = deal.index.back() * lanes + deal.index.rbegin()[1];
  deal.index.pop_back();
  deal.index.back() = position;
  if (mod(length, lanes) == 0) return last_totals(join, padded(rows, deal));
  deal.require_nonnegative(length - 1 - position);
  const auto step = [&](const Values& totals, const Values& next) {
    // The slopes at the padding may be NaN, and must reach no gradient.
    const auto shielded = [&](const Values& values) {
      return tape().is_on() ? where_each(next.back(), values, each(values, without_gradient))
                            : values;
    };
    const Values sums = join(shielded(totals), shielded(part_of(next, 0, totals.size())));
    return where_each(next.back(), sums, totals);
  };
  return last_totals(step, padded(rows, deal), {builder().mask(deal)});
}

Values after(const Values& initial, Values rows) {
  IndexMap shift =
      IndexMap::identity(with_last_dim_as(rows[0]->shape, {rows[0]->shape.back() + 1}));
  shift.index.back() = shift.index.back() - 1;
  shift.require_nonnegative(shift.index.back());
  const Values starts = repeated(initial, shift.domain);
  for (size_t k = 0; k < rows.size(); ++k)
    rows[k] = builder().reindex_or(rows[k], shift, starts[k]);
  return rows;
}

Values reduce_rows(const Joiner& join, Values rows, const Values& initial) {
  const auto length = [&] { return rows[0]->shape.back(); };
  const auto may_exceed = [&](int64_t count) {
    return !ir::proves_nonnegative(count - trace().resolve(length()));
  };
  // What is left out would only copy.
  if (may_exceed(kLanes * kMostTurns))
    rows = deal_out(join, rows, kLanes * ir::max(ceil_div(length(), kLanes * kMostTurns), 1));
  if (may_exceed(kLanes)) rows = deal_out(join, rows, kLanes);
  return last_totals(join, after(initial, rows));
}

/// Whether `a` and `b`, which were joined from `left` and `right`, differ by no more than rounding.
Formula agree(Value a, Value b, Value left, Value right) {
  const auto wide = [](Value value) { return formula(value).to(ir::compute_dtype(value->dtype)); };
  const Formula equal = wide(a).eq(wide(b));
  if (!is_float(a->dtype)) return equal;
  const Formula size = wide(a).abs() + wide(b).abs() + wide(left).abs() + wide(right).abs();
  const Formula gap = (wide(a) - wide(b)).abs();
  // Half of the digits may be lost.
  const ir::Exact spacing = ir::decode(ir::encode(1, a->dtype) + 1, a->dtype) - 1;
  return equal | ((gap <= size * std::sqrt(spacing)) & (gap < HUGE_VAL)) |
         (wide(a).is_nan() & wide(b).is_nan());
}

/// Has the calculator try each pair that is joined the other way round too.
void promise_commutative(const Joiner& join, const Values& rows, const Values& initial) {
  const size_t count = rows.size();
  const auto both_ways = [&](const Values& left, const Values& right) {
    Values totals = join(part_of(left, 0, count), part_of(right, 0, count));
    const Values swapped = join(part_of(right, 0, count), part_of(left, 0, count));
    Formula holds = formula(left.back()) & formula(right.back());
    for (size_t k = 0; k < count; ++k)
      holds = holds & agree(totals[k], swapped[k], left[k], right[k]);
    totals.push_back(holds.value());
    return totals;
  };
  const Values totals =
      reduce_rows(both_ways, joined(rows, {builder().constant(bool_, rows[0]->shape, 1)}),
                  joined(initial, {builder().constant(bool_, {}, 1)}));
  builder().add({.op = Op::Check,
                 .shape = totals.back()->shape,
                 .operands = {totals.back()},
                 .fault = {ErrorKind::Value,
                           "combine must be commutative, but swapping its arguments changes a "
                           "result. Break ties by an index, or take the last result of "
                           "tg.associative_scan, which keeps the order"},
                 .is_promise = true});
}

Value initial_value(In given, DType dtype, size_t position) {
  if (const Scalar* number = given.scalar()) {
    if ((number->is_float() && !is_float(dtype)) || (!number->is_bool() && dtype == bool_)) {
      reject(ErrorKind::Type, "initial value ", position, " is ",
             number->is_float() ? "a float" : "an integer", ", but its tensor is of ", dtype);
    }
    return scalar_value(*number, {}, dtype, dtype);
  }
  const TensorState tensor = traced(given);
  if (tensor.rank() > 0 || tensor.dtype != dtype) {
    reject(ErrorKind::Type, "initial value ", position, " must be a number or a 0-d tensor of ",
           dtype, ", got ", describe(tensor));
  }
  return read(tensor);
}

/// The tensors, which must have one shape, within the box in which all are valid.
std::vector<Tensor> operands_of(const OperandList& tensors) {
  const std::vector<TensorState> parts = same_shaped(tensors);
  Shape valid = parts[0].shape;
  for (const TensorState& part : parts) {
    require_arithmetic(part.dtype);
    for (size_t dim = 0; dim < valid.size(); ++dim) {
      // Equal sizes may be spelled differently, and their minimum would seem to be ragged.
      if (trace().resolve(part.shape[dim] - part.valid()[dim]) == 0) continue;
      valid[dim] = ir::min(trace().resolve(valid[dim]), trace().resolve(part.valid()[dim]));
    }
  }
  std::vector<Tensor> operands;
  for (const TensorState& part : parts)
    operands.push_back(make_view(part, IndexMap::identity(valid), parts[0].shape));
  return operands;
}

}  // namespace

Formula ops::linear_scan(const Formula& a, const Formula& b, bool reverse) {
  const auto join = [](const Values& left, const Values& right) {
    const Formula factor = formula(right[0]);
    return Values{(formula(left[0]) * factor).value(),
                  formula(left[1]).fma(factor, formula(right[1])).value()};
  };
  return formula(scan_rows(join, {a.value(), b.value()}, reverse)[1]);
}

std::vector<Tensor> associative_scan(const Combiner& combine, const OperandList& tensors,
                                     int64_t dim, bool reverse) {
  return record("associative_scan", where_of(tensors), [&] {
    const std::vector<Tensor> operands = operands_of(tensors);
    Values elements;
    for (const Tensor& operand : operands) elements.push_back(Rows(operand, dim).elements());
    const Rows rows(operands[0], dim);
    const Joiner join = joiner_of(combine, elements);
    std::vector<Tensor> results;
    for (const Value total : scan_rows(join, elements, reverse))
      results.push_back(rows.result(total, rows.size()));
    return results;
  });
}

std::vector<Tensor> reduce(const Combiner& combine, const OperandList& tensors, const Dims& dim,
                           const OperandList& initial, bool keepdim) {
  return record("reduce", where_of(tensors), [&] {
    const std::vector<Tensor> operands = operands_of(tensors);
    if (initial.size() != operands.size()) {
      reject(ErrorKind::Value, "needs one initial value for each of the ", operands.size(),
             " tensors, got ", initial.size());
    }
    Values elements, starts;
    for (const Tensor& operand : operands) {
      starts.push_back(initial_value(initial[elements.size()], operand.dtype(), elements.size()));
      elements.push_back(Reduction(operand, dim).elements_by_row());
    }
    const Joiner join = joiner_of(combine, elements);
    promise_commutative(join, elements, starts);
    const Reduction rows(operands[0], dim);
    std::vector<Tensor> results;
    for (const Value total : reduce_rows(join, elements, starts))
      results.push_back(rows.result(formula(total), keepdim, false));
    return results;
  });
}

ValuesAndIndices cummax(In x, int64_t dim) { return running_extreme("cummax", x, dim, true); }
ValuesAndIndices cummin(In x, int64_t dim) { return running_extreme("cummin", x, dim, false); }

Tensor logcumsumexp(In x, int64_t dim) {
  return record("logcumsumexp", x.where(), [&] {
    const Rows rows(x, dim);
    const DType dtype = accepted_dtype(rows.elements()->dtype, Takes::AsFloats);
    // A total is `exp(top) * (1 + rest)`. In f32, a long row's would drift.
    const auto join = [](const Values& left, const Values& right) {
      const Formula a = formula(left[0]), b = formula(right[0]);
      // Equal infinities have no difference.
      const Formula scale = a.ne(b).select(-(a - b).abs(), 0).apply(Primitive::Exp);
      const Formula larger = (a < b).select(formula(right[1]), formula(left[1]));
      const Formula smaller = (a < b).select(formula(left[1]), formula(right[1]));
      return Values{a.apply(Primitive::Maximum, b).value(),
                    (smaller + 1).fma(scale, larger).value()};
    };
    const Formula terms = formula(rows.elements()).to(dtype).to(float64);
    const Values totals =
        totals_of(join, {terms.value(), terms.like(0).value()}, kLongestPlainScan, false);
    const Formula sums = formula(totals[0]) + formula(totals[1]).apply(Primitive::Log1p);
    // Element i gets the sum, from j = i on, of g[j] exp(x[i] - y[j]).
    const Formula result =
        with_rule(sums, {terms}, [](const Formula& g, const Formula& y, Operands v) {
          const auto share = [](const Formula& part, const Formula& whole) {
            return part.eq(-HUGE_VAL).select(part, part - whole).apply(Primitive::Exp);
          };
          const Formula kept = share(y, formula(predecessors(y.value(), true)));
          return std::vector{share(v[0], y) * linear_scan(kept, g, true)};
        });
    return rows.result(result.to(dtype).value(), rows.size());
  });
}

}  // namespace tegula
