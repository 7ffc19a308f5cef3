// A matrix product that is summed over batch dims.
#include <algorithm>

#include "extras/arguments.h"

namespace tegula::extras {
namespace {

Sizes joined(Sizes first, const Sizes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The size that is `count` from the end, where a missing one is 1.
Scalar from_end(const Sizes& shape, size_t count) {
  return count > shape.size() ? Scalar(1) : shape[shape.size() - count];
}

/// Decides whether two sizes are equal. If so, they are one size from then on.
bool are_same(const Scalar& a, const Scalar& b) {
  if (a != b) return false;
  require_equal({a}, {b}, [] { return "sizes that were equal differ"; });
  return true;
}

/// The operands, checked, with a vector as a matrix of one row or one column.
class Factors {
 public:
  Factors(In a, In b)
      : a_(tensor_of("a", a, kFloats)),
        b_(tensor_of("b", b, {a_.dtype()})),
        lacks_rows_(a_.ndim() == 1),
        lacks_columns_(b_.ndim() == 1) {
    const std::string both =
        "a " + describe_shape(a_.shape()) + " and b " + describe_shape(b_.shape());
    if (a_.ndim() == 0 || b_.ndim() == 0)
      refuse(ErrorKind::Value, both + " must have at least 1 dim");
    if (lacks_rows_) a_ = unsqueeze(a_, 0);
    if (lacks_columns_) b_ = unsqueeze(b_, 1);
    require_equal({a_.size(-1)}, {b_.size(-2)},
                  [&] { return both + " differ in their inner size"; });
    for (size_t count = std::max(a_.ndim(), b_.ndim()); count > 2; --count) {
      const Scalar left = from_end(a_.shape(), count);
      const Scalar right = from_end(b_.shape(), count);
      const bool a_lacks = std::cmp_greater(count, a_.ndim());
      const bool b_lacks = std::cmp_greater(count, b_.ndim());
      const bool is_left = b_lacks || (!a_lacks && (are_same(left, right) || right == 1));
      if (!is_left)
        require(left == 1, [&] { return "the batch dims of " + both + " do not broadcast"; });
      batch_.push_back(is_left ? left : right);
    }
  }

  const Tensor& a() const { return a_; }
  const Tensor& b() const { return b_; }
  const Sizes& batch() const { return batch_; }
  Sizes matrix() const { return {a_.size(-2), b_.size(-1)}; }

  /// The dims of the result that follow its batch dims.
  Sizes trailing() const {
    Sizes sizes = matrix();
    if (lacks_columns_) sizes.pop_back();
    if (lacks_rows_) sizes.erase(sizes.begin());
    return sizes;
  }

  /// The batch dims of the result.
  Sizes batch_after(const Sizes& output_sizes) const {
    if (output_sizes.empty()) return batch_;
    const Sizes last = trailing();
    const auto message = [&] {
      return "output_sizes " + describe_shape(output_sizes) + " must be the product's shape " +
             describe_shape(joined(batch_, last)) + ", but for batch dims that are 1 or left out";
    };
    if (output_sizes.size() < last.size() || output_sizes.size() > batch_.size() + last.size())
      refuse(ErrorKind::Value, message());
    const auto split = output_sizes.end() - std::ssize(last);
    require_equal(last, Sizes(split, output_sizes.end()), message);
    Sizes kept(output_sizes.begin(), split);
    for (size_t count = 1; count <= kept.size(); ++count) {
      const Scalar size = from_end(kept, count);
      if (!are_same(size, from_end(batch_, count))) require_equal({1}, {size}, message);
    }
    return kept;
  }

 private:
  Tensor a_;
  Tensor b_;
  bool lacks_rows_;
  bool lacks_columns_;
  Sizes batch_;
};

/// `a @ b` over `batch`, summed down to the batch dims `kept`. A dim that is summed joins the inner
/// dim, so the product's own accumulator does the sum.
Tensor summed_product(const Tensor& a, const Tensor& b, const Sizes& batch, const Sizes& kept) {
  const int64_t rank = std::ssize(batch);
  std::vector<int64_t> order;
  std::vector<int64_t> summed;
  for (int64_t dim = 0; dim < rank; ++dim) {
    const size_t count = rank - dim;
    const bool stays = count <= kept.size() && are_same(from_end(kept, count), batch[dim]);
    (stays ? order : summed).push_back(dim);
  }
  if (summed.empty()) return matmul(a, b);

  const int64_t outer = std::ssize(order);
  order.insert(order.end(), summed.begin(), summed.end());
  order.insert(order.end(), {rank, rank + 1});
  const auto stacked = [&](const Tensor& x) {
    return flatten(permute(expand(x, joined(batch, {x.size(-2), x.size(-1)})), order), outer, -2);
  };
  return matmul(stacked(a.mT()), stacked(b), {.trans_a = true});
}

}  // namespace

Tensor bmm_v2(In a, In b, const Sizes& output_sizes) {
  return run_lone(descriptors::bmm_v2, a.where(), [&] {
    const Factors factors(a, b);
    const Sizes kept = factors.batch_after(output_sizes);
    return reshape(summed_product(factors.a(), factors.b(), factors.batch(), kept),
                   joined(kept, factors.trailing()));
  });
}

Tensors bmm_v2_backward(In dy, In a, In b, const Sizes& output_sizes) {
  return run(descriptors::bmm_v2_backward, dy.where(), [&] {
    const Factors factors(a, b);
    const Sizes kept = factors.batch_after(output_sizes);
    const Tensor given = tensor_of("dy", dy, {factors.a().dtype()});
    checks::require_shape("dy", given, joined(kept, factors.trailing()));
    const Tensor upstream = expand(reshape(given, joined(kept, factors.matrix())),
                                   joined(factors.batch(), factors.matrix()));

    const auto gradient = [&](In of, const Tensor& left, const Tensor& right) {
      const Sizes shape = of.tensor()->shape();
      const Sizes own(shape.begin(), shape.end() - std::min<int64_t>(std::ssize(shape), 2));
      return reshape(summed_product(left, right, factors.batch(), own), shape);
    };
    return Tensors{gradient(a, upstream, factors.b().mT()),
                   gradient(b, factors.a().mT(), upstream)};
  });
}

}  // namespace tegula::extras
