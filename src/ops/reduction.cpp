#include "ops/reduction.h"

#include <algorithm>

namespace tegula::ops {
namespace {

Shape dims_where(const Shape& all, const std::vector<bool>& flags, bool wanted) {
  Shape chosen;
  for (size_t dim = 0; dim < all.size(); ++dim) {
    if (flags[dim] == wanted) chosen.push_back(all[dim]);
  }
  return chosen;
}

}  // namespace

Reduction::Reduction(const Operand& x, const Dims& dims, bool empty_is_all)
    : tensor_(traced(x)),
      elements_(read(tensor_)),
      reduced_(chosen_dims(dims, tensor_.rank(), empty_is_all)) {
  require_arithmetic(tensor_.dtype);
  const Shape row = dims_where(tensor_.valid(), reduced_, true);
  rows_.domain = dims_where(tensor_.valid(), reduced_, false);
  rows_.domain.push_back(ir::element_count(row));
  const std::vector<Expr> axes = ir::axes_of(rows_.domain);
  const std::vector<Expr> within = ir::unflatten_index(axes.back(), row);
  size_t next_kept = 0;
  size_t next_reduced = 0;
  for (const bool is_reduced : reduced_) {
    rows_.index.push_back(is_reduced ? within[next_reduced++] : axes[next_kept++]);
  }
}

Formula Reduction::input(DType dtype) const {
  require_arithmetic(dtype);
  return formula(elements_).to(dtype).to(ir::compute_dtype(dtype));
}

Formula Reduction::positions() const {
  const Shape& valid = tensor_.valid();
  return formula(
      builder().index(valid, ir::flatten_index(dims_where(ir::axes_of(valid), reduced_, true),
                                               dims_where(valid, reduced_, true))));
}

void Reduction::require_not_empty() const {
  const Expr size = ir::element_count(dims_where(tensor_.shape, reduced_, true));
  const Expr has_elements = ir::at_least(size, 1);
  if (has_elements == 1) return;
  trace().expect(has_elements, ErrorKind::Value,
                 text("cannot reduce over a dim of size 0, got ", describe(tensor_)));
}

bool Reduction::has_several_dims() const { return std::ranges::count(reduced_, true) > 1; }

std::vector<int64_t> Reduction::dims() const {
  std::vector<int64_t> dims;
  for (int dim = 0; dim < tensor_.rank(); ++dim) {
    if (reduced_[dim]) dims.push_back(dim);
  }
  return dims;
}

Formula Reduction::reduce(Primitive primitive, const Formula& elements) const {
  return formula(builder().reduce(primitive, builder().reindex(elements.value(), rows_)));
}

IndexMap Reduction::to_kept(const Shape& domain) const {
  return {domain, dims_where(ir::axes_of(domain), reduced_, false)};
}

Formula Reduction::repeat(const Formula& per_row) const {
  return formula(builder().reindex(per_row.value(), to_kept(tensor_.valid())));
}

Tensor Reduction::result(const Formula& per_row, bool keepdim, bool expand) const {
  if (expand) return elementwise_result(repeat(per_row));
  if (!keepdim) return make_tensor(per_row.value(), dims_where(tensor_.shape, reduced_, false));
  Box box{tensor_.shape, tensor_.valid()};
  for (int dim = 0; dim < tensor_.rank(); ++dim) {
    if (reduced_[dim]) box.shape[dim] = box.valid[dim] = 1;
  }
  return make_tensor(builder().reindex(per_row.value(), to_kept(box.valid)), box.shape);
}

Tensor Reduction::elementwise_result(const Formula& elements) const {
  return make_tensor(elements.value(), tensor_.shape);
}

}  // namespace tegula::ops
