"""One decoding step over a paged KV cache: write the new token, then attend to all so far."""

import math

import numpy as np

import tegula as tg

PAGE = 16
TILE = 64


@tg.jit
def decode(
    q: tg.Tensor,
    new: tuple[tg.Tensor, tg.Tensor],
    caches: tuple[tg.Tensor, tg.Tensor],
    table: tg.Tensor,
    lengths: tg.Tensor,
) -> tg.Tensor:
    """q is [batch, kv heads, group, d], each of `new` is [batch, kv heads, d], and each cache is
    [pages, PAGE, kv heads, d]. Sequence b has `lengths[b]` earlier tokens, on the pages `table[b]`.
    """
    batch, heads, group, d = q.shape
    slots = tg.gather(table, 1, lengths[:, None] // PAGE) * PAGE + lengths[:, None] % PAGE
    for cache, token in zip(caches, new, strict=True):
        tg.scatter_update_(cache, slots, token[:, None], dim=1, paged=True, unique=True)

    out: tg.Tensor = tg.empty(q.shape, dtype=q.dtype)
    for b, h in tg.parallel((batch, heads)):
        qt = tg.view(q[b, h], (group, d), (0, 0))
        top = tg.full((group, 1), -math.inf)
        total, acc = tg.zeros((group, 1)), tg.zeros((group, d))
        for j in tg.loop(0, lengths[b] + 1, TILE):
            # The last tile is ragged, so entries of the table past the end are never looked at.
            positions = tg.view(tg.arange(TILE) + j, (TILE,), (0,), valid_shape=lengths[b] + 1 - j)
            kt, vt = (
                tg.paged_gather(cache[:, :, h], positions, table[b], PAGE, dim=1, paged=True)
                for cache in caches
            )
            s = tg.matmul(qt, kt, trans_b=True, out_dtype=tg.float32, scale=d**-0.5)
            new_top = tg.maximum(top, tg.amax(s, dim=-1, keepdim=True))
            p, decay = tg.exp(s - new_top), tg.exp(top - new_top)
            total[...] = total * decay + tg.sum(p, dim=-1, keepdim=True)
            acc[...] = tg.matmul(tg.cast(p, q.dtype), vt, acc=acc * decay, out_dtype=tg.float32)
            top[...] = new_top
        out[b, h] = acc / total
    return out


random = np.random.default_rng(0)
lengths = np.array([0, 15, 16, 150])
table = np.full((4, 10), -1)
free_pages = iter(random.permutation(20))
for row, length in zip(table, lengths, strict=True):
    row[: length // PAGE + 1] = [next(free_pages) for _ in range(length // PAGE + 1)]
q = random.standard_normal((4, 2, 4, 64), np.float32)
new = tuple(random.standard_normal((2, 4, 2, 64), np.float32))
caches = tuple(random.standard_normal((2, 20, PAGE, 2, 64), np.float32))
before = [cache.astype(np.float64) for cache in caches]

out = decode(q, new, caches, table, lengths)

for b, length in enumerate(lengths):
    k, v = (
        np.concatenate([cache[table[b]].reshape(-1, 2, 64)[:length], token[b, None]])
        for cache, token in zip(before, new, strict=True)
    )
    weights = np.exp(np.einsum("hgd,thd->hgt", q[b], k) / 8)
    expected = np.einsum("hgt,thd->hgd", weights / weights.sum(-1, keepdims=True), v)
    np.testing.assert_allclose(out[b], expected, atol=1e-5)
print(decode.compile(q, new, caches, table, lengths).explain())
print("It matches NumPy.")
