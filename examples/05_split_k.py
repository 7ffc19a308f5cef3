"""A small product over a very long K. Slices of K run in parallel, and add up atomically."""

import numpy as np

import tegula as tg


@tg.jit
def gram(x: tg.Tensor, y: tg.Tensor) -> tg.Tensor:
    """x.T @ y for tall x and y, as in a weight gradient."""
    out: tg.Tensor = tg.zeros((x.shape[1], y.shape[1]))
    for i, j, k in tg.parallel((*out.shape, x.shape[0]), step=(64, 64, 2048)):
        xt, yt = tg.view(x, (2048, 64), (k, i)), tg.view(y, (2048, 64), (k, j))
        # With `assemble_` here the slices would race, and `gram.reference` would say so.
        tg.atomic_(out, tg.matmul(xt, yt, trans_a=True, out_dtype=tg.float32), (i, j))
    return out


# Atomic adds come in any order, so the last bits of a float sum can vary. Small integers are exact.
random = np.random.default_rng(0)
x, y = (random.integers(-3, 4, (20_001, width)).astype(np.float32) for width in (70, 24))
np.testing.assert_array_equal(gram(x, y), x.astype(np.float64).T @ y)
print(gram.compile(x, y).explain())
print("It matches NumPy.")
