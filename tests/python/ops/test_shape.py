import numpy as np
import pytest

from fuzz.arrays import LAYOUTS, in_layout

from .harness import check_twins
from .numbers import random, with_edges

MOVES = [
    "tg.permute(x, (2, 0, 1))",
    "tg.reshape(x, (-1, 2, 5))",
    "tg.clone(x)",
    "tg.flip(x, (0, 2))",
    "tg.cat([x, x[:, :, 1:3]], 2)",
    "tg.triu(x, 1)",
    "tg.repeat_interleave(x, 2, 1)",
    ("tg.pad(x, (1, 2, 0, 1), 1)", "F.pad(x, (1, 2, 0, 1), value=1)"),
]

FORMS = [
    "x.permute(-1, 1, 0)",
    "tg.transpose(x, 0, -1)",
    "tg.transpose(x, 1, 1)",
    "tg.unsqueeze(x, 0)",
    "tg.unsqueeze(x, -1)",
    "tg.unsqueeze(x, 2)",
    "tg.squeeze(x[:1, :, :1])",
    "tg.squeeze(x[:1, :, :1], 2)",
    "tg.squeeze(x[:1, :, :1], (0, 1))",
    "x.reshape(-1)",
    "x.reshape(5, 12)",
    "x.mT.reshape(6, 10)",
    "x.reshape(4, 15).T.reshape(2, -1, 3)",
    "x.reshape(1, 3, 1, 2, 2, 1, 5, 1)",
    "x[0, 0, :1].reshape(())",
    "tg.flatten(x)",
    "tg.flatten(x, 1)",
    "tg.flatten(x, 0, -2)",
    ("tg.expand(x[:, :1], (2, -1, 4, 5))", "x[:, :1].expand(2, -1, 4, 5)"),
    "x[0, 0, 0].expand(2, 3)",
    "x[:1].expand(0, 4, 5)",
    ("tg.block_broadcast(x, 3)", "x[..., None].expand(3, 4, 5, 3)"),
    "tg.repeat_interleave(x, 3)",
    "tg.repeat_interleave(x, 1, -1)",
    "tg.repeat_interleave(x, 0, 0)",
    "x.flip(1)",
    "tg.flip(x, ())",
    "tg.cat([x])",
    "tg.cat([x, x[:0], x[1:]])",
    "tg.cat([x[:, k:] for k in range(5)] + [x + 1], -2)",
    "tg.cat([x, x.to(tg.int8), x > 0], 1)",
    "tg.stack([x, -x])",
    "tg.stack([x * k for k in range(6)], -1)",
    "tg.stack([x[0, 0, 0], x[1, 1, 1]])",
    "tg.split(x, 2, 2)",
    "tg.split(x, 9)",
    "tg.split(x, [1, 0, 3], dim=1)",
    "tg.chunk(x, 2, -1)",
    "tg.chunk(x, 3, 1)",
    "tg.chunk(x, 7)",
    *(f"tg.{op}(x, {diagonal})" for op in ["triu", "tril"] for diagonal in [-9, -1, 0, 4]),
    ("tg.triu(x, -(2**63))", "x"),
    ("tg.tril(x, 2**63 - 1)", "x"),
    ("tg.pad(x, ())", "x"),
    ("tg.pad(x, (0, 0, 0, 0, 2, 0))", "F.pad(x, (0, 0, 0, 0, 2, 0))"),
    ("tg.pad(x, (3, 0), -inf)", "F.pad(x, (3, 0), value=-inf)"),
]


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "float64"])
def test_moves_keep_every_bit(target, dtype):
    check_twins(target, MOVES, {"x": with_edges(dtype, (3, 4, 35))})


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_moves_from_every_layout(target, layout):
    check_twins(target, MOVES, {"x": in_layout(with_edges("int32", (3, 4, 35)), layout)})


def test_moves_with_run_time_sizes(target):
    for shape in [(3, 4, 35), (2, 5, 3), (70, 3, 67), (1, 1, 10), (0, 4, 5), (2, 0, 5)]:
        check_twins(target, MOVES, {"x": with_edges("float32", shape)}, dynamic=True)


def test_forms_of_arguments(target):
    check_twins(target, FORMS, {"x": random("float32", (3, 4, 5))})


def test_run_time_arguments(target):
    cases = [
        "x.reshape(n, -1)",
        "tg.tril(x, n - 3)",
        "x[:1].expand(n, -1)",
        "tg.repeat_interleave(x, n - 1, 1)",
        ("tg.pad(x, (n, 1, 0, n), n)", "F.pad(x, (n, 1, 0, n), value=n)"),
    ]
    for n in [2, 3, 1, 6]:
        check_twins(target, cases, {"x": random("int32", (4, 6)), "n": n})


def test_arguments_from_tensor_data(target):
    cases = [
        "tg.triu(x, n)",
        ("tg.pad(x, (n, 0))[:, :6].sum(0)[0]", "F.pad(x, (int(n), 0))[:, 0].sum()"),
        "tg.repeat_interleave(x, n, 0).sum(0)",
    ]
    for n in [2, 0]:
        check_twins(target, cases, {"x": random("int32", (4, 6)), "n": np.array(n)})


def test_zero_dims_and_empty(target):
    cases = [
        "tg.flatten(x)",
        "tg.squeeze(x)",
        "tg.squeeze(x, 0)",
        "tg.unsqueeze(x, -1)",
        "tg.transpose(x, 0, -1)",
        "tg.permute(x, ())",
        "tg.flip(x, (0,))",
        "tg.repeat_interleave(x, 2)",
        "x.reshape(1, -1)",
        "e.reshape(0, 7)",
        "e.reshape(-1, 3)",
        "tg.flatten(e)",
        "tg.cat([e, e], 1)",
        "tg.split(e, 2)",
        "tg.split(e, 0)",
        "tg.chunk(e, 3)",
        ("tg.pad(e, (0, 0, 1, 1), 5)", "tg.full((2, 3), 5.0)"),
    ]
    check_twins(target, cases, {"x": np.array(2, np.float32), "e": np.zeros((0, 3), np.float32)})


@pytest.mark.parametrize(
    "shapes",
    [((3, 1, 19), (4, 1)), ((), (5,)), ((), ()), ((0, 1), (1, 3)), ((2, 1) * 4, (1, 2) * 4)],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_broadcasting(target, shapes, dynamic):
    arguments = {"x": random("float32", shapes[0], 1), "y": random("float32", shapes[1], 2)}
    cases = ["x - y", "tg.where(x > y, y, x)", "tg.clamp(x, y, y + 1)"]
    check_twins(target, cases, arguments, dynamic=dynamic)


def test_one_function_broadcasts_differently_by_call(target):
    for rows in [(3, 3), (1, 3), (1, 1), (3, 1), (4, 4), (0, 1)]:
        x, y = (random("int32", (n, 5), seed) for seed, n in enumerate(rows))
        check_twins(target, ["x - y"], {"x": x, "y": y}, dynamic=True)
