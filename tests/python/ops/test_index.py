import itertools

import numpy as np
import pytest

from .harness import check, check_error, check_twins
from .numbers import random

LOWEST, HIGHEST = -(2**63), 2**63 - 1
BOUNDS = [LOWEST, -8, -7, -3, -1, 0, 2, 6, 7, HIGHEST]


def test_constant_indices(target):
    indices = [
        *["1", "-1", "1, -2", "2, 3, -5", "...", "()", "None", "..., None", "None, 1, None"],
        *["..., 2", "1, ..., 2", "0, 1, 2, ...", ":, None, ::2", "1:", ":-1", "-2:, 1:3", "2:1"],
        *["::-1", "..., ::-2", ":, 3:0:-2", "..., -100:100", "..., 100:-100:-3", "5:", "..., ::9"],
        *[f"..., ::{HIGHEST}", f"..., ::{LOWEST}", f"..., {LOWEST}:{HIGHEST}"],
    ]
    cases = [f"x[{index}]" for index in indices] + ["x[1:][::-1, 1:][0, ::2].T", "list(x[0])"]
    check_twins(target, cases, {"x": random("int32", (3, 4, 5))}, np)


def test_constant_indices_of_run_time_sizes(target):
    cases = ["x[-3:]", "x[-3:4]", "x[1:-1:2]", "x[4:-6:-1]", "x[::-3]"]
    for n in [9, 5, 2, 1, 0]:
        check_twins(target, cases, {"x": random("int32", n)}, np, dynamic=True)


@pytest.mark.parametrize("step", [1, 3, -1, -2, HIGHEST, LOWEST])
def test_run_time_slices(target, step):
    x = np.arange(7, dtype=np.int32)
    for a, b in itertools.product(BOUNDS, BOUNDS):
        check_twins(target, ["x[a:b:c]"], {"x": x, "a": a, "b": b, "c": step}, np)


@pytest.mark.parametrize("step", [1, -2])
def test_slices_from_tensor_data(target, step):
    x = 10 ** np.arange(7)
    for a, b in itertools.product(BOUNDS, BOUNDS):
        picked = x[a:b:step]
        code = f"y = x[a:b:{step}]; tg.sum(y * (1 + tg.arange(y.shape[0])))"
        expected = {code: np.sum(picked * (1 + np.arange(len(picked))))}
        check(target, expected, {"x": x, "a": np.array(a), "b": np.array(b)})


@pytest.mark.parametrize("kind", [int, np.int8, np.int64])
def test_run_time_integers(target, kind):
    x = random("float32", (4, 6))

    def arguments(i):
        return {"x": x, "i": i if kind is int else np.array(i, kind)}

    for i in [0, 3, -1, -4]:
        check_twins(target, ["x[i]", "x[i, i]", "x[:, i + 1]"], arguments(i), np)
    for i in [4, -5, *([] if kind is np.int8 else [LOWEST, HIGHEST])]:
        check_twins(target, ["x[i]"], arguments(0), np)
        check_error(target, "x[i]", IndexError, "index", arguments(i))


def test_huge_unsigned_index_does_not_wrap(target):
    arguments = {"x": random("float32", 4), "i": np.array(2**64 - 1, np.uint64)}
    check_error(target, "x[i]", IndexError, "index", arguments)


def test_indices_read_from_tensors(target):
    arguments = {"x": random("int64", (5, 6)), "at": np.array([2, 0, 4, 1], np.int32)}
    cases = ["x[at[at[0] - 2]]", "x[at[1] : at[2]].sum(0)", "x[:, tg.argmax(x[0])]"]
    check_twins(target, cases, arguments, np)
