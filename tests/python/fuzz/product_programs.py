"""Random layers at sizes that reach each routine for products: streams, tiles, decoded weights, and
every form of convolution."""

import random

from ops.packings import PACKINGS

from .arrays import LAYOUTS
from .programs import Line, Program

ROWS = [1, 1, 2, 3, 4, 5, 7, 16, 33, 50]
FLOATS = ["bfloat16", "bfloat16", "float16", "float32"]
USUAL = ["contiguous"] * 6 + ["transposed"] * 3 + LAYOUTS
WRITABLE = ["'contiguous')", "'transposed')"]
# What a library may take over, and what it may not.
ENDINGS = [
    "tg.matmul(x, w, bias=w[0])",
    "tg.abs(tg.matmul(x, w, bias=w[-1] * 1)).T",
    "tg.matmul(x, w, scale=tg.cast(x[0, 0], tg.float32), out_dtype=tg.bfloat16)",
    "tg.stack([x, -x]) @ w + x[:, :1]",
]


def made(maker, seed, shape, dtype, layout):
    return f"{maker}({seed}, {tuple(shape)}, {dtype!r}, {layout!r})"


def operands(draw, shapes, layouts=USUAL):
    dtypes = draw.choice(
        [[each] * 2 for each in [*FLOATS, "float64", "int8"]] + [["uint8", "int8"]]
    )
    return {
        name: made(
            "any_bits" if "int" in dtype else "array",
            draw.randrange(999),
            shape,
            dtype,
            draw.choice(layouts),
        )
        for (name, shape), dtype in zip(shapes.items(), dtypes, strict=True)
    }


def plain(draw):
    k = draw.choice([3, 32, 64, 77, 130, 512, 700, 1100])
    n = draw.choice([2, 16, 31, 64, 100] + [300] * (k < 200))
    inputs = operands(draw, {"x": (draw.choice(ROWS), k), "w": (k, n)})
    return inputs, draw.choice(["x @ w", "x @ w", "x @ (w * 1)", "x[:, 1:] @ w[1:]", *ENDINGS])


def quantised(draw):
    packing, dtype = draw.choice(list(PACKINGS.values())), draw.choice(FLOATS)
    group, n = draw.choice([8, 24, 32, 32, 64, 128, 128]), draw.choice([8, 24, 72])
    k = group * draw.choice([1, 2, 3, 5, 9])
    inputs = {
        "x": made("array", draw.randrange(999), (draw.choice(ROWS), k), dtype, draw.choice(USUAL))
    }
    for name, (shape, kind) in packing.stored(k, n, k // group).items():
        inputs[name] = made(
            "any_bits" if kind else "array",
            draw.randrange(999),
            shape,
            kind or dtype,
            draw.choice(USUAL),
        )
    inputs["shifts"] = made("any_bits", 0, (8,), "int32", "contiguous") + " & 28"
    weights = packing.code.format(k=k, n=n, g=group)
    start = draw.choice([0, 0, 0, 1, 32]) % k
    return inputs, f"x[:, {start}:] @ {weights}[{start}:]" if start else f"x @ {weights}"


def convolution(draw):
    dims, groups = draw.choice([1, 2, 2, 2, 3]), draw.choice([1, 1, 1, 2, 5])
    channels, outputs = (draw.choice([1, 1, 3, 16, 17, 32]) for _ in range(2))
    window = [draw.choice([1, 2, 3, 3] + [5] * (dims < 3)) for _ in range(dims)]
    stride, dilation, padding = (draw.choice(each) for each in ([1, 1, 2], [1, 1, 2], [0, 1, 2]))
    sizes = [dilation * taps + draw.randrange([40, 8, 3][dims - 1]) for taps in window]
    is_last = draw.random() < 0.5
    shape = (
        draw.choice([1, 2]),
        *([*sizes, channels * groups] if is_last else [channels * groups, *sizes]),
    )
    inputs = operands(draw, {"x": shape, "w": (outputs * groups, channels, *window)})
    images = f"x.permute(0, -1, *range(1, {dims + 1}))" if is_last else "x"
    options = f"{stride=}, {dilation=}, {padding=}, {groups=}, relu={draw.random() < 0.3}"
    result = f"tg.conv({draw.choice([images, images, f'tg.abs({images})'])}, w, {options})"
    return inputs, draw.choice([result, f"{result}.permute(0, *range(2, {dims + 2}), 1) * 2"])


def generate(seed):
    draw = random.Random(f"products {seed}")
    inputs, code = draw.choice([plain, quantised, convolution])(draw)
    dynamic, lines = draw.choice([None, None, True, False]), [Line("t0", code)]
    # An operand is overwritten between the product and its last use.
    written = draw.choice(list(inputs))
    if draw.random() < 0.3 and any(each in inputs[written] for each in WRITABLE):
        lines += [Line(None, f"{written}[...] = 1", f"write({written}, 1)"), Line("t1", "t0 + 1")]
    return Program(inputs, lines, [lines[-1].name], dynamic=dynamic)
