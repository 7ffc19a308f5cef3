"""Nucleus sampling with a seed for each row, so that a row's token never depends on its batch."""

import numpy as np

import tegula as tg


@tg.jit
def sample(logits: tg.Tensor, seeds: tg.Tensor, top_p: float, step: tg.Size) -> tg.Tensor:
    ranked, tokens = tg.sort(tg.softmax(logits, dim=-1), descending=True)
    reached = tg.cumsum(ranked, -1)
    # The nucleus ends with the first token that takes the total to `top_p`.
    last = tg.minimum((reached < top_p).sum(-1, keepdim=True), logits.shape[1] - 1)
    draw = tg.uniform((logits.shape[0], 1), seeds, (step, 0)) * tg.gather(reached, 1, last)
    rank = tg.minimum((reached <= draw).sum(-1, keepdim=True), last)
    chosen: tg.Tensor = tg.gather(tokens, 1, rank)
    return chosen[:, 0]


chances = np.array([0.05, 0.4, 0.02, 0.3, 0.08, 0.15])
logits = np.tile(np.log(chances).astype(np.float32), (20_000, 1))
seeds = np.arange(20_000)
tokens = sample(logits, seeds, 0.8, 0)

nucleus = np.where(chances >= 0.15, chances, 0)
np.testing.assert_allclose(
    np.bincount(tokens, minlength=6) / 20_000, nucleus / nucleus.sum(), rtol=0.05
)
np.testing.assert_array_equal(sample(logits[:50], seeds[700:750], 0.8, 0), tokens[700:750])
assert (sample(logits, seeds, 0.8, 1) != tokens).any()
print(sample.compile(logits, seeds, 0.8, 0).explain())
print("It matches NumPy's shares, in any batch.")
