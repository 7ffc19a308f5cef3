"""An MXFP8 linear layer: 8-bit floats, with one power-of-two scale for each 32 of them."""

import numpy as np

import tegula as tg


@tg.jit
def mxfp8_linear(x: tg.Tensor, w: tg.Tensor, w_scales: tg.Tensor, bias: tg.Tensor) -> tg.Tensor:
    """One kernel quantises the activations. The other widens both sides a tile at a time."""
    q, scales = tg.quantize_mx(x, scale_rounding="ceil")
    y: tg.Tensor = tg.matmul_mx(q, scales, w, w_scales, trans_b=True, trans_b_scale=True, bias=bias)
    return y


random = np.random.default_rng(0)
x, w, bias = (random.standard_normal(shape, np.float32) for shape in ((201, 300), (333, 300), 333))
w_q, w_scales = tg.quantize_mx(w, scale_rounding="ceil")  # once; these are ml_dtypes arrays

plan = mxfp8_linear.compile(x, w_q, w_scales, bias)
y = plan(x, w_q, w_scales, bias)

x_seen, w_seen = (
    q.astype(np.float64) * scales.astype(np.float64).repeat(32, -1)[:, :300]
    for q, scales in (tg.quantize_mx(x, scale_rounding="ceil"), (w_q, w_scales))
)
np.testing.assert_allclose(y, x_seen @ w_seen.T + bias, atol=1e-4)
error = np.linalg.norm(y - (x @ w.T + bias)) / np.linalg.norm(y)
print(f"{len(plan.kernels)} kernels, and it matches NumPy")
print(f"{w.nbytes / (w_q.nbytes + w_scales.nbytes):.1f}x smaller weights, {error:.1%} from float32")
