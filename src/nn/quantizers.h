#pragma once

#include "nn/rows.h"

namespace tegula::nn {

struct Quantized {
  std::optional<Tensor> codes;
  /// Of each row, from a Dynamic quantiser.
  std::optional<Tensor> scale;
};

/// Quantises the float32 rows `y`. `name` is the quantiser's, for errors.
Quantized quantize_rows(const Rows& rows, const Tensor& y, const std::string& name,
                        const Quantizer& quantizer);

}  // namespace tegula::nn
