// The parts that the row norms are made of. Their arithmetic is float32.
#pragma once

#include "nn/call.h"

namespace tegula::nn {

/// What is taken from a row before it is scaled.
enum class Center { None, Mean };

struct Normalized {
  Tensor h;
  std::optional<Tensor> mean;
  Tensor rstd;
};

/// Normalises `s` over `dims`, which the statistics keep with size 1.
/// Each of `stages` names dims that are summed together, in turn.
Normalized normalize(const Tensor& s, const std::vector<std::vector<int64_t>>& stages,
                     Center center, const Scalar& eps);

/// The gradient of the `s` that `h` and `rstd` came from, given `g`, that of `h`.
Tensor normalized_gradient(const Tensor& g, const Tensor& h, const Tensor& rstd,
                           const std::vector<int64_t>& dims, Center center);

/// `h * gamma + beta`, where an absent one does nothing.
Tensor affine(Tensor h, Optional gamma, Optional beta = {});

/// The data seen as rows: its last dims are a row's.
class Rows {
 public:
  /// A row is shaped like `gamma`.
  Rows(Call& call, In gamma);
  /// A row is shaped like the first of these that is given, or else is the last dim.
  Rows(Call& call, const OptionalSizes& shape, Optional gamma, Optional beta = {});

  Call& call() const { return call_; }
  const Sizes& shape() const { return shape_; }
  std::vector<int64_t> dims() const;

  // These check an argument, and give it as float32.

  /// Shaped like a row.
  std::optional<Tensor> parameter(const std::string& name, Optional x) const;
  /// One float32 for each row.
  Tensor statistic(const std::string& name, In x) const;

  /// `(x1 + x2) + bias`, rounded once, in the data's dtype. `x1` is what `Call::data` gave.
  Tensor residual_sum(Tensor x1, Optional x2, Optional bias) const;

  /// Of all rows, in the target's fixed order.
  Tensor total(const Tensor& x) const;

 private:
  void take_shape(const std::string& name, const Sizes& shape);

  Call& call_;
  Sizes shape_;
};

}  // namespace tegula::nn
