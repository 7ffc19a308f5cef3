// The Python signatures and docstrings of the quantisation ops.
#include "op_table.h"

namespace tegula::python {
namespace {

using Optional = const std::optional<Operand>&;

template <Tensor (*Op)(In, In, const QuantizeOptions&)>
Tensor with_options(In x, In scale, Optional zero_point, OptionalDType dtype, OptionalDim dim,
                    std::optional<int64_t> block_size) {
  return Op(x, scale, {zero_point, dtype, dim, block_size});
}

}  // namespace

void def_quantization(OpTable& t) {
  t.def("quantize", "x, scale, zero_point=None, *, dtype=None, dim=None, block_size=None",
        "`x / scale` in float32, rounded to nearest even, plus `zero_point`, saturated; by default "
        "to int8. Those two broadcast, lie along `dim`, or serve `block_size` elements of it each.",
        with_options<quantize>);
  t.def("dequantize", "q, scale, zero_point=None, *, dtype=None, dim=None, block_size=None",
        "`(q - zero_point) * scale` in float32, the default dtype. The rest is as in `quantize`.",
        with_options<dequantize>);
  t.def(
      "quantize_mx",
      "x, dtype=None, *, dim=-1, scale_rounding='floor', return_stats=False, precision='high'",
      "`(q, scales)`, with a float8_e8m0 scale for each 32 elements of `dim`; `q` is by default "
      "float8_e4m3fn. `return_stats` adds each block's largest magnitude and reciprocal scale.",
      +[](In x, OptionalDType dtype, int64_t dim, ScaleRounding scale_rounding, bool return_stats,
          Precision precision) {
        return quantize_mx(x, dtype.value_or(float8_e4m3fn),
                           {dim, scale_rounding, return_stats, precision});
      });
  t.def(
      "dequantize_mx", "q, scales, *, dim=-1, dtype=None",
      "Each element times its block's scale, by default as float32.",
      +[](In q, In scales, int64_t dim, OptionalDType dtype) {
        return dequantize_mx(q, scales, dim, dtype.value_or(float32));
      });
  t.def(
      "matmul_mx",
      "a, a_scale, b, b_scale, *, trans_a_scale=False, trans_b_scale=False, out_dtype=None, "
      "trans_a=False, trans_b=False, acc=None, bias=None, scale=None, post_bias=None, relu=False, "
      "out_layout='nd', allow_tf32=False",
      "`matmul` of MX operands, by default to float32. After their own transposes, the scales are "
      "[..., M, ceil(K / 32)] and [..., ceil(K / 32), N].",
      +[](In a, In a_scale, In b, In b_scale, bool trans_a_scale, bool trans_b_scale,
          OptionalDType out_dtype, bool trans_a, bool trans_b, Optional acc, Optional bias,
          Optional scale, Optional post_bias, bool relu, Layout out_layout, bool allow_tf32) {
        return matmul_mx(a, a_scale, b, b_scale,
                         {out_dtype, trans_a, trans_b, acc, bias, scale, post_bias, relu,
                          out_layout, allow_tf32},
                         trans_a_scale, trans_b_scale);
      });
}

}  // namespace tegula::python
