"""A linear layer with a fused bias and GELU, as whole-tensor code and as tile loops."""

import numpy as np

import tegula as tg


@tg.jit
def linear_gelu(x: tg.Tensor, w: tg.Tensor, bias: tg.Tensor) -> tg.Tensor:
    """The compiler picks the tiles, and applies the bias and the GELU to each as it finishes."""
    return tg.gelu(x @ w + bias, approximate="tanh")


@tg.jit
def tiled_linear_gelu(x: tg.Tensor, w: tg.Tensor, bias: tg.Tensor) -> tg.Tensor:
    """The same by hand. Tiles at the edges are ragged by themselves, and need no masks."""
    out: tg.Tensor = tg.empty((x.shape[0], w.shape[1]), dtype=x.dtype)
    for i, j in tg.parallel(out.shape, step=(96, 128)):
        acc = tg.zeros((96, 128))
        for k in tg.loop(0, x.shape[1], 64):
            xt, wt = tg.view(x, (96, 64), (i, k)), tg.view(w, (64, 128), (k, j))
            acc[...] = tg.matmul(xt, wt, acc=acc, out_dtype=tg.float32)
        y = tg.gelu(acc + tg.view(bias, (128,), (j,)), approximate="tanh")
        tg.assemble_(out, tg.cast(y, x.dtype), (i, j))
    return out


@tg.jit
def packed_linear_gelu(x: tg.Tensor, packed: tg.Tensor, bias: tg.Tensor) -> tg.Tensor:
    """Weights that `to_blocked` packed once are read as they lie."""
    w = tg.from_blocked(packed, (x.shape[1], bias.shape[0]))
    return tg.gelu(x @ w + bias, approximate="tanh")


random = np.random.default_rng(0)
x, w, bias = (
    random.standard_normal(shape, np.float32) / 4 for shape in ((201, 150), (150, 333), 333)
)
h = x.astype(np.float64) @ w + bias
expected = h / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3)))

for function, weights in (
    (linear_gelu, w),
    (tiled_linear_gelu, w),
    (packed_linear_gelu, tg.to_blocked(w)),
):
    plan = function.compile(x, weights, bias)
    np.testing.assert_allclose(plan(x, weights, bias), expected, atol=1e-5)
    print(f"{function.__name__}: {len(plan.kernels)} kernel, and it matches NumPy")
