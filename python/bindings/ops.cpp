// The Python signature and docstring of every op.
#include "op_table.h"
#include "tegula/gradients.h"

namespace tegula::python {
namespace {

void def_creation(OpTable& t) {
  t.def("full", "shape, value, *, dtype=None, valid_shape=None",
        "`value` everywhere. The dtype is by default bool, int64 or float32, after `value`.", full);
  using Shaped = Tensor (*)(const Sizes&, OptionalDType, const OptionalSizes&);
  const auto shaped = [&](const char* name, const char* doc, Shaped op) {
    t.def(name, "*shape, dtype=None, valid_shape=None", doc, op);
  };
  shaped("zeros", "Zeros, by default float32.",
         [](const Sizes& shape, OptionalDType dtype, const OptionalSizes& valid) {
           return zeros(shape, dtype, valid);
         });
  shaped("ones", "Ones, by default float32.",
         [](const Sizes& shape, OptionalDType dtype, const OptionalSizes& valid) {
           return ones(shape, dtype, valid);
         });
  shaped("empty", "Unwritten elements, by default float32. The calculator refuses to read one.",
         [](const Sizes& shape, OptionalDType dtype, const OptionalSizes& valid) {
           return empty(shape, dtype, valid);
         });
  t.def("full_like", "x, value, *, dtype=None",
        "`value` everywhere, in the shape and dtype of `x`.", full_like);
  t.def("zeros_like", "x, *, dtype=None", "Zeros in the shape and dtype of `x`.", zeros_like);
  t.def("ones_like", "x, *, dtype=None", "Ones in the shape and dtype of `x`.", ones_like);
  t.def("empty_like", "x, *, dtype=None", "Unwritten elements in the shape and dtype of `x`.",
        empty_like);
  t.def(
      "arange", "start, end=None, step=1, *, dtype=None",
      "`start + i * step` up to `end`, in int64 or float64 and then cast. `arange(end)` starts at "
      "0.",
      +[](const Scalar& start, const std::optional<Scalar>& end, const Scalar& step,
          OptionalDType dtype) { return arange(start, end, step, dtype); });
  t.def("cast", "x, dtype, *, rounding=None, saturate=False",
        "Rounds each exact value once: by default toward zero to integers, else to nearest even "
        "(away for hifloat8). "
        "`saturate` clamps to the finite range.",
        cast);
  t.def("bitcast", "x, dtype",
        "The same bytes as another dtype. With another width, the last dim rescales.", bitcast);
}

void def_unary(OpTable& t) {
  const auto function = [&](const char* name, const char* doc, Tensor (*op)(In, Precision)) {
    t.def(name, "x, *, precision='high'", text(doc, " Integers give float32."), op);
  };
  function("exp", "e to the power x.", exp);
  function("exp2", "2 to the power x.", exp2);
  function("expm1", "exp(x) - 1, accurate near 0.", expm1);
  function("log", "The natural logarithm.", log);
  function("log2", "The base-2 logarithm.", log2);
  function("log10", "The base-10 logarithm.", log10);
  function("log1p", "log(1 + x), accurate near 0.", log1p);
  function("sqrt", "The square root, correctly rounded.", sqrt);
  function("rsqrt", "1 / sqrt(x).", rsqrt);
  function("reciprocal", "1 / x, correctly rounded.", reciprocal);
  function("erf", "The error function.", erf);
  function("erfc", "1 - erf(x), accurate for large x.", erfc);
  function("sigmoid", "1 / (1 + exp(-x)).", sigmoid);
  function("sin", "The sine.", sin);
  function("cos", "The cosine.", cos);
  function("tan", "The tangent.", tan);
  function("asin", "The inverse sine.", asin);
  function("acos", "The inverse cosine.", acos);
  function("atan", "The inverse tangent.", atan);
  function("sinh", "The hyperbolic sine.", sinh);
  function("cosh", "The hyperbolic cosine.", cosh);
  function("tanh", "The hyperbolic tangent.", tanh);
  function("asinh", "The inverse hyperbolic sine.", asinh);
  function("acosh", "The inverse hyperbolic cosine.", acosh);
  function("atanh", "The inverse hyperbolic tangent.", atanh);

  const auto plain = [&](const char* name, const char* doc, Tensor (*op)(In)) {
    t.def(name, "x", doc, op);
  };
  plain("abs", "The magnitude. The lowest integer stays as it is.", abs);
  plain("neg", "-x.", neg);
  plain("sign", "-1, 0 or 1; 0 for NaN.", sign);
  plain("signbit", "Whether the sign bit is set, as it is in -0.0.", signbit);
  plain("ceil", "Rounds up to a whole number.", ceil);
  plain("floor", "Rounds down to a whole number.", floor);
  plain("trunc", "Rounds toward zero to a whole number.", trunc);
  plain("square", "x * x.", square);
  plain("isfinite", "Whether x is neither infinite nor NaN.", isfinite);
  plain("isnan", "Whether x is NaN.", isnan);
  plain("isinf", "Whether x is infinite.", isinf);
  plain("bitwise_not", "Flips every bit of an integer or bool.", bitwise_not);
  plain("logical_not", "Whether x is zero.", logical_not);
  plain("relu", "max(x, 0); NaN passes through.", relu);
  plain("silu", "x * sigmoid(x).", silu);
  t.def("round", "x, decimals=0", "Rounds to `decimals` places, ties to even.", round);
  t.def("leaky_relu", "x, negative_slope=0.01", "x where it is positive, else x * negative_slope.",
        leaky_relu);
  t.def("prelu", "x, weight", "`leaky_relu` with one slope, or one for each entry of dim 1.",
        prelu);
  t.def("gelu", "x, approximate='none'",
        "x times the normal distribution function of x, or its 'tanh' approximation.", gelu);
}

void def_binary(OpTable& t) {
  t.def("add", "x, y, *, alpha=1", "x + alpha * y.", add);
  t.def("sub", "x, y, *, alpha=1", "x - alpha * y.", sub);

  const auto function = [&](const char* name, const char* doc, Tensor (*op)(In, In, Precision)) {
    t.def(name, "x, y, *, precision='high'", doc, op);
  };
  function("div", "x / y, correctly rounded. Integers give float32.", div);
  function("fmod", "The remainder with the sign of x.", fmod);
  function("remainder", "The remainder with the sign of y.", remainder);
  function("pow", "x to the power y. An integer to a negative power is 0, unless it is 1 or -1.",
           pow);
  function("hypot", "sqrt(x * x + y * y), without overflow on the way.", hypot);
  function("exp_diff", "exp(x - y), with the difference kept in the compute dtype.", exp_diff);
  t.def("atan2", "y, x, *, precision='high'", "The angle of the point (x, y).", atan2);

  const auto plain = [&](const char* name, const char* doc, Tensor (*op)(In, In)) {
    t.def(name, "x, y", doc, op);
  };
  plain("mul", "x * y.", mul);
  plain("floor_divide", "The quotient rounded down, as Python's //.", floor_divide);
  plain("ceil_div", "The quotient of integers, rounded up.", ceil_div);
  plain("maximum", "The larger; NaN propagates.", maximum);
  plain("minimum", "The smaller; NaN propagates.", minimum);
  plain("copysign", "The magnitude of x with the sign of y.", copysign);
  plain("gcd", "The greatest common divisor of integers.", gcd);
  plain("bitwise_and", "x & y, of integers or bools.", bitwise_and);
  plain("bitwise_or", "x | y, of integers or bools.", bitwise_or);
  plain("bitwise_xor", "x ^ y, of integers or bools.", bitwise_xor);
  plain("bitwise_left_shift", "x << y; 0 if y is negative or at least the width.",
        bitwise_left_shift);
  plain("bitwise_right_shift", "x >> y; only sign bits if y is negative or at least the width.",
        bitwise_right_shift);
  plain("logical_and", "Whether both are non-zero.", logical_and);
  plain("logical_or", "Whether either is non-zero.", logical_or);
  plain("logical_xor", "Whether just one is non-zero.", logical_xor);
  t.def("clamp", "x, min=None, max=None",
        "x held within the bounds; NaN propagates, and min > max gives max.", clamp);
  t.def("combine", "tensors, op='sum'",
        "Joins same-shaped tensors from left to right, using those that are valid at each place.",
        combine);
}

void def_selection(OpTable& t) {
  const auto comparison = [&](const char* name, const char* doc, Tensor (*op)(In, In, bool)) {
    t.def(name, "x, y, *, packed=False", text(doc, " With `packed`, its `pack_mask`."), op);
  };
  comparison("eq", "x == y.", eq);
  comparison("ne", "x != y.", ne);
  comparison("lt", "x < y.", lt);
  comparison("le", "x <= y.", le);
  comparison("gt", "x > y.", gt);
  comparison("ge", "x >= y.", ge);
  t.def("pack_mask", "m",
        "Packs bools eight to a uint8 along the last dim, the first in the lowest bit.", pack_mask);
  t.def("unpack_mask", "bits, n", "The `n` bools that `pack_mask` packed.", unpack_mask);
  t.def("where", "cond, x, y, *, packed=False",
        "x where `cond` holds, else y. With `packed`, `cond` is a packed mask.", where);
  t.def("masked_fill", "x, mask, value", "x, with `value` where `mask` holds.", masked_fill);
}

/// PyTorch's `max` and `min` are three ops under one name.
template <bool Largest>
nb::object extreme(In x, nb::handle dim, bool keepdim) {
  if (dim.is_none()) return to_python(Largest ? amax(x, {}, keepdim) : amin(x, {}, keepdim));
  if (nb::isinstance<Tensor>(dim))
    return to_python((Largest ? maximum : minimum)(x, nb::cast<Tensor>(dim)));
  const int64_t position = Convert<int64_t>::from(dim, "dim");
  return to_python(Largest ? max(x, position, keepdim) : min(x, position, keepdim));
}

void def_reductions(OpTable& t) {
  const char* plain = "x, dim=None, keepdim=False, *, expand=False";
  const char* typed = "x, dim=None, keepdim=False, *, expand=False, dtype=None";
  const char* indexed = "x, dim=None, keepdim=False, *, expand=False, index_offset=0";
  t.def("sum", typed, "The sum over `dim`, by default all dims. Integers and bools give int64.",
        sum);
  t.def("prod", typed,
        "The product over `dim`, by default all dims. Integers and bools give int64.", prod);
  t.def("mean", typed, "The mean of floats over `dim`, by default all dims.", mean);
  t.def("var", "x, dim=None, *, keepdim=False, expand=False, correction=1",
        "The squared deviations from the mean, summed and divided by max(0, n - correction).", var);
  t.def("amax", plain, "The largest element over `dim`; NaN propagates.", amax);
  t.def("amin", plain, "The smallest element over `dim`; NaN propagates.", amin);
  t.def("any", plain, "Whether some element over `dim` is non-zero.", any);
  t.def("all", plain, "Whether every element over `dim` is non-zero.", all);
  t.def("logsumexp", plain, "log(sum(exp(x))) over `dim`, without overflow.", logsumexp);
  t.def("argmax", plain, "The index of the first NaN, or else of the first largest element.",
        argmax);
  t.def("argmin", plain, "The index of the first NaN, or else of the first smallest element.",
        argmin);
  t.def("max_with_index", indexed, "(`amax`, `argmax` + index_offset).", max_with_index);
  t.def("min_with_index", indexed, "(`amin`, `argmin` + index_offset).", min_with_index);
  t.def("merge_argmax", "v1, i1, v2, i2", "The winner of two partial results of `max_with_index`.",
        merge_argmax);
  t.def("merge_argmin", "v1, i1, v2, i2", "The winner of two partial results of `min_with_index`.",
        merge_argmin);
  t.def("max", "x, dim=None, keepdim=False",
        "The largest element; with a dim, (values, indices); with a second tensor, `maximum`.",
        extreme<true>);
  t.def("min", "x, dim=None, keepdim=False",
        "The smallest element; with a dim, (values, indices); with a second tensor, `minimum`.",
        extreme<false>);
  t.def("softmax", "x, dim, *, dtype=None", "exp(x), scaled to sum to 1 along `dim`.", softmax);
  t.def("log_softmax", "x, dim, *, dtype=None", "x - logsumexp(x) along `dim`.", log_softmax);
}

void def_shapes(OpTable& t) {
  t.def("permute", "x, *dims", "A view with the dims in the given order.", permute);
  t.def("transpose", "x, dim0, dim1", "A view with two dims swapped.", transpose);
  t.def("unsqueeze", "x, dim", "A view with a new dim of size 1.", unsqueeze);
  t.def("squeeze", "x, dim=None",
        "A view without those of the given dims, by default all, that have size 1.", squeeze);
  t.def("view", "x, shape, offsets, *, valid_shape=None",
        "The window of `shape` at `offsets`. What overhangs x is not valid, and is never touched.",
        view);
  t.def(
      "split", "x, sizes, dim=0",
      "Views of consecutive pieces: of one size, the last perhaps shorter, or of each listed size.",
      +[](In x, nb::handle sizes, int64_t dim) {
        return is_sequence(sizes) ? split(x, Convert<Sizes>::from(sizes, "sizes"), dim)
                                  : split(x, Convert<Scalar>::from(sizes, "sizes"), dim);
      });
  t.def("chunk", "x, chunks, dim=0",
        "Views of at most `chunks` equal pieces, the last perhaps shorter.", chunk);
  t.def("reshape", "x, *shape, valid_shape=None, alias=False",
        "The same elements in row-major order; one size may be -1. Only with `alias` may the "
        "result be written.",
        reshape);
  for (const char* name :
       {"permute", "transpose", "unsqueeze", "squeeze", "view", "split", "chunk"})
    t[name].set_gives_views([](std::span<PyObject* const>) { return true; });
  t["reshape"].set_gives_views([](std::span<PyObject* const> values) {
    return Convert<bool>::from(values.back(), "alias");
  });
  t.def("flatten", "x, start_dim=0, end_dim=-1", "A reshape that joins a run of dims.", flatten);
  t.def("clone", "x", "A copy.", clone);
  t.def("stop_gradient", "x",
        "`x`, but no gradient flows back through it. A view inside jit, and a copy outside.",
        stop_gradient);
  t.def("with_dim_order", "x, *order",
        "A copy whose dims lie in memory in `order`, from the outermost, also when it is returned.",
        with_dim_order);
  t.def("expand", "x, *shape, valid_shape=None", "x broadcast to `shape`, where -1 keeps a size.",
        expand);
  t.def("block_broadcast", "x, width", "A new last dim holding `width` copies of each element.",
        block_broadcast);
  t.def("repeat_interleave", "x, repeats, dim=None",
        "Each entry of `dim` repeated in place. Without a dim, x is flattened first.",
        repeat_interleave);
  t.def("flip", "x, *dims", "x with the given dims reversed.", flip);
  t.def("cat", "tensors, dim=0", "The tensors joined along `dim`.", cat);
  t.def("stack", "tensors, dim=0", "Same-shaped tensors joined along a new dim.", stack);
  t.def("pad", "x, pad, value=0",
        "x with `value` around it. `pad` holds a (before, after) pair for each of the last dims, "
        "last dim first.",
        pad);
  t.def("triu", "x, diagonal=0", "Zero below the given diagonal of the last two dims.", triu);
  t.def("tril", "x, diagonal=0", "Zero above the given diagonal of the last two dims.", tril);
  t.def("fill_pad", "x, value=0",
        "x with `value` outside its valid box; the result is wholly valid.", fill_pad);
  t.def("compact", "x", "A copy of the valid box of x.", compact);
  t.def("copy_", "dst, src",
        "Writes `src`, broadcast and cast, to `dst`, as if `src` were read first. Returns `dst`.",
        copy_);
}

void def_tiles(OpTable& t) {
  t.def(
      "assemble_", "dst, src, offsets=None, *, parallel=False",
      "Writes the valid box of `src` to `dst` at `offsets`, without any overhang. Or `src` is a "
      "list of (src, offsets), "
      "of which later ones win; `parallel` promises that they do not overlap. Returns `dst`.",
      +[](In dst, nb::handle src, const OptionalSizes& offsets, bool parallel) {
        return offsets ? assemble_(dst, Convert<Operand>::from(src, "src"), *offsets)
                       : assemble_(dst, Convert<std::vector<Placed>>::from(src, "src"), parallel);
      });
  t.def("atomic_", "dst, src, offsets, op='add'",
        "As `assemble_`, but joins each element to what is there, so parallel iterations may "
        "overlap. Returns `dst`.",
        atomic_);
  t.def(
      "check", "cond, message",
      "Raises a ValueError unless the scalar, or all of the tensor, holds.",
      +[](In cond, const std::string& message) {
        check(cond, message);
        return nb::object(nb::none());
      });
  t.def(
      "depend", "*tensors",
      "Makes the tensors complete in memory before anything later starts, so nothing fuses across "
      "it.",
      +[](nb::handle tensors) {
        depend(is_sequence(tensors) ? Convert<OperandList>::from(tensors, "tensors")
                                    : OperandList{Convert<Operand>::from(tensors, "tensors")});
        return nb::object(nb::none());
      });
}

void def_products(OpTable& t) {
  using Optional = const std::optional<Operand>&;
  t.def(
      "matmul",
      "a, b, *, out_dtype=None, trans_a=False, trans_b=False, acc=None, bias=None, scale=None, "
      "post_bias=None, "
      "relu=False, out_layout='nd', allow_tf32=False",
      "`acc + a @ b`, summed in float32, float64 or int32, and passed through `requantize`. "
      "`out_layout='nz'` applies `to_blocked`.",
      +[](In a, In b, OptionalDType out_dtype, bool trans_a, bool trans_b, Optional acc,
          Optional bias, Optional scale, Optional post_bias, bool relu, Layout out_layout,
          bool allow_tf32) {
        return matmul(a, b,
                      {out_dtype, trans_a, trans_b, acc, bias, scale, post_bias, relu, out_layout,
                       allow_tf32});
      });
  t.def("head_matmul", "a, b, *, out_dtype=None",
        "One product for each head: [m, heads, k] by [heads, k, n] gives [m, heads, n].",
        head_matmul);
  t.def(
      "requantize", "acc, dtype, *, bias=None, scale=None, post_bias=None, relu=False",
      "In order: adds `bias`, multiplies by `scale` in float32 (float64 stays), adds `post_bias`, "
      "applies relu, and casts to nearest even, saturating to integers and to 8- and 4-bit floats.",
      +[](In acc, DType dtype, Optional bias, Optional scale, Optional post_bias, bool relu) {
        return requantize(acc, dtype, {bias, scale, post_bias, relu});
      });
  t.def(
      "conv",
      "x, weight, *, stride=1, padding=0, dilation=1, groups=1, out_dtype=None, bias=None, "
      "scale=None, relu=False",
      "PyTorch's conv1d, conv2d or conv3d, then `requantize` by channel. A dim's padding may be "
      "(before, after).",
      +[](In x, In weight, const Steps& stride, const std::vector<Padding>& padding,
          const Steps& dilation, int64_t groups, OptionalDType out_dtype, Optional bias,
          Optional scale, bool relu) {
        return conv(x, weight, {stride, padding, dilation, groups, out_dtype, bias, scale, relu});
      });
  t.def("max_pool", "x, kernel_size, stride=None, padding=0",
        "The largest of each window of [N, C, ...], in 1 to 3 dims. NaN propagates.", max_pool);
  t.def("to_blocked", "x, block=None",
        "[..., M, N] as [..., ceil(N / c), ceil(M / r), r, c], padded with zeros. The block (r, c) "
        "is by default (16, 16), (16, 32) for 8-bit dtypes and (16, 64) for 4-bit ones.",
        to_blocked);
  t.def("from_blocked", "y, shape",
        "Undoes `to_blocked`; `shape` is (M, N). A matmul reads through it without a copy.",
        from_blocked);
}

}  // namespace

void bind_ops(nb::module_& module) {
  OpTable table;
  def_creation(table);
  def_random(table);
  def_unary(table);
  def_binary(table);
  def_selection(table);
  def_reductions(table);
  def_shapes(table);
  def_indexing(table);
  def_combiners(table);
  def_tiles(table);
  def_debugging(table);
  def_products(table);
  def_quantization(table);
  module.attr("ops") = table.ops();
}

}  // namespace tegula::python
