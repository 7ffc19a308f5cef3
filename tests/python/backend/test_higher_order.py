"""`torch.cond` and `flex_attention` run in the plan."""

import math

import pytest
import torch
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    flex_attention,
)

import tegula.torch

from .checks import check, compiled, plan_counts


def choose(x, w, ids):
    def project(x):
        return (x @ w).relu(), x.sum(0)

    def look_up(x):
        inner = torch.cond(x[0, 0] > 0, torch.sin, torch.cos, (x,))
        return inner * w[ids].sum(), x.amax(0)

    y, total = torch.cond(x.sum() > 0, project, look_up, (x,))
    return y + total


@pytest.mark.parametrize("dynamic", [False, True])
def test_cond_runs_just_one_branch(dynamic):
    run, w = compiled(choose, dynamic=dynamic), torch.randn(7, 7)
    for shift, ids in ((3, [99]), (-3, [2])):
        x, ids = torch.randn(5, 7) + shift, torch.tensor(ids)
        torch.testing.assert_close(run(x, w, ids), choose(x, w, ids))
    assert plan_counts(tegula.torch.report()) == [1]


@pytest.mark.parametrize("shift", [3, -3])
def test_cond_has_gradients(shift):
    def gated(x, w):
        return torch.cond(x.sum() > 0, lambda: (x @ w).tanh(), lambda: x * x)

    check(gated, (torch.randn(5, 7) + shift).requires_grad_(), torch.randn(7, 7).requires_grad_())


def test_a_branch_that_cannot_be_lowered_is_named():
    def either(x):
        return torch.cond(x.sum() > 0, lambda: torch.linalg.det(x), lambda: x.sum())

    (fallback,) = check(either, torch.rand(3, 3), strict=False).fallbacks
    assert fallback.op == "cond" and "det" in fallback.reason


def exact(q, k, v, scores_of, is_seen):
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q.double() @ k.mT / math.sqrt(q.shape[3])
    b, h, i, j = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    scores = scores_of(scores, b, h, i, j).masked_fill(~is_seen(b, h, i, j), -math.inf)
    return scores.softmax(-1).nan_to_num() @ v, scores.logsumexp(-1)


@torch.no_grad()
@pytest.mark.parametrize(
    ("dtype", "block", "error"), [(torch.float32, 128, 1e-5), (torch.bfloat16, (48, 80), 3e-2)]
)
def test_flex_attention_with_score_and_mask_functions(dtype, block, error):
    q, k, v = (torch.randn(2, *size, 16).to(dtype) for size in [(4, 150), (2, 301), (2, 301)])
    slopes, bias = torch.rand(4), torch.randn(2, 451)
    documents = torch.arange(301) // 140

    def scores_of(score, b, h, i, j):
        return 5 * torch.tanh(score / 5) - slopes[h] * (i - j).abs() / 50 + bias[b, i - j + 300]

    def is_seen(b, h, i, j):
        return (documents[i + 151] == documents[j]) & (j <= i + 151) & (i != 7)

    mask = create_block_mask(is_seen, None, None, 150, 301, device="cpu", BLOCK_SIZE=block)
    options = {"block_mask": mask, "enable_gqa": True}
    y = compiled(flex_attention)(q, k, v, scores_of, **options)
    torch.testing.assert_close(
        y.double(), exact(q, k, v, scores_of, is_seen)[0], rtol=0, atol=error
    )
    assert plan_counts(tegula.torch.report()) == [1]


@torch.no_grad()
def test_flex_attention_in_float64_with_quotients_and_a_constant_index():
    q, k, v = torch.randn(3, 1, 2, 40, 8, dtype=torch.float64)
    bias = torch.randn(2, 40, 40, dtype=torch.float64)

    def scores_of(score, b, h, i, j):
        return torch.where(i // 8 == j // 8, score + bias[1, i, j], -math.inf)

    expected = exact(q, k, v, scores_of, lambda b, h, i, j: i >= 0)[0]
    torch.testing.assert_close(compiled(flex_attention)(q, k, v, scores_of), expected)


@torch.no_grad()
def test_flex_attention_visits_only_the_listed_blocks():
    q, k, v = torch.randn(3, 1, 2, 64, 8)
    counts, columns = torch.tensor([[[1, 2]]]).int(), torch.tensor([[[[1, 0], [0, 1]]]]).int()
    mask = BlockMask.from_kv_blocks(counts, columns, BLOCK_SIZE=32)
    run = compiled(flex_attention)
    y, more = run(q, k, v, block_mask=mask, return_aux=AuxRequest(lse=True))
    expected = exact(q, k, v, lambda s, *_: s, lambda b, h, i, j: (i >= 32) | (j >= 32))
    torch.testing.assert_close((y, more.lse), tuple(x.float() for x in expected))
    plain = torch.nn.functional.scaled_dot_product_attention(q, k, v)
    torch.testing.assert_close(run(q, k, v), plain)
