"""One call of every op, beside a reference that owes nothing to Tegula.

A reference is code over PyTorch, NumPy and the `loops` of `definitions`. It gets the arguments
with floats widened to f64, and its f64 results are rounded once to f32. They are NumPy's arrays if
it starts with `np.` or `loops.`, and otherwise PyTorch's tensors.
"""

import dataclasses

import numpy as np

from .numbers import edges, random

SHAPE = (3, 9)
RNG = np.random.default_rng(0)
ARGUMENTS = {
    "x": random("float32", SHAPE, 1),
    "y": random("float32", SHAPE, 2),
    "special": np.resize(edges("float32"), SHAPE),
    "unit": RNG.uniform(0.05, 0.95, SHAPE).astype(np.float32),
    # Sums and products of these are exact in any order, and they have ties.
    "whole": RNG.integers(-3, 4, SHAPE).astype(np.float32),
    "rising": np.sort(random("float32", SHAPE, 5)),
    "i": random("int32", SHAPE, 3),
    "j": RNG.integers(1, 9, SHAPE).astype(np.int32),
    "places": RNG.integers(0, SHAPE[0], SHAPE),
    "m": random("bool", SHAPE, 4),
}

FUNCTION_ULPS = 4
# A few functions and roundings around a sum of n positive terms, whose bound is (n + 4) * eps.
COMPOSED_ULPS = 2 * (SHAPE[1] + 4 + 2 * FUNCTION_ULPS)


@dataclasses.dataclass(frozen=True)
class Row:
    arguments: str
    reference: str | None = None
    """By default, PyTorch's function of the same name on the same arguments."""
    ulps: int = 0
    around: str = "{}"
    """Code around the call, for an op whose result alone says too little."""
    observed: str | None = None
    """What to compare in place of the result, for an op that acts outside the program."""


def each(names, arguments, module="torch", ulps=0):
    return {name: Row(arguments, f"{module}.{name}({arguments})", ulps) for name in names.split()}


def functions(names, arguments):
    return each(names, arguments, ulps=FUNCTION_ULPS)


ELEMENTWISE = {
    **functions("exp exp2 expm1 erf erfc sigmoid sin cos tan atan sinh cosh tanh asinh", "special"),
    **functions("log log2 log10 log1p rsqrt asin acos atanh", "unit"),
    **functions("acosh", "whole.abs() + 1"),
    **functions("atan2 hypot", "x, y"),
    **functions("pow", "unit, x"),
    **each("sqrt reciprocal abs neg ceil floor trunc round square", "special"),
    **each("isfinite isnan isinf logical_not", "special"),
    **each("sign signbit relu", "x"),
    **each("add sub mul div fmod maximum minimum copysign", "special, y"),
    **each("eq ne lt le gt ge logical_and logical_or logical_xor", "whole, i"),
    **each("floor_divide gcd bitwise_and bitwise_or bitwise_xor", "i, j"),
    **each("bitwise_left_shift bitwise_right_shift", "i, j"),
    **each("bitwise_not", "i"),
    **each("clamp", "x, y, y * 2"),
    **each("where", "m, special, y"),
    **each("masked_fill", "x, m, 2"),
    **each("leaky_relu", "x, 0.25", "F"),
    **each("prelu", "x, y[0]", "F"),
    **each("silu gelu", "unit", "F", 2 * FUNCTION_ULPS),
    "exp_diff": Row("x, y", "(x - y).float().double().exp()", FUNCTION_ULPS),
    # PyTorch gives a zero the sign of x.
    **each("remainder", "special, y", "np"),
    "ceil_div": Row("i, j", "-(-i // j)"),
    "combine": Row("[whole, i.to(x.dtype), whole], 'prod'", "whole * i * whole"),
    "cast": Row(
        "x * 64, tg.int8, rounding='floor', saturate=True", "loops.saturated(np.floor(x * 64))"
    ),
    "bitcast": Row("x, tg.int32", "x.float().view(torch.int32)"),
    "full": Row("(3, 9), 7"),
    **each("zeros ones", "(3, 9)"),
    "empty": Row("(3, 9)", "(3, 9)", around="{}.shape"),
    **each("full_like", "i, 7"),
    **each("zeros_like ones_like clone", "x"),
    "empty_like": Row("i", "(3, 9), True", around="e = {}; e.shape, e.dtype == i.dtype"),
    "uniform": Row("(3, 9), 5, (2, 1)", "philox.uniform((3, 9), 5, (2, 1))"),
    "requantize": Row(
        "i, tg.int8, bias=j, scale=8.5, relu=True",
        "loops.saturated(np.rint((i + j) * 8.5).clip(0))",
    ),
    "merge_argmax": Row(
        "whole, places, whole.flip(1), j.to(tg.int64)",
        "loops.merge_extremes(whole, places, whole[:, ::-1], j, True)",
    ),
    "merge_argmin": Row(
        "whole, places, whole.flip(1), j.to(tg.int64)",
        "loops.merge_extremes(whole, places, whole[:, ::-1], j, False)",
    ),
}

REDUCTIONS = {
    **each("sum prod mean amax amin argmax argmin max min any all", "whole, 1"),
    **each("var softmax", "whole, 1", ulps=COMPOSED_ULPS),
    **each("logsumexp", "whole + 4, 1", ulps=COMPOSED_ULPS),
    **each("log_softmax", "unit, 1", ulps=COMPOSED_ULPS),
    "max_with_index": Row("special, 1", "special.max(1)"),
    "min_with_index": Row("special, 1", "special.min(1)"),
    "pack_mask": Row("m", "np.packbits(m, -1, bitorder='little')"),
    "unpack_mask": Row(
        "j.to(tg.uint8)[:, :2], 9",
        "np.unpackbits(j.astype(np.uint8), -1, 9, bitorder='little').astype(bool)",
    ),
}

MOVES = {
    **each("arange", "2, 29, 3"),
    **each("permute", "x, (1, 0)"),
    "with_dim_order": Row("x, (1, 0)", "x.T.contiguous().T"),
    **each("transpose", "x, 0, 1"),
    **each("unsqueeze", "x, 0"),
    **each("squeeze", "x[None]"),
    **each("split chunk", "x, 2"),
    **each("reshape", "x, (9, 3)"),
    **each("flatten", "x"),
    **each("repeat_interleave", "x, 2, 0"),
    **each("flip", "x, (1,)"),
    **each("cat stack", "[x, y]"),
    **each("triu tril", "special, 2"),
    "pad": Row("x, (0, 0, 1, 2), 7", "F.pad(x, (0, 0, 1, 2), value=7)"),
    "expand": Row("x[0], (3, 9)", "x[0].expand(3, 9)"),
    "block_broadcast": Row("x[:, 0], 9", "x[:, :1].expand(3, 9)"),
    "view": Row("x, (2, 3), (1, 4)", "x[1:3, 4:7]"),
    "fill_pad": Row("tg.view(x, (3, 9), (1, 4)), 7", "F.pad(x[1:, 4:], (0, 4, 0, 1), value=7)"),
    "compact": Row("tg.view(x, (3, 9), (1, 6))", "x[1:, 6:]"),
    "to_blocked": Row("x[:2], (2, 3)", "x[:2].reshape(1, 2, 3, 3).permute(2, 0, 1, 3)"),
    "from_blocked": Row("x.reshape(3, 1, 3, 3), (3, 9)", "torch.cat(list(x.view(3, 3, 3)), 1)"),
    "stop_gradient": Row("x", "x.detach()"),
    "copy_": Row("x.clone(), i[0]", "x.clone().copy_(i[0])"),
    "assemble_": Row("x.clone(), y, (1, 0)", "torch.cat([x[:1], y[:2]])"),
    "atomic_": Row("x.clone(), y, (1, 0)", "x + F.pad(y[:2], (0, 0, 1, 0))"),
}

INDEXING = {
    **each("gather", "special, 0, places"),
    **each("index_select", "special, 0, places[0]"),
    **each("index_add", "whole, 0, places[:, 0], whole, alpha=2"),
    **each("one_hot", "places[:, 0], 9", "F"),
    **each("searchsorted", "rising, x"),
    **each("cumsum cumprod cummax cummin", "whole, 1"),
    **each("logcumsumexp", "x, 1"),
    "associative_scan": Row("lambda a, b: a + b, whole, 1", "whole.cumsum(1)"),
    "reduce": Row("lambda a, b: a + b, whole, 1, 5", "whole.sum(1) + 5"),
    "index": Row("x, [places, -j]", "x[places, -j]"),
    "gather_pattern": Row("x, 2, 1", "x[:, 1::2]"),
    "bincount": Row("j[0], 9", "j[0].bincount(minlength=9)"),
    "index_put_": Row("whole + 1, [places, j], whole, True"),
    "index_add_": Row("i + 1, 0, places[:, 0], i", "(i + 1).index_add(0, places[:, 0], i)"),
    "sort": Row("special", "special.sort(stable=True)"),
    "argsort": Row("whole", "whole.argsort(stable=True)"),
    # PyTorch leaves open which duplicate wins, and which of tied values come first.
    "scatter_": Row("-x, 0, places, y", "loops.scatter(-x, 0, places, y)"),
    **each("scatter", "x, 0, places, y", "loops"),
    **each("index_put", "x, [places, j], y", "loops"),
    **each("scatter_update_", "-x, j - 2, y, dim=1", "loops"),
    **each("paged_gather", "x.T, j[0], places[0, :3], 3", "loops"),
    **each("topk sort_runs", "whole, 4", "loops"),
    **each("merge_runs", "whole, places, 1, ways=3, k=2", "loops"),
    **each(
        "topk_merge", "[(rising, places), (x[:, :1], places[:, :1])], 9, largest=False", "loops"
    ),
}

QUANTIZATION = {
    "quantize": Row("x, 1 / 32, 3", "np.int8(np.clip(np.rint(x * 32) + 3, -128, 127))"),
    "dequantize": Row("i.to(tg.int8), unit, 3", "(i - 3) * unit"),
    "quantize_mx": Row("x", "loops.quantize_mx(x)", around="[y.float() for y in {}]"),
    "dequantize_mx": Row("*tg.quantize_mx(x)", "np.multiply(*loops.quantize_mx(x))"),
    "matmul_mx": Row("*tg.quantize_mx(whole), *tg.quantize_mx(whole.T, dim=0)", "whole @ whole.T"),
}

PRODUCTS = {
    "matmul": Row("whole, whole.T"),
    "head_matmul": Row(
        "whole.reshape(3, 3, 3), whole.reshape(3, 3, 3)",
        "torch.einsum('mbk,bkn->mbn', whole.view(3, 3, 3), whole.view(3, 3, 3))",
    ),
    "conv": Row("whole[None], whole[None, :, :2]", "F.conv1d(whole[None], whole[None, :, :2])"),
    "max_pool": Row("special[None], 2", "F.max_pool1d(special[None], 2)"),
}

EFFECTS = {
    "check": Row("j > 0, 'not positive'", "None"),
    "depend": Row("twice", "x * 2", around="twice = x * 2; {}; twice"),
    "allclose": Row("x, x + 1e-4, 0, 1e-3"),
    "print_if": Row("True, 'i is {}', i", "f'i is {i.tolist()}\\n'", observed="printed"),
    "dump": Row("x, path", "x", observed="np.load(path)"),
}

# The rows of a table share a function, and so most of their kernels.
TABLES = {
    "elementwise": ELEMENTWISE,
    "reductions": REDUCTIONS,
    "moves": MOVES,
    "indexing": INDEXING,
    "quantization": QUANTIZATION,
    "products": PRODUCTS,
    "effects": EFFECTS,
}
