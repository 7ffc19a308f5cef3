#include "nn/quantizers.h"

namespace tegula::nn {
namespace {

double largest_code(const std::string& name, DType dtype) {
  if (dtype == int8) return 127;
  if (dtype == float8_e4m3fn) return 448;
  if (dtype == float8_e5m2) return 57344;
  if (dtype == hifloat8) return 32768;
  refuse(ErrorKind::Type, name +
                              ".dtype must be int8, float8_e4m3fn, float8_e5m2 or hifloat8, got " +
                              to_string(dtype));
}

Tensor encode(const Tensor& x, DType dtype) {
  return cast(x, dtype, dtype == hifloat8 ? Rounding::NearestAway : Rounding::NearestEven, true);
}

/// An argument with one element, or shaped like a row.
Tensor factor(const Rows& rows, const std::string& name, const Tensor& x, DTypes dtypes = {}) {
  dtypes.insert(dtypes.begin(), {rows.call().dtype(), float32});
  const Tensor values = rows.call().input(name, x, dtypes);
  if (x.numel() == 1) return reshape(values, {});
  require_equal(rows.shape(), x.shape(), [&] {
    return name + " must have one element or shape " + describe_shape(rows.shape()) + ", got " +
           describe(x);
  });
  return values;
}

Quantized with_given_scale(const Rows& rows, const Tensor& y, const std::string& name,
                           const Static& quantizer) {
  const Tensor scale = factor(rows, name + ".scale", quantizer.scale);
  Tensor scaled = quantizer.div_mode ? y / scale : y * scale;
  if (quantizer.zero_point)
    scaled = scaled + factor(rows, name + ".zero_point", *quantizer.zero_point, {int8, int32});
  return {encode(scaled, quantizer.dtype), {}};
}

Quantized with_own_scale(const Rows& rows, Tensor y, const std::string& name,
                         const Dynamic& quantizer, double largest) {
  if (quantizer.smooth) y = y * factor(rows, name + ".smooth", *quantizer.smooth);
  // An empty row has no maximum, but its sum is the 0 that is wanted.
  const Tensor peak =
      product(rows.shape()) == 0 ? sum(y, rows.dims(), true) : amax(abs(y), rows.dims(), true);
  const Tensor step = peak / largest;
  const Tensor scale = where(step == 0, 1.0, step);
  return {encode(y / scale, quantizer.dtype), squeeze(scale, rows.dims())};
}

}  // namespace

Quantized quantize_rows(const Rows& rows, const Tensor& y, const std::string& name,
                        const Quantizer& quantizer) {
  const double largest =
      largest_code(name, std::visit([](const auto& one) { return one.dtype; }, quantizer));
  const Static* given = std::get_if<Static>(&quantizer);
  return given != nullptr ? with_given_scale(rows, y, name, *given)
                          : with_own_scale(rows, y, name, std::get<Dynamic>(quantizer), largest);
}

}  // namespace tegula::nn
