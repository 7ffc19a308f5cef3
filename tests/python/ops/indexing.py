"""What the tests of gathers, scatters, scans and sorts share."""

import re

import numpy as np
import pytest

import tegula as tg

from . import definitions
from .fences import Fenced
from .harness import check, check_error, runners, twins


def by_rows(body, tensors, like):
    """`body(*tensors)`, in tiles of four rows. The results have the shapes and dtypes of `like`."""
    if not isinstance(tensors[0], tg.Tensor):
        return body(*tensors)
    outs = [tg.empty_like(model) for model in like]
    for i in tg.parallel(tensors[0].shape[0], step=4):
        results = body(*(tg.view(x, (4, *x.shape[1:]), corner(x, i)) for x in tensors))
        for out, tile in zip(outs, results, strict=True):
            tg.assemble_(out, tile, corner(out, i))
    return outs


def corner(x, row):
    return (row, *[0] * (x.ndim - 1))


def check_loops(target, cases, arguments, **options):
    """Checks the cases against `definitions`. A pair is a case and its twin."""
    arguments = {**arguments, "by_rows": by_rows}
    check(Fenced(target), twins(cases, arguments, definitions), arguments, **options)


def check_bad_index(target, code, arguments, bad, size):
    """The error names the op, the index and the size, and no memory nearby is written."""
    op = re.search(r"tg\.(?!clone)(\w+)", code)[1]
    for _, run in runners(Fenced(target), [code], False):
        with pytest.raises(
            IndexError, match=rf"\[{op}\] index {bad} is .* of size {size}\b"
        ) as error:
            run({**arguments, "by_rows": by_rows})
        assert isinstance(error.value, tg.Error)


def check_refused(target, code, error):
    arguments = {"x": np.ones((2, 3)), "i": np.zeros((2, 3), np.int64)}
    check_error(target, f"tg.{code}", error, code.partition("(")[0], arguments)


def indices_below(size, shape, seed=0, dtype=np.int64):
    return np.random.default_rng(seed).integers(0, size, shape).astype(dtype)


def kernel_count(function, *arguments):
    return len(tg.jit(function).compile(*arguments).kernels)
