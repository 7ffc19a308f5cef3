"""Causal, grouped-query attention as one kernel that never stores the scores."""

import math

import numpy as np

import tegula as tg

TILE = 64


@tg.jit
def attention(q: tg.Tensor, k: tg.Tensor, v: tg.Tensor) -> tg.Tensor:
    """q is [heads, length, d]. k and v have fewer heads, each serving a group of q's."""
    heads, length, d = q.shape
    group = heads // k.shape[0]
    tg.check(group * k.shape[0] == heads, "the heads of k must divide those of q")
    tg.check(k.shape[1] == length, "q and k differ in length")
    tg.check(v.shape[1] == length, "q and v differ in length")
    out: tg.Tensor = tg.empty(q.shape, dtype=q.dtype)
    for h, i in tg.parallel((heads, length), step=(1, TILE)):
        qt = tg.view(q[h], (TILE, d), (i, 0))
        # For each query: the largest score so far, the sum of the weights, and the weighted values.
        top = tg.full((TILE, 1), -math.inf)
        total, acc = tg.zeros((TILE, 1)), tg.zeros((TILE, d))
        # Later tiles have more to do. Threads take them as they come free.
        for j in tg.loop(0, i + TILE, TILE):
            kt = tg.view(k[h // group], (TILE, d), (j, 0))
            vt = tg.view(v[h // group], (TILE, d), (j, 0))
            s = tg.matmul(qt, kt, trans_b=True, out_dtype=tg.float32, scale=d**-0.5)
            with tg.when(j == i):
                place = tg.arange(TILE, dtype=tg.int32)
                s[...] = tg.where(place <= place[:, None], s, -math.inf)
            new_top = tg.maximum(top, tg.amax(s, dim=-1, keepdim=True))
            p, decay = tg.exp(s - new_top), tg.exp(top - new_top)
            total[...] = total * decay + tg.sum(p, dim=-1, keepdim=True)
            acc[...] = tg.matmul(tg.cast(p, v.dtype), vt, acc=acc * decay, out_dtype=tg.float32)
            top[...] = new_top
        tg.assemble_(out[h], tg.cast(acc / total, q.dtype), (i, 0))
    return out


random = np.random.default_rng(0)
q, k, v = (random.standard_normal((heads, 150, 80), np.float32) for heads in (6, 2, 2))

scores = q.astype(np.float64) @ k.repeat(3, 0).transpose(0, 2, 1) / math.sqrt(80)
weights = np.tril(np.exp(scores))
expected = weights / weights.sum(-1, keepdims=True) @ v.repeat(3, 0)

np.testing.assert_allclose(attention(q, k, v), expected, atol=1e-5)
print(attention.compile(q, k, v).explain())

# This also finds iterations that race, and reads of what was never written.
attention.verify(q, k, v)
print("It matches NumPy, and the calculator.")
