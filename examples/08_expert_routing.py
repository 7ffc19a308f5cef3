"""Mixture-of-experts routing: softmax, the best few, and their weights, as one kernel."""

import numpy as np

import tegula as tg


@tg.jit
def route(logits: tg.Tensor, k: int) -> tuple[tg.Tensor, tg.Tensor]:
    weights, experts = tg.topk(tg.softmax(logits, dim=-1), k)
    return weights / weights.sum(-1, keepdim=True), experts


logits = np.random.default_rng(0).standard_normal((1000, 256), np.float32)
weights, experts = route(logits, 8)

np.testing.assert_array_equal(experts, np.argsort(-logits, kind="stable")[:, :8])
chosen = np.exp(np.take_along_axis(logits, experts, -1).astype(np.float64))
np.testing.assert_allclose(weights, chosen / chosen.sum(-1, keepdims=True), rtol=1e-5)
print(route.compile(logits, 8).explain())
print("It matches NumPy.")
