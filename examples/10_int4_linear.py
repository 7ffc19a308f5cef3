"""A weight-only int4 linear layer: two weights to a byte, and a scale for each group of them."""

import numpy as np

import tegula as tg

GROUP = 64


@tg.jit
def pack(w: tg.Tensor) -> tuple[tg.Tensor, tg.Tensor]:
    scales = tg.maximum(w.reshape(w.shape[0], -1, GROUP).abs().amax(-1) / 7, 1e-30)
    q = tg.quantize(w, scales, dtype=tg.int4, block_size=GROUP)
    return tg.bitcast(q, tg.uint8), scales


@tg.jit
def int4_linear(x: tg.Tensor, packed: tg.Tensor, scales: tg.Tensor) -> tg.Tensor:
    """The weights are unpacked inside the product's kernel, and never stored as floats."""
    w = tg.dequantize(tg.bitcast(packed, tg.int4), scales, dtype=x.dtype, block_size=GROUP)
    y: tg.Tensor = tg.matmul(x, w, trans_b=True)
    return y


random = np.random.default_rng(0)
x, w = (random.standard_normal(shape, np.float32) for shape in ((5, 320), (333, 320)))
packed, scales = pack(w)  # once

plan = int4_linear.compile(x, packed, scales)
y = plan(x, packed, scales)

steps = scales.repeat(GROUP, -1)
np.testing.assert_allclose(y, x.astype(np.float64) @ (np.rint(w / steps) * steps).T, atol=1e-4)
error = np.linalg.norm(y - x @ w.T) / np.linalg.norm(y)
print(f"{len(plan.kernels)} kernel, and it matches NumPy")
print(
    f"{w.nbytes / (packed.nbytes + scales.nbytes):.1f}x smaller weights, {error:.1%} from float32"
)
