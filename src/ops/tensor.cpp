// The methods of Tensor.
#include <numeric>

#include "ops/eager.h"
#include "ops/lookalikes.h"
#include "runtime/arrays.h"

namespace tegula {

using namespace ops;

namespace {

Sizes scalars_of(const TensorState& tensor, const Shape& shape) {
  Sizes sizes;
  for (const Expr& size : shape) {
    const Expr value = tensor.trace ? tensor.trace->resolve(size) : size;
    sizes.emplace_back(std::make_shared<const ScalarState>(
        ScalarState{ir::ScalarKind::Integer, value, value.is_constant() ? nullptr : tensor.trace,
                    false, tensor.scope}));
  }
  return sizes;
}

}  // namespace

Tensor::Tensor(Array array) {
  array.strides = strides_of(array);
  const Shape shape(array.shape.begin(), array.shape.end());
  state_ = std::make_shared<const TensorState>(
      TensorState{array.dtype, shape, IndexMap{shape, {}}, nullptr, nullptr, std::move(array)});
}

Tensor::Tensor(const Tensor& other) : state_(other.state_), assigned_in_(other.assigned_in_) {
  if (is_traced() && is_open(assigned_in())) assigned_in_ = Trace::current_body();
}

Tensor& Tensor::operator=(const Tensor& other) & {
  // `x = copy_(x, y)` leaves x as it is, whether or not the body runs.
  if (this == &other || (state_ == other.state_ && is_open(assigned_in()))) return *this;
  Tensor copy(other);
  state_ = std::move(copy.state_);
  assigned_in_ = std::move(copy.assigned_in_);
  return *this;
}

// NOLINTNEXTLINE(misc-unconventional-assign-operator)
Tensor Tensor::operator=(const Operand& source) const&& {
  return assign({*this, source.where()}, source);
}

DType Tensor::dtype() const { return state_->dtype; }
int Tensor::ndim() const { return state_->rank(); }
Sizes Tensor::shape() const { return scalars_of(*state_, state_->shape); }
Sizes Tensor::valid_shape() const { return scalars_of(*state_, state_->valid()); }
Scalar Tensor::numel() const { return scalars_of(*state_, {ir::element_count(state_->shape)})[0]; }
bool Tensor::is_traced() const { return !state_->array; }

Scalar Tensor::size(int64_t dim, Location where) const {
  const OpScope scope("size", where);
  require_rank(*state_, 1);
  return shape()[normalize_dim(dim, ndim())];
}

const Array& Tensor::array() const {
  if (is_traced()) {
    reject(ErrorKind::Trace, "a traced tensor (", describe(*state_),
           ") holds no data. Return it from the jit function to get its elements");
  }
  return state_->contiguous ? contiguous_copy_of(*this) : *state_->array;
}

Device Tensor::device() const { return (is_traced() ? array() : *state_->array).device; }

Tensor Tensor::T(Location where) const {
  std::vector<int64_t> reversed(ndim());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return permute({*this, where}, reversed);
}

Tensor Tensor::mT(Location where) const {
  const OpScope scope("mT", where);
  require_rank(*state_, 2);
  return transpose(*this, -2, -1);
}

Tensor Tensor::to(DType dtype, Location where) const {
  const OpScope scope("cast", where);
  if (dtype != this->dtype()) return cast(*this, dtype);
  if (is_traced()) return as_itself(*this);
  // A write that was meant for this tensor would be lost.
  Array copy = cast(*this, dtype).array();
  copy.read_only = true;
  return copy;
}

Tensor Tensor::operator[](const Subscripts& subscripts) const {
  return subscript({*this, subscripts.where}, subscripts.entries);
}

}  // namespace tegula
