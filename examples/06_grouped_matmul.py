"""The experts of a mixture, each on its own rows. The row counts are data that the kernel reads."""

import numpy as np

import tegula as tg


@tg.jit
def grouped_matmul(x: tg.Tensor, w: tg.Tensor, counts: tg.Tensor) -> tg.Tensor:
    """x is [tokens, k], sorted by expert; w is [experts, k, n]; expert e has `counts[e]` tokens."""
    experts, k, n = w.shape
    out: tg.Tensor = tg.empty((x.shape[0], n), dtype=x.dtype)
    for e, j in tg.parallel((experts, n), step=(1, 128)):
        start = tg.sum(counts[:e])
        end = start + counts[e]
        # Slicing first makes the last tile end where the expert's rows do.
        rows, results = x[start:end], out[start:end]
        wt = tg.view(w[e], (k, 128), (0, j))
        for i in tg.loop(0, counts[e], 64):
            tg.assemble_(results, tg.view(rows, (64, k), (i, 0)) @ wt, (i, j))
    return out


random = np.random.default_rng(0)
w = random.standard_normal((5, 96, 200), np.float32)
for counts in (np.array([130, 0, 1, 64, 37]), np.array([0, 0, 300, 2, 9])):
    x = random.standard_normal((counts.sum(), 96), np.float32)
    parts = np.split(x.astype(np.float64), counts.cumsum()[:-1])
    expected = np.concatenate([part @ weights for part, weights in zip(parts, w, strict=True)])
    np.testing.assert_allclose(grouped_matmul(x, w, counts), expected, atol=1e-4)

print(grouped_matmul.compile(x, w, counts).explain())
print("It matches NumPy for any counts, from the one kernel.")
