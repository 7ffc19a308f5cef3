"""`explain` says what was fused, why kernels are apart, what they move and why it retraced."""

import re

import numpy as np
import pytest

import tegula as tg

X = np.ones((40, 300), np.float32)


def explain(function, *arguments):
    return tg.jit(function, dynamic=False).compile(*arguments).explain()


def test_the_ops_of_a_kernel_are_listed_by_line():
    def function(x):
        e = tg.exp(x)
        return e / e.sum(-1, keepdim=True)

    line = function.__code__.co_firstlineno
    listed = f"test_explain.py:{line + 1}: exp\n  test_explain.py:{line + 2}: sum, div\n"
    assert listed in explain(function, X)


def long_chain(x):
    for _ in range(70):
        x = x / x.sum(-1, keepdim=True)
    return x


def fenced(x):
    y = x + 1
    tg.depend([y])
    return y * 2


def tiled_second(x):
    y, out = x + 1, tg.empty_like(x)
    for i in tg.parallel(x.shape[0]):
        out[i] = y[i]
    return out


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.softmax(-1) @ x.T, "a matmul always does"),
        (lambda x: (x @ x.T).sum(-1), "a matmul's kernel takes in only what uses the product"),
        (lambda x: x / x.amax(1)[:320], "it needs the result of amax from other rows"),
        (
            lambda x: x.expand(9, 400, 320).exp().sum(),
            "it totals the partial results of a reduction",
        ),
        (lambda x: (x + 1, tg.arange(7) * 2), "it has neither data nor rows in common"),
        (long_chain, "the one that makes its input is as large as one may be"),
        (fenced, "nothing fuses across the check, loop, print or barrier"),
        (tiled_second, "it is a parallel loop"),
    ],
)
def test_each_later_kernel_says_why_it_is_apart(function, reason):
    text = explain(function, np.ones((400, 320), np.float32))
    reasons = re.findall("starts a new kernel because (.*)", text)
    assert len(reasons) == int(text.split()[0]) - 1
    assert reasons[0].startswith(reason)


def tiled_copy(x):
    out = tg.empty_like(x)
    for i in tg.parallel(x.shape[0], step=16):
        tg.assemble_(out, tg.view(x, (16, 300), (i, 0)), (i, 0))
    return out


@pytest.mark.parametrize(
    ("function", "elements"),
    [
        (lambda x: x.softmax(-1), 2 * X.size),
        (lambda x: x[:5] * x[7], 2 * 5 * 300 + 300),
        (lambda x: tg.index_select(x, 0, tg.arange(3) * 2), 2 * 3 * 300),
        (lambda x: x @ x.T, X.size + 40 * 40),
        (lambda x: tg.copy_(x, x + 1), 2 * X.size),
        (tiled_copy, 2 * X.size),
    ],
)
def test_the_bytes_moved_count_each_element_once(function, elements):
    assert f"moves {4 * elements} bytes" in explain(function, X)


def test_a_plan_says_why_the_function_was_traced_again():
    @tg.jit
    def function(x, power=2, eps=0.5):
        return x**power + eps if x.shape[0] > 2 else x + eps

    def why(*arguments):
        return function.compile(*arguments).explain().partition("traced again because ")[2]

    assert why(X) == why(X[:9], 2, 0.25) == ""
    assert "argument 0 must be float32, got float64" in why(X.astype(np.float64))
    assert "the argument 'power' has a new value" in why(X, 3)
    assert "where s0 is size 0 of argument 0" in why(X[:1], 3)
    assert "must have strides of the kinds [dense, dense], got [1, 300]" in why(X.T, 3)
