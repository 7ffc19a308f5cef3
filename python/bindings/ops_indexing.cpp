// The Python signatures and docstrings of the ops that index, scan and sort.
#include "op_table.h"

namespace tegula::python {
namespace {

using Mask = const std::optional<Operand>&;
using Tensors = const OperandList&;

void def_reads(OpTable& t) {
  t.def(
      "gather", "x, dim, index, *, mask=None, fill=0",
      "x along `dim` at `index`, which has one entry for each element of the result.",
      +[](In x, int64_t dim, In at, Mask mask, const Scalar& fill) {
        return gather(x, dim, at, {mask, fill});
      });
  t.def(
      "index_select", "x, dim, index, *, mask=None, fill=0",
      "The slices of `dim` at `index`, which may have any rank.",
      +[](In x, int64_t dim, In at, Mask mask, const Scalar& fill) {
        return index_select(x, dim, at, {mask, fill});
      });
  t.def(
      "index", "x, indices, *, mask=None, fill=0",
      "NumPy's `x[tuple(indices)]`, for integer tensors that broadcast. Negative ones count from "
      "the end.",
      +[](In x, Tensors at, Mask mask, const Scalar& fill) { return index(x, at, {mask, fill}); });
  t.def("gather_pattern", "x, period, phase=0", "A copy of `x[..., phase::period]`.",
        gather_pattern);
  t.def(
      "paged_gather",
      "pool, index, block_table, block_size, *, dim=0, width=None, transpose=False, paged=False, "
      "mask=None, fill=0",
      "`index_select` at `block_table[p // block_size] * block_size + p % block_size` for each p "
      "of `index`. With `paged`, "
      "`pool` is laid out as `scatter_update_` writes it.",
      +[](In pool, In at, In table, int64_t block_size, int64_t dim,
          const std::optional<Scalar>& width, bool transposes, bool paged, Mask mask,
          const Scalar& fill) {
        return paged_gather(pool, at, table, block_size,
                            {dim, width, transposes, paged, mask, fill});
      });
  t.def("one_hot", "x, num_classes, *, dtype=None",
        "A new last dim with 1 at each class and 0 elsewhere, by default in int64.", one_hot);
  t.def("searchsorted", "sorted_sequence, values, *, right=False",
        "Where each value would go in the sorted last dim: before its equals, or with `right` "
        "after them.",
        searchsorted);
}

void def_writes(OpTable& t) {
  const auto both = [&]<auto kCopy, auto kInPlace, typename... Types>(const std::string& name,
                                                                      const std::string& signature,
                                                                      const std::string& doc) {
    const std::string all = signature + ", mask=None, unique=False";
    t.def(
        name.c_str(), all.c_str(), text("A copy of x ", doc),
        +[](Types... arguments, Mask mask, bool unique) {
          return kCopy(arguments..., {mask, unique});
        });
    t.def((name + "_").c_str(), all.c_str(), text("As `", name, "`, in place. Returns x."),
          +[](Types... arguments, Mask mask, bool unique) {
            return kInPlace(arguments..., {mask, unique});
          });
  };
  both.operator()<scatter, scatter_, In, int64_t, In, In, std::optional<Join>>(
      "scatter", "x, dim, index, src, *, reduce=None",
      "with `src` written along `dim` at `index`, or joined to what is there by `reduce`.");
  both.operator()<index_put, index_put_, In, Tensors, In, bool>(
      "index_put", "x, indices, values, accumulate=False, *",
      "with `values` written, or added, at `x[tuple(indices)]`.");
  both.operator()<index_add, index_add_, In, int64_t, In, In, const Scalar&>(
      "index_add", "x, dim, index, source, *, alpha=1",
      "with the slices of `alpha * source` added to those of `dim` at `index`.");
  t.def(
      "scatter_update_",
      "cache, index, src, *, dim=-2, paged=False, chunk=1, mask=None, unique=False",
      "Writes token s of `src[b]` to position `p = index[b, s // chunk] + s % chunk` of "
      "`cache[b]`, or with `paged` to slot "
      "`p % P` of `cache[p // P]`, where P is the size of the token dim, `dim`. An index of -1 "
      "skips its tokens. Returns `cache`.",
      +[](In cache, In at, In src, int64_t dim, bool paged, int64_t chunk, Mask mask, bool unique) {
        return scatter_update_(cache, at, src, {dim, paged, chunk, mask, unique});
      });
  t.def("bincount", "x, length, *, weights=None",
        "How often each of 0 to `length - 1` occurs in the 1-D x, or the sum of its weights.",
        bincount);
}

void def_sorts(OpTable& t) {
  t.def("cumsum", "x, dim, *, dtype=None",
        "The running sum along `dim`, with dtypes as `sum` has them.", cumsum);
  t.def("cumprod", "x, dim, *, dtype=None",
        "The running product along `dim`, with dtypes as `prod` has them.", cumprod);
  t.def("cummax", "x, dim",
        "The running maximum along `dim`, and its indices. NaN wins, and of equals the last.",
        cummax);
  t.def("cummin", "x, dim", "As `cummax`, for the minimum.", cummin);
  t.def("logcumsumexp", "x, dim",
        "log(cumsum(exp(x), dim)) without overflow. It is computed in float64.", logcumsumexp);
  t.def("sort", "x, dim=-1, descending=False",
        "The sorted values, and their indices. Always stable.", sort);
  t.def("argsort", "x, dim=-1, descending=False", "The indices of `sort`.", argsort);
  t.def("topk", "x, k, dim=-1, largest=True, *, index_offset=0, algorithm='auto'",
        "The best k values in order, and their indices plus `index_offset`. `algorithm` is only a "
        "hint for speed.",
        topk);
  t.def("sort_runs", "x, run=32, *, dim=-1, descending=True, index_offset=0",
        "Sorts each `run` neighbours. The indices are positions in x, plus `index_offset`.",
        sort_runs);
  t.def("merge_runs", "v, i, run, *, ways=2, k=None, dim=-1, descending=True",
        "Merges each `ways` neighbouring sorted runs of values and indices into one, and keeps the "
        "first k of each.",
        merge_runs);
  t.def(
      "topk_merge", "parts, k, *, dim=-1, largest=True",
      "The best k, or all if there are fewer, of a list of sorted (values, indices).",
      +[](const std::vector<ValuesAndIndices>& parts, int64_t k, int64_t dim, bool largest) {
        return topk_merge(parts, k, dim, largest);
      });
}

}  // namespace

void def_indexing(OpTable& t) {
  def_reads(t);
  def_writes(t);
  def_sorts(t);
}

}  // namespace tegula::python
