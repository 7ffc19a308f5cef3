#include "ops/ordered_sums.h"

#include <algorithm>

#include "ops/marks.h"

namespace tegula::ops {
namespace {

/// Enough for each iteration to outweigh its index reads, and few enough to stay in registers.
constexpr int64_t kMostColumns = 256;

/// Sorts the terms by their row. The first of each row then sums them all.
void add_rows(const Tensor& result, const Tensor& unsorted, const Tensor& terms) {
  const Scalar width = result.size(1);
  const int64_t step =
      width.is_constant() ? std::clamp<int64_t>(width.as_int(), 1, kMostColumns) : kMostColumns;
  const ValuesAndIndices sorted = sort(unsorted);
  const Tensor &rows = sorted.values, &order = sorted.indices;
  const Tensor is_first = rows != pad(rows, {1, 0}, -1)[{Slice{.stop = -1}}];
  const Tensor ends = searchsorted(rows, rows, /*right=*/true);
  parallel(terms.shape(), {1, step}, [&](const Sizes& at) {
    const Scalar &first = at[0], &column = at[1];
    when(is_first[first], [&] {
      const Tensor row = result[Scalar(rows[first])];
      const Tensor total = cast(view(row, {step}, {column}), ir::compute_dtype(result.dtype()));
      loop(first, Scalar(ends[first]), 1, [&](const Scalar& term) {
        total += view(terms[Scalar(order[term])], {step}, {column});
      });
      assemble_(row, cast(total, result.dtype()), {column});
    });
  });
}

Values gradients(const Pull& asked) {
  const Value g = asked.cotangents[0];
  const Tensor rows = make_tensor(asked.inputs[1], asked.inputs[1]->shape);
  const Tensor taken = index_select(make_tensor(g, g->shape), 0, rows, {.mask = rows >= 0});
  return {g, nullptr, read(taken.state())};
}

}  // namespace

Tensor added_to_rows(const Tensor& start, const Tensor& rows, const Tensor& terms) {
  const Tensor result = clone(start);
  add_rows(result, rows, terms);
  if (!tape().is_on()) return result;
  const Values inputs = {read(traced(start)), read(traced(rows)), read(traced(terms))};
  return make_tensor(with_rule({read(result.state())}, {{gradients}, inputs})[0],
                     result.state().shape);
}

}  // namespace tegula::ops
