"""The tile kernels behind `scaled_dot_product_attention`, against PyTorch's formula in f64."""

import math

import pytest
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import tegula as tg
import tegula.torch
from tegula.torch.lowering import attention

from .checks import compiled, with_gradients


@tg.jit
def both_ways(dout, q, k, v, causal, mask, scale):
    options = {"attn_mask": mask, "scale": scale}
    out, log_totals = attention.attention(q, k, v, 0.0, causal, **options)
    return out, *attention.attention_backward(
        dout, q, k, v, out, log_totals, 0.0, causal, **options
    )


def exact(dout, q, k, v, causal, mask, scale):
    q, k, v = (x.double().requires_grad_() for x in (q, k, v))
    mask = None if mask is None else mask.double()
    with sdpa_kernel(SDPBackend.MATH):
        out = functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=True
        )
    return out.detach(), *torch.autograd.grad(out, (q, k, v), dout.double())


def masked(*shape):
    """With holes, a first tile that is all masked, and a row that is."""
    mask = torch.randn(shape).masked_fill(torch.rand(shape) < 0.3, -math.inf)
    mask[..., :64] = -math.inf if shape[-1] > 64 else mask[..., :64]
    mask[..., 1:2, :] = -math.inf
    return mask


@pytest.mark.parametrize(
    "dtype, error", [("float32", 1e-5), ("bfloat16", 3e-2), ("float64", 1e-13)]
)
@pytest.mark.parametrize(
    "queries, keys, causal, mask_shape",
    [
        (70, 70, True, None),
        (3, 130, True, None),
        (130, 5, True, None),
        (1, 67, False, None),
        (66, 70, False, (66, 70)),
        (5, 70, False, (2, 1, 1, 70)),
        (5, 9, False, (1, 4, 5, 1)),
        (1, 1100, False, (2, 4, 1, 1100)),
        (1, 600, False, (1, 600)),
        (260, 131, True, None),
    ],
)
def test_values_and_gradients(dtype, error, queries, keys, causal, mask_shape):
    dtype = getattr(torch, dtype)
    dout, q, k, v = (
        torch.randn(2, *size, 4).to(dtype) for size in [(4, queries)] * 2 + [(2, keys)] * 2
    )
    mask = masked(*mask_shape).to(dtype) if mask_shape else None
    arguments = (dout, q, k, v, causal, mask, 0.3 if causal else None)
    for actual, wanted in zip(both_ways.reference(*arguments), exact(*arguments), strict=True):
        assert actual.dtype == dtype
        assert (actual - wanted).abs().max() <= error * max(wanted.abs().max(), 1)


@pytest.mark.parametrize("unit", ["", "amx-model"])
@pytest.mark.parametrize("queries", [1, 300])
def test_tiles_outside_a_window_are_never_read(unit, queries, monkeypatch):
    monkeypatch.setenv("TEGULA_ISA", unit)
    dout, q, k, v = (
        torch.randn(1, *size, 40).bfloat16() for size in [(6, queries)] * 2 + [(2, 700)] * 2
    )
    gap = torch.arange(700 - queries, 700)[:, None] - torch.arange(700)
    mask = torch.zeros(gap.shape).masked_fill((gap < 0) | (gap >= 100), -math.inf).bfloat16()
    expected = exact(dout, q, k, v, False, mask, None)
    k[:, :, :256] = v[:, :, :256] = math.nan
    results = tg.jit(both_ways.__wrapped__)(dout, q, k, v, False, mask, None)
    for actual, wanted in zip(results, expected, strict=True):
        assert (actual - wanted).abs().max() <= 3e-2 * max(wanted.abs().max(), 1)


def test_one_compiled_kernel_serves_all_lengths():
    def attend(q, k, v, mask):
        return functional.scaled_dot_product_attention(q, k, v, mask > 0)

    ours = compiled(attend, dynamic=True)
    for turn, (queries, keys) in enumerate([(7, 9), (130, 200), (64, 64)]):
        results = []
        for function in (ours, attend):
            torch.manual_seed(turn)
            q, k, v = (torch.randn(2, 3, n, 16, requires_grad=True) for n in (queries, keys, keys))
            before = tg.stats()
            results.append(with_gradients(function, (q, k, v, masked(queries, keys))))
            assert turn == 0 or tg.stats()[:2] == before[:2]
        torch.testing.assert_close(*results, atol=2e-5, rtol=0)
    for graph in tegula.torch.report().graphs:
        (plan,) = graph.plans
        assert "_flash_attention_for_cpu" in plan.explain()
