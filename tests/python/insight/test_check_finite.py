"""`tg.check_finite` names the first op that makes a NaN or an infinity."""

import math

import numpy as np
import pytest
import torch

import tegula as tg

X = np.array([[1, 2, 3], [4, -5, 300]], np.float32)


def in_tiles(x):
    out = tg.empty_like(x)
    for i in tg.parallel(x.shape[0]):
        out[i] = tg.sqrt(x[i])
    return out


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tg.log(x).sum(), r"\[log\] .* nan, at \[1, 1\] .* from log\(-5"),
        (lambda x: x.exp() / x.exp(), r"\[exp\] .* inf, at \[1, 2\] .* from exp\(300"),
        (lambda x: tg.where(x > 0, x.sqrt(), 0), r"\[sqrt\] .* nan"),
        (
            lambda x: x.to(tg.float16) * x.to(tg.float16),
            r"\[mul\] .* float16\[2, 3\] .* from cast\(90000",
        ),
        (lambda x: (x * 1e36).sum(-1) * 2, r"\[mul\] .* inf, at \[1\]"),
        (lambda x: (x.abs() * 1.13e36).sum(-1), r"\[sum\] .* inf, at \[1\] .* by add of 3"),
        (lambda x: (x.abs() * 1.13e36).cumsum(-1), r"\[cumsum\] .* inf, at \[1, 2\]"),
        (lambda x: (x * 1e34) @ x.T, r"\[matmul\] .* inf, at \[1, 1\]"),
        (lambda x: tg.where(x > 9, x, -math.inf).softmax(-1), r"\[softmax\] .* nan, at \[0, 0\]"),
        (in_tiles, r"\[sqrt\] .* nan, at \[1\]"),
    ],
)
def test_the_op_the_place_and_the_line_are_named(function, message):
    with tg.check_finite(), pytest.raises(FloatingPointError, match=message) as caught:
        tg.jit(function)(X)
    assert isinstance(caught.value, tg.NonFiniteError)
    assert "test_check_finite.py:" in str(caught.value)


def test_what_is_meant_or_passed_on_or_hidden_within_an_op_is_no_fault():
    @tg.jit
    def function(x):
        return tg.where(x > 0, x, -math.inf).softmax(-1), tg.sigmoid(-x), x @ x.T, x.sum(0)

    for x in (X, np.where(X == 2, np.nan, X).astype(np.float32)):
        with tg.check_finite():
            checked = function(x)
        np.testing.assert_equal(checked, function(x))


def test_nothing_is_written_and_the_check_ends_with_its_block():
    x, log_ = X.copy(), tg.jit(lambda x: tg.copy_(x, x.log()))
    with tg.check_finite(), pytest.raises(tg.NonFiniteError):
        log_(x)
    assert np.array_equal(x, X)
    assert np.isnan(log_(x)[1, 1])


def test_a_compiled_backward_names_the_line_of_the_model():
    x = torch.zeros(3, requires_grad=True)
    loss = torch.compile(lambda x: x.sqrt().sum(), backend="tegula")(x)
    with tg.check_finite(), pytest.raises(FloatingPointError, match=r"aten.div(.|\n)*finite.py:"):
        loss.backward()
