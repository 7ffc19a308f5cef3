import inspect

import numpy as np

import tegula as tg

from .harness import check, check_twins
from .numbers import random

TAKE_NO_TENSOR_FIRST = {"full", "zeros", "ones", "empty", "arange", "cat", "stack", "combine"}
TAKE_NO_TENSOR_FIRST |= {"uniform", "depend", "topk_merge", "associative_scan", "reduce"}


def test_ops_are_methods(target):
    methods = {name for name in tg._core.ops if inspect.getattr_static(tg.Tensor, name, None)}
    assert set(tg._core.ops) - methods == TAKE_NO_TENSOR_FIRST
    cases = [
        "x.abs().add(1, alpha=2).clamp(max=4).to(tg.int32)",
        "x.amax(dim=1, keepdim=True)",
        "x.argmin(axis=0, keepdims=True)",
        "x.masked_fill(x < 0, 0).tril()",
        ("x.flip(axis=0)", "x.flip(0)"),
        ("x.to(np.int8)", "x.to(tg.int8)"),
        "x.to(torch.int16).float()",
        "x.to(x > 0)",
    ]
    check_twins(target, cases, {"x": random("float32", (3, 5))})


def test_attributes(target):
    x = random("int16", (2, 3, 4))
    expected = {
        "x.shape, x.valid_shape, x.size()": (x.shape,) * 3,
        "x.ndim, x.numel(), x.size(1), x.size(-1), len(x)": (3, 24, 3, 4, 2),
        "x[0, 0, 0].shape, x[0, 0, 0].numel()": ((), 1),
        "x.dtype == tg.int16, x.dtype == np.int16, x.dtype == tg.int32": (True, True, False),
        "x.T": x.T,
        "x.mT": x.swapaxes(1, 2),
    }
    check(target, expected, {"x": x}, dynamic=True)


def test_operators(target):
    signs = ["+", "-", "*", "//", "%", "**", "&", "|", "^", "<<", ">>"]
    signs += ["==", "!=", "<", "<=", ">", ">="]
    cases = [f"{a} {sign} {b}" for sign in signs for a, b in [("x", "y"), ("x", 3), (3, "y")]]
    cases += ["-x", "+x", "~x", "abs(x)", "x / y"]
    x = random("int32", 37)
    check_twins(target, cases, {"x": x, "y": np.abs(x[::-1]) % 5 + 1})
