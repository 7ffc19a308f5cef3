"""`tg.nn.attention` against its formula in float64."""

import math

import numpy as np
import pytest
import torch

import tegula as tg
from gpu_calls import tensors_on_gpu


def exact(q, k, v, mask=None, causal=False, window=None, scale=None, softcap=None):
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    lag = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    is_seen = ((lag >= 0) | (not causal)) & (lag.abs() < (window or math.inf))
    if mask is not None and mask.dtype == torch.bool:
        is_seen = is_seen & mask
    elif mask is not None:
        scores = scores + mask
    is_blind = ~is_seen.any(-1, keepdim=True)
    scores = scores.masked_fill(~is_seen & ~is_blind, -math.inf)
    lse = scores.logsumexp(-1, keepdim=True).masked_fill(is_blind, -math.inf)
    return scores.softmax(-1).masked_fill(is_blind, 0) @ v, lse[..., 0]


def tensors_for(queries, keys, dtype=torch.float32):
    torch.manual_seed(queries + keys)
    shapes = [(2, 4, queries, 8), (2, 2, keys, 8), (2, 2, keys, 5), (2, 4, queries, 5)]
    return [torch.randn(shape).to(dtype) for shape in shapes]


@tg.jit
def both_ways(q, k, v, dy, mask, options):
    y, lse = tg.nn.attention(q, k, v, mask, **options, outputs={"y", "lse"})
    fields = {"dq", "dk", "dv", *["dmask"] * (mask is not None and mask.dtype != tg.bool)}
    gradients = tg.nn.attention_backward(dy, q, k, v, y, lse, mask, **options, outputs=fields)
    return y, lse, *(each for each in gradients if each is not None)


def expected_both_ways(q, k, v, dy, mask, options):
    inputs = [
        x if x is None or x.dtype == torch.bool else x.double().requires_grad_()
        for x in (q, k, v, mask)
    ]
    y, lse = exact(*inputs, **options)
    wanted = [x for x in inputs if x is not None and x.requires_grad]
    return y, lse, *torch.autograd.grad(y, wanted, dy.double())


def check(run, arguments, error):
    for actual, wanted in zip(run(*arguments), expected_both_ways(*arguments), strict=True):
        largest = wanted.nan_to_num(0, 0, 0).abs().max().item()
        torch.testing.assert_close(actual.double(), wanted, rtol=0, atol=error * max(largest, 1))


CASES = {
    "window": (150, 150, None, {"causal": True, "window": 70}),
    "window of one": (70, 70, None, {"causal": True, "window": 1}),
    "window both ways": (200, 131, None, {"window": 30}),
    "huge window": (5, 70, None, {"window": 2**40}),
    "soft cap": (66, 70, None, {"softcap": 1.5, "scale": 0.9, "causal": True}),
    "bools": (70, 130, ("bool", (2, 1, 70, 130)), {}),
    "bools for keys": (3, 70, ("bool", (70,)), {"causal": True}),
    "bias": (66, 70, ("float", (4, 66, 1)), {"softcap": 2.0}),
    "one query": (1, 1100, ("bool", (2, 4, 1, 1100)), {"softcap": 2.0}),
    "one query, bias": (1, 70, ("float", (1, 70)), {}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-13), (torch.bfloat16, 3e-2)])
def test_values_and_gradients(case, dtype, error):
    queries, keys, mask, options = CASES[case]
    tensors = tensors_for(queries, keys, dtype)
    if mask is not None:
        kind, shape = mask
        mask = torch.randn(shape).to(dtype) if kind == "float" else torch.rand(shape) < 0.6
        if kind == "bool":
            mask[..., :2] = mask[..., 512:1024] = False
    check(both_ways.reference, [*tensors, mask, options], error)


@pytest.mark.parametrize("place", ["cpu", pytest.param("gpu", marks=pytest.mark.cuda)])
def test_the_kernels_with_every_option(place):
    options = {"causal": True, "window": 90, "softcap": 3.0, "scale": 0.5}
    arguments = [*tensors_for(133, 133), torch.randn(1, 4, 133, 133), options]
    check(both_ways if place == "cpu" else tensors_on_gpu(both_ways), arguments, 1e-5)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 3e-2)])
def test_one_query_in_a_long_cache_that_is_partly_filled(dtype, error):
    attend = tg.jit(lambda q, k, v, mask: tg.nn.attention(q, k, v, mask), dynamic=True)
    torch.manual_seed(0)
    for slots, filled in (
        (4999, 4999),
        (4999, 1300),
        (300, 257),
        (20011, 9000),
        (20011, 20011),
        (20011, 1),
    ):
        q, k, v = (torch.randn(1, *shape, 64).to(dtype) for shape in [(6, 1), *[(2, slots)] * 2])
        mask = torch.arange(slots) < filled
        expected = exact(q.double(), k.double(), v.double(), mask)[0]
        limit = error * expected.abs().max().item()
        torch.testing.assert_close(attend(q, k, v, mask).double(), expected, rtol=0, atol=limit)


def test_autograd_reaches_a_bias():
    *inputs, dy = tensors_for(5, 9)
    inputs = [x.requires_grad_() for x in (*inputs, torch.randn(4, 1, 9))]
    y = tg.nn.attention(*inputs, window=3)
    expected = expected_both_ways(
        *(x.detach() for x in inputs[:3]), dy, inputs[3].detach(), {"window": 3}
    )
    actual = y, *torch.autograd.grad(y, inputs, dy)
    torch.testing.assert_close(actual, tuple(x.float() for x in expected[:1] + expected[2:]))


def test_without_keys_the_result_is_zeros():
    q, k, v, _ = (x.numpy() for x in tensors_for(1, 0))
    y, lse = tg.nn.attention.reference(q, k, v, outputs={"y", "lse"})
    assert y.shape == (2, 4, 1, 5) and not y.any() and (lse == -np.inf).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": np.ones((4, 3, 8), np.float32)}, r"q must be \[batch, heads, length, d\]"),
        ({"q": np.ones((2, 3, 3, 8), np.float32)}, "heads of k .* must divide"),
        ({"k": np.ones((2, 2, 4, 7), np.float32)}, "k must have shape"),
        ({"v": np.ones((2, 2, 5, 5), np.float32)}, "v must have shape"),
        ({"v": np.ones((2, 2, 4, 5), np.float16)}, "v must be float32"),
        ({"mask": np.ones((4, 4), bool)}, "mask must broadcast"),
        ({"mask": np.ones((3, 4), np.int32)}, "mask must be bool or float32"),
        ({"window": 0}, "window must be at least 1"),
        ({"softcap": -1.0}, "softcap must be positive"),
    ],
)
def test_errors(change, message):
    arguments = {name: x.numpy() for name, x in zip("qkv", tensors_for(3, 4), strict=False)}
    with pytest.raises(tg.Error, match=message):
        tg.nn.attention(**arguments | change)
