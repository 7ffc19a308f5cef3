// The fused operators: norms, quantisation, attention, a loss, and their gradients. They have
// Python's names and arguments; docs/nn.md gives their rules.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tegula/ops.h"

namespace tegula::nn {

using Optional = const std::optional<Tensor>&;

/// Which fields to compute, and where to put them.
struct Outputs {
  /// The output mask. By default, all fields but those that an operator's comment has in brackets.
  std::optional<std::vector<std::string>> fields = {};
  /// Destinations, by field. Naming a field requests it.
  std::map<std::string, Tensor> out = {};
};

/// An operator's fields, in the order of its comment. Iterating gives those that were computed.
class Results {
 public:
  /// Throws if the field was not computed.
  const Tensor& operator[](std::string_view field) const;
  bool has(std::string_view field) const;
  /// All the fields, computed or not.
  const std::vector<std::string>& fields() const { return fields_; }

  std::vector<Tensor>::const_iterator begin() const { return tensors_.begin(); }
  std::vector<Tensor>::const_iterator end() const { return tensors_.end(); }

 private:
  friend class Call;

  std::vector<std::string> fields_;
  std::vector<std::string> computed_;
  std::vector<Tensor> tensors_;
};

/// `q = cast(y / scale + zero_point)`, or without `div_mode`, `cast(y * scale + zero_point)`.
struct Static {
  Tensor scale;
  std::optional<Tensor> zero_point = {};
  bool div_mode = true;
  DType dtype = int8;
};
/// `u = y * smooth`, `scale = max|u| / Qmax` for each row, `q = cast(u / scale)`.
struct Dynamic {
  std::optional<Tensor> smooth = {};
  DType dtype = int8;
};
using Quantizer = std::variant<Static, Dynamic>;
/// One, or two for dual outputs.
using Quantizers = std::vector<Quantizer>;

// Row norms.

/// y, rstd
Results rms_norm(In x, In gamma, Optional beta = {}, const Scalar& eps = 1e-6,
                 bool unit_offset = false, const Outputs& outputs = {});
/// y, sum, rstd, [y32]
Results add_rms_norm(In x1, In x2, In gamma, Optional beta = {}, const Scalar& eps = 1e-6,
                     const Outputs& outputs = {});
/// y, mean, rstd
Results layer_norm(In x, Optional gamma = {}, Optional beta = {}, const OptionalSizes& shape = {},
                   const Scalar& eps = 1e-5, const Outputs& outputs = {});
/// y, sum, mean, rstd
Results add_layer_norm(In x1, In x2, In gamma, Optional beta = {}, Optional bias = {},
                       const Scalar& eps = 1e-5, const Outputs& outputs = {});
/// y, mean, rstd
Results deep_norm(In x, In gx, In gamma, Optional beta = {}, const Scalar& alpha = 0.3,
                  const Scalar& eps = 1e-6, const Outputs& outputs = {});

// Quantised norms. All give q1, q2, scale1, scale2, sum, [y], [y32].

Results rms_norm_quant(In x, In gamma, Optional beta, const Quantizers& quant,
                       const Scalar& eps = 1e-6, const Outputs& outputs = {});
Results add_rms_norm_quant(In x1, In x2, In gamma, Optional beta, const Quantizers& quant,
                           const Scalar& eps = 1e-6, const Outputs& outputs = {});
Results add_layer_norm_quant(In x1, In x2, In gamma, Optional beta, Optional bias,
                             const Quantizers& quant, const Scalar& eps = 1e-5,
                             const Outputs& outputs = {});

// Gradients of row norms.

/// dx, dgamma, [dbeta]
Results rms_norm_backward(In dy, In x, In rstd, In gamma, Optional dsum = {},
                          bool unit_offset = false, const std::optional<Static>& quant = {},
                          const Outputs& outputs = {});
/// dx, dgamma, [dbeta]. `dy32` is the gradient of y32; one of it and `dy` is needed.
Results add_rms_norm_backward(Optional dy, In sum, In rstd, In gamma, Optional dsum = {},
                              Optional dy32 = {}, const Outputs& outputs = {});
/// dx, dgamma, dbeta
Results layer_norm_backward(In dy, In x, In mean, In rstd, Optional gamma = {},
                            const OptionalSizes& shape = {}, Optional x2 = {}, Optional bias = {},
                            Optional dsum = {}, const Outputs& outputs = {});
/// dx, dgamma, dbeta, [dbias]. `dbias` sums the unrounded dx over the rows.
Results add_layer_norm_backward(In dy, In sum, In mean, In rstd, In gamma, Optional dsum = {},
                                const Outputs& outputs = {});
/// dx, dgx, dgamma, dbeta
Results deep_norm_backward(In dy, In x, In gx, In mean, In rstd, In gamma,
                           const Scalar& alpha = 0.3, const Outputs& outputs = {});

// Channel norms.

/// y, mean, rstd
Results group_norm(In x, int64_t groups, Optional gamma = {}, Optional beta = {},
                   const Scalar& eps = 1e-5, const Outputs& outputs = {});
/// dx, dgamma, dbeta
Results group_norm_backward(In dy, In x, In mean, In rstd, int64_t groups, Optional gamma = {},
                            const Outputs& outputs = {});
/// y
Tensor batch_norm_elemt(In x, In mean, In invstd, Optional gamma = {}, Optional beta = {},
                        const Outputs& outputs = {});
/// dx, dmean, dinvstd, dgamma, dbeta
Results batch_norm_elemt_backward(In dy, In x, In mean, In invstd, Optional gamma = {},
                                  const Outputs& outputs = {});
/// dx, dgamma, dbeta
Results batch_norm_backward(In dy, In x, Optional gamma, Optional running_mean,
                            Optional running_var, Optional save_mean, Optional save_invstd,
                            bool training, const Scalar& eps = 1e-5, const Outputs& outputs = {});

// Softmax and vector norms.

/// y
Tensor softmax(In x, int64_t dim = -1, const Outputs& outputs = {});
/// dx
Tensor softmax_backward(In dy, In y, int64_t dim = -1, const Outputs& outputs = {});
/// y
Tensor masked_softmax_with_rel_pos_bias(In x, In bias, Optional mask = {},
                                        const Scalar& scale = 1.0, const Outputs& outputs = {});
/// dx, dbias, dmask. `bias` and `mask` give only their shapes.
Results masked_softmax_with_rel_pos_bias_backward(In dy, In y, In bias, Optional mask = {},
                                                  const Scalar& scale = 1.0,
                                                  const Outputs& outputs = {});
/// y. Each `ord` is compiled for.
Tensor vector_norm(In x, const Scalar& ord = 2, const Dims& dim = {}, bool keepdim = false,
                   OptionalDType dtype = {}, const Outputs& outputs = {});
/// dx. It computes the norm again, unrounded. `dy` has the dtype of x, or float32.
Tensor vector_norm_backward(In dy, In x, const Scalar& ord = 2, const Dims& dim = {},
                            bool keepdim = false, const Outputs& outputs = {});

// Attention, and the loss of a language model.

/// y, [lse]
Results attention(In q, In k, In v, Optional mask = {}, bool causal = false,
                  std::optional<int64_t> window = {}, const std::optional<Scalar>& scale = {},
                  const std::optional<Scalar>& softcap = {}, const Outputs& outputs = {});
/// dq, dk, dv, [dmask]
Results attention_backward(In dy, In q, In k, In v, In y, In lse, Optional mask = {},
                           bool causal = false, std::optional<int64_t> window = {},
                           const std::optional<Scalar>& scale = {},
                           const std::optional<Scalar>& softcap = {}, const Outputs& outputs = {});

enum class Reduction { Mean, Sum, None };
/// loss, [lse]
Results linear_cross_entropy(In x, In weight, In target, Optional bias = {},
                             int64_t ignore_index = -100, Reduction reduction = Reduction::Mean,
                             const Outputs& outputs = {});
/// dx, dweight, dbias
Results linear_cross_entropy_backward(In dloss, In x, In weight, In target, In lse,
                                      Optional bias = {}, int64_t ignore_index = -100,
                                      Reduction reduction = Reduction::Mean,
                                      const Outputs& outputs = {});

}  // namespace tegula::nn
