// Operators that fill or move elements of any dtype.
#include <algorithm>

#include "extras/arguments.h"

namespace tegula::extras {
namespace {

/// `where`, which for the 8-bit formats chooses between their codes.
Tensor choose(const Tensor& cond, const Tensor& x, const Tensor& y) {
  if (!is_storage_only(x.dtype())) return where(cond, x, y);
  return bitcast(where(cond, bitcast(x, uint8), bitcast(y, uint8)), x.dtype());
}

Tensor element_of(const std::string& name, const Scalar& value, DType dtype) {
  if (is_integer(dtype)) {
    const int64_t highest = INT64_MAX >> std::max(64 - 8 * itemsize(dtype) - is_unsigned(dtype), 0);
    require((value >= (is_unsigned(dtype) ? 0 : -highest - 1)) & (value <= highest),
            [&] { return name + " does not fit " + to_string(dtype); });
  }
  return full({}, value, dtype);
}

/// `perm`, checked, with its dims counted from the start.
std::vector<int64_t> permutation_of(const std::vector<int64_t>& perm, int64_t rank) {
  std::vector<int64_t> dims;
  for (const int64_t dim : perm) dims.push_back(dim < 0 ? dim + rank : dim);
  if (std::ranges::is_permutation(dims, checks::dims_from(0, rank))) return dims;
  refuse(ErrorKind::Value, "perm must name each of " + std::to_string(rank) + " dims once, got " +
                               describe_shape(Sizes(perm.begin(), perm.end())));
}

Tensor reshaped(const Tensor& x, const Sizes& shape) {
  try {
    return reshape(x, shape);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Value) throw;
    refuse(ErrorKind::Value,
           "shape must hold the elements of x in at most 8 dims, of which one may be -1. Got " +
               describe_shape(shape) + " for " + describe_shape({x.numel()}) + " elements");
  }
}

Tensor rearranged(const Tensor& x, const std::vector<int64_t>& perm, const Sizes& shape,
                  bool transpose_first) {
  if (!transpose_first)
    return clone(permute(reshaped(x, shape), permutation_of(perm, std::ssize(shape))));
  // Reshaping the destination instead, which is dense, spares each element a chain of divisions.
  const Tensor source = permute(x, permutation_of(perm, x.ndim()));
  Tensor result = empty(reshaped(source, shape).shape(), x.dtype());
  copy_(reshape(result, source.shape(), {}, true), source);
  return result;
}

}  // namespace

Tensor masked_fill_range(In x, In start, In end, In value, int64_t axis) {
  return run_lone(descriptors::masked_fill_range, x.where(), [&] {
    const Tensor data = tensor_of("x", x);
    const int64_t along = axis_of(axis, data.ndim());
    const bool is_batched = along > 0 && along == data.ndim() - 1;
    Patterns sizes;
    if (is_batched) sizes.define('J', data.size(0));
    const Tensor starts = unsqueeze(sizes.match("start", start, kIntegers, "RJ"), 2);
    const Tensor ends = unsqueeze(sizes.match("end", end, kIntegers, "RJ"), 2);
    const Tensor values = sizes.match("value", value, {data.dtype()}, "R");
    require_count("the size of value", sizes['R']);

    // For each position, the last row that covers it, counted from 1.
    const Tensor positions = arange(data.size(along));
    const Tensor rows = arange(1, sizes['R'] + 1, 1, int32)[{Slice{}, NewAxis{}, NewAxis{}}];
    Tensor last = largest_or_zero(where((starts <= positions) & (positions < ends), rows, 0));
    if (!is_batched) last = largest_or_zero(last);

    Sizes shape(data.ndim(), 1);
    if (is_batched) shape[0] = data.size(0);
    shape[along] = data.size(along);
    last = reshape(last, shape);
    const Tensor is_covered = last > 0;
    return choose(is_covered, index_select(values, 0, last - 1, {.mask = is_covered}), data);
  });
}

Tensor one_hot(In index, const Scalar& depth, int64_t axis, const Scalar& on, const Scalar& off,
               OptionalDType dtype) {
  return run_lone(descriptors::one_hot, index.where(), [&] {
    const Tensor indices = tensor_of("index", index, kIntegers);
    if (indices.ndim() >= 8)
      refuse(ErrorKind::Value, "index must have at most 7 dims, got " + describe(indices));
    const int64_t along = axis_of(axis, indices.ndim() + 1);
    require_count("depth", depth);
    const DType kind = tensor_of("dtype", zeros({}, dtype)).dtype();

    Sizes shape(indices.ndim() + 1 - along, 1);
    shape[0] = depth;
    const Tensor is_hot = unsqueeze(indices, along) == reshape(arange(0, depth, 1, int32), shape);
    return choose(is_hot, element_of("on", on, kind), element_of("off", off, kind));
  });
}

Tensor confusion_transpose(In x, const std::vector<int64_t>& perm, const Sizes& shape,
                           bool transpose_first) {
  return run_lone(descriptors::confusion_transpose, x.where(),
                  [&] { return rearranged(tensor_of("x", x), perm, shape, transpose_first); });
}

Tensor confusion_transpose_backward(In dy, const Sizes& x_shape, const std::vector<int64_t>& perm,
                                    const Sizes& shape, bool transpose_first) {
  return run_lone(descriptors::confusion_transpose_backward, dy.where(), [&] {
    const Tensor upstream = tensor_of("dy", dy);
    const Tensor model = zeros(x_shape);
    checks::require_shape("dy", upstream, rearranged(model, perm, shape, transpose_first).shape());

    const std::vector<int64_t> dims = permutation_of(perm, std::ssize(perm));
    std::vector<int64_t> inverse(dims.size());
    for (size_t i = 0; i < dims.size(); ++i) inverse[dims[i]] = static_cast<int64_t>(i);
    const Sizes target = transpose_first ? permute(model, dims).shape() : x_shape;
    return rearranged(upstream, inverse, target, !transpose_first);
  });
}

}  // namespace tegula::extras
