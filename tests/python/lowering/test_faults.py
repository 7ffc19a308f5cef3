"""Data that makes eager raise makes the lowering raise."""

import pytest
import torch
from torch.nn import functional

import tegula as tg
from lowering.lowered import calculate, lower
from tegula.torch.lowering.table import UnsupportedError

# Each takes a 3 x 3 matrix and three indices. With it are the values of an index that it refuses.
INDEXED = {
    "index": (lambda x, i: x[i], [3, -4]),
    "index_select": (lambda x, i: x.index_select(1, i), [3, -1]),
    "gather": (lambda x, i: x.gather(0, i[None]), [3, -1]),
    "take": (lambda x, i: x.take(i), [9, -10]),
    "embedding": (lambda x, i: functional.embedding(i, x), [3, -1]),
    "embedding_bag": (lambda x, i: functional.embedding_bag(i[None], x), [3, -1]),
    "index_put": (lambda x, i: x.index_put((i,), x), [3, -4]),
    "index_put, adding": (lambda x, i: x.index_put((i,), x, True), [3, -4]),
    "index_add": (lambda x, i: x.index_add(0, i, x), [3, -1]),
    "index_copy": (lambda x, i: x.index_copy(0, i, x), [3, -1]),
    "index_fill": (lambda x, i: x.index_fill(0, i, 2), [3, -4]),
    "scatter": (lambda x, i: x.scatter(0, i[None], x), [3, -1]),
    "scatter of a number": (lambda x, i: x.scatter(1, i[:, None], 1), [3, -1]),
    "scatter_add": (lambda x, i: x.scatter_add(0, i[None], x), [3, -1]),
    "scatter_reduce": (lambda x, i: x.scatter_reduce(0, i[None], x, "amax"), [3, -1]),
    "nll_loss": (lambda x, i: functional.nll_loss(x, i), [3, -1]),
    "nll_loss2d": (lambda x, i: functional.nll_loss(x[None, :, None], i[None, None]), [3, -1]),
    "multi_margin_loss": (lambda x, i: functional.multi_margin_loss(x, i), [3, -1]),
    "multilabel_margin_loss": (lambda x, i: functional.multilabel_margin_loss(x[0], i), [3, -2]),
    "max_unpool": (lambda x, i: functional.max_unpool1d(x[:1], i[None], 1), [3, -1]),
    "binary_cross_entropy": (lambda x, i: functional.binary_cross_entropy(i / 2, x[0]), [3, -1]),
    "floor_divide": (lambda x, i: 7 // i, [0]),
    "div, truncating": (lambda x, i: torch.div(i, i, rounding_mode="trunc"), [0]),
    "remainder": (lambda x, i: i % i, [0]),
    "fmod": (lambda x, i: i.fmod(i), [0]),
    "repeat_interleave": (lambda x, i: x.repeat_interleave(i, 0, output_size=4), [2, -1]),
}


@pytest.mark.parametrize("name", INDEXED)
def test_a_bad_integer_raises(name):
    function, refused = INDEXED[name]
    x, good = torch.rand(3, 3), torch.tensor([1, 2, 1])
    lowered = lower(function, x, good)
    lowered.reference(x, good)
    for bad in (torch.tensor([1, 2, value]) for value in refused):
        with pytest.raises((IndexError, RuntimeError)):
            function(x, bad)
        with pytest.raises(tg.Error):
            lowered.reference(x, bad)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0],
        lambda x: x.to(torch.complex64),
        lambda x: x.index_put((x > 0,), x.flatten()),
    ],
)
def test_what_cannot_be_lowered_exactly_is_refused(function):
    with pytest.raises(UnsupportedError):
        calculate(function, torch.ones(2, 2, 2))
