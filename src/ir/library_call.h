// A product of strided matrices, which a vendor's library may compute in place of Tegula's kernels:
// `result = round(scales * (a @ b) + bias)`.
#pragma once

#include <array>

#include "ir/expr.h"
#include "tegula/dtype.h"

namespace tegula::ir {

struct LibraryCall {
  /// Neighbouring elements of a buffer.
  struct Vector {
    int buffer = -1;
    Expr start = {};
  };

  DType a_dtype = float32, b_dtype = float32, result_dtype = float32;
  bool allows_tf32 = false;
  /// The batches, rows, columns and depth; and then, for the two operands and the result, the start
  /// and the strides of the batch, the rows and the columns.
  std::array<Expr, 16> sizes = {};
  /// The two operands and the result.
  std::array<int, 3> buffers = {};
  /// One for each column, of the result's dtype.
  std::optional<Vector> bias = {};
  /// Up to two f32 numbers, whose product is the scale.
  std::vector<Vector> scales = {};

  /// Calls `visit` on each of the buffers that `call` names.
  static void for_each_buffer(auto& call, const auto& visit) {
    for (auto& buffer : call.buffers) visit(buffer);
    if (call.bias) visit(call.bias->buffer);
    for (auto& scale : call.scales) visit(scale.buffer);
  }
};

}  // namespace tegula::ir
