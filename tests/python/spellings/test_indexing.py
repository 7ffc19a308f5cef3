"""Indexing by tensors, as the library of the arguments has it."""

import numpy as np
import pytest
import torch

import tegula as tg

VALUES = {
    "x": np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5),
    "i": np.int64([1, 0, -1]),
    "j": np.int32([[0], [1]]),
    "mask": np.array([[True, False, True], [False, False, True]]),
}
LIBRARIES = [np.array, torch.tensor]
INDICES = [
    *["i", ":, i", "..., i", "i, i", "j, i", ":, j, i", "i, :, i", ":, i, :, j", "None, i"],
    *["0, i", "0, :, i", ":, 0, i", ":, i, 0", ":, 0, :, i", ":, i, :, 0", "i, None, i"],
    *["1:, ::2, i", "i, ..., 2", "[1, 0]", ":, [0, 2], [1, 3]", "i[0], i", ":, i, ..., i, :", "[]"],
]


def both(statement, make):
    """The result and x afterwards: traced, and then plain."""
    scope = {}
    exec(f"def f(x, i, j, mask):\n    {statement}", scope)
    for function in (tg.jit(scope["f"]).reference, scope["f"]):
        arrays = [make(each) for each in VALUES.values()]
        yield np.asarray(function(*arrays)), np.asarray(arrays[0])


def assert_same(statement, make):
    for ours, theirs in zip(*both(statement, make), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("make", LIBRARIES)
@pytest.mark.parametrize("index", INDICES)
def test_reading_and_writing(index, make):
    assert_same(f"return x[{index}]", make)
    assert_same(f"x[{index}] = -1; return x", make)
    assert_same(f"x[{index}] *= 2; return x", make)


@pytest.mark.parametrize("make", LIBRARIES)
@pytest.mark.parametrize(
    "statement",
    [
        "x[mask] = 0",
        "x[x > 50] = 0.5",
        "x[mask] = x[0, 0] * 2",
        "x[:, mask[0], 1] = x[0, 0, 0] * 2",
        "x[..., x[0, 0] > 7] = x[1, 1, 1, 1] * 2",
        "x[:, i[:2]] = x[0, 0] * 2",
        "y = x[i]; y += 1",
    ],
)
def test_assignments(statement, make):
    assert_same(f"{statement}; return x", make)


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("return x[mask]", tg.InvalidTypeError, "tg.where"),
        ("x[mask] = x[0]", tg.InvalidTypeError, "one value for all"),
        ("x[mask, i] = 0", tg.InvalidTypeError, "one value for all"),
        ("x[:, mask] = 0", tg.OutOfRangeError, "does not fit dim 1"),
        ("return x[i + 1]", tg.OutOfRangeError, "index 2"),
        ("return x[[True, False]]", tg.InvalidTypeError, "must hold integers"),
    ],
)
def test_refusals(statement, error, words):
    with pytest.raises(error, match=rf"(?s){words}.*<string>:2"):
        next(both(statement, np.array))
