"""Scans and reductions by a user's combiner, and the ops that are made of them."""

import re

import numpy as np
import pytest
import torch

import tegula as tg

from .fences import Fenced
from .harness import Near, check, check_twins, runners
from .indexing import by_rows, kernel_count
from .numbers import random

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LONG = 16384 + 200
"""Rows of this length are scanned in chunks."""


def linear(left, right):
    return left[0] * right[0], left[1] * right[0] + right[1]


def last_marked(left, right):
    return tg.where(right[1], right[0], left[0]), left[1] | right[1]


def first_largest(left, right):
    wins = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
    return tg.where(wins, left[0], right[0]), tg.where(wins, left[1], right[1])


def moments(left, right):
    """Welford's count, mean and sum of squared deviations. It commutes only up to rounding."""
    count, gap = left[0] + right[0], right[1] - left[1]
    share = right[0] / tg.maximum(count, 1)
    return count, left[1] + gap * share, left[2] + right[2] + gap * gap * left[0] * share


def log_add(left, right):
    return tg.maximum(left, right) + tg.log1p(tg.exp(-tg.abs(left - right)))


def scan_linear(a, b, dim, reverse=False):
    return tg.associative_scan(linear, (a, b), dim, reverse=reverse)[1]


NAMES = {
    each.__name__: each
    for each in (linear, last_marked, first_largest, moments, log_add, scan_linear, by_rows)
}


def recurrence(a, b, dim, reverse=False):
    """h[t] = a[t] * h[t - 1] + b[t], a step at a time, in the dtype of b."""
    h = b.copy()
    a, steps = (np.moveaxis(x, dim, 0)[:: -1 if reverse else 1] for x in (a, h))
    for t in range(1, len(steps)):
        steps[t] += steps[t - 1] * a[t]
    return h


def decays(shape, dtype="float32"):
    return np.random.default_rng(7).uniform(0.2, 1, shape).astype(dtype)


@pytest.mark.every_isa
def test_a_scan_joins_in_order_along_any_dim(target):
    a, b = decays((3, 37, 70)), random("float32", (3, 37, 70))
    expected = {
        f"scan_linear(a, b, {dim}, {reverse})": recurrence(a, b, dim, reverse)
        for dim, reverse in [(0, False), (1, False), (-1, False), (1, True), (2, True)]
    }
    expected["tg.associative_scan(linear, (a, b), 2)"] = a.cumprod(2), recurrence(a, b, 2)
    check(Fenced(target), expected, {**NAMES, "a": a, "b": b})


def test_any_size_takes_the_same_kernels(target):
    for shape in [(5, 9), (0, 4), (4, 0), (1, 1), (1, 33), (70, 1), (17, 64), (67, 65)]:
        a, b = decays(shape, "float64"), random("float64", shape)
        i = random("int64", shape)
        expected = {
            "scan_linear(a, b, 0)": recurrence(a, b, 0),
            "scan_linear(a, b, 1, True)": recurrence(a, b, 1, True),
            "tg.reduce(tg.add, i, 1, 7)": i.sum(1) + 7,
            "tg.reduce(tg.add, i, 0, 7, keepdim=True)": i.sum(0, keepdims=True) + 7,
        }
        check(Fenced(target), expected, {**NAMES, "a": a, "b": b, "i": i}, dynamic=True)


def test_mixed_dtypes_and_a_lone_tensor(target):
    x, marks = random("bfloat16", (4, 50)), random("bool", (4, 50))
    places = np.maximum.accumulate(np.where(marks, np.arange(50), 0), 1)
    small = random("int8", (4, 50))
    rounded = x.copy()
    for t in range(1, 50):
        rounded[:, t] += rounded[:, t - 1]
    expected = {
        "tg.associative_scan(last_marked, (x, marks), 1)": (
            np.take_along_axis(x, places, 1),
            np.logical_or.accumulate(marks, 1),
        ),
        "tg.associative_scan(tg.add, x, 1)": rounded,
        "tg.associative_scan(tg.mul, small | 1, 0)": np.cumprod(small | 1, 0, np.int8),
        "tg.associative_scan(lambda l, r: l, [small], 1)": [small[:, [0] * 50]],
        "tg.associative_scan(tg.add, small[0, 0], 0)": small[0, 0],
    }
    check(target, expected, {**NAMES, "x": x, "marks": marks, "small": small})


def test_a_combiner_may_use_run_time_numbers_and_0_d_tensors(target):
    x = random("float32", (3, 40))
    for decay in (0.5, 0.3):
        h = recurrence(np.full_like(x, decay), x, 1)
        codes = [
            "tg.associative_scan(lambda l, r: l * decay + r, x, 1)",
            "tg.associative_scan(lambda l, r: l * tg.amax(held) + r, x.T, 0).T",
        ]
        arguments = {"x": x, "decay": decay, "held": np.float32([0, decay])}
        check(target, dict.fromkeys(codes, h), arguments)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_long_rows_bits_depend_on_nothing_else(target, threads, reverse):
    threads(2)
    a, b = 1 - decays((17, LONG)) / 50, random("float32", (17, LONG))
    if target.is_simulated:
        a, b = a[:2], b[:2]
    codes = [
        f"scan_linear(a, b, 1, {reverse})",
        f"scan_linear(a[:1], b[:1], 1, {reverse})",
        f"scan_linear(columns[0], columns[1], 0, {reverse}).T",
        f"by_rows(lambda a, b: [scan_linear(a, b, 1, {reverse})], [a, b], [a])[0]",
    ]
    arguments = {**NAMES, "a": a, "b": b, "columns": np.stack([a.T[:, :2], b.T[:, :2]]).copy()}
    results = [y for _, run in runners(target, codes, False) for y in run(arguments).values()]
    for y in results:
        np.testing.assert_array_equal(y, results[0][: len(y)])
    exact = recurrence(np.float64(a), np.float64(b), 1, reverse)
    # Each step rounds a product and a sum, and those errors fade as the terms do.
    sizes = recurrence(np.float64(a), abs(np.float64(b)), 1, reverse)
    bound = 2 * np.finfo("float32").eps * recurrence(np.float64(a), sizes, 1, reverse)
    assert np.all(abs(results[0] - exact) <= bound)


def test_a_length_that_comes_from_data_keeps_the_order(target):
    a, b = decays(LONG), random("float32", LONG)
    for length in (300, LONG):
        codes = [
            f"scan_linear(a[:{length}], b[:{length}], 0)",
            f"scan_linear(*(tg.view(x, ({LONG},), (0,), valid_shape=(n[0],)) for x in ab), 0)",
        ]
        arguments = {**NAMES, "a": a, "b": b, "ab": (a, b), "n": np.array([length])}
        for _, run in runners(target, codes, False):
            known, found = run(arguments).values()
            np.testing.assert_array_equal(found[:length], known)


def test_in_tiles_in_place_and_beside_other_routines(target):
    a, b = decays((9, 50)), random("float32", (9, 50))
    h, i = recurrence(a, b, 1), random("int32", (9, 50)) % 5
    running = "tg.associative_scan(tg.maximum, i, 1)"
    top = np.maximum.accumulate(i, 1)
    expected = {
        "by_rows(lambda a, b: [scan_linear(a, b, 1)], [a, b], [a])[0]": h,
        "by_rows(lambda i: [tg.reduce(tg.add, i, 1, 0)], [i], [i[:, 0]])[0]": i.sum(1, np.int32),
        "tg.compact(scan_linear(a[:4], tg.view(b, (4, 50), (7, 3)), 1))": (
            recurrence(a[:2, :47], b[7:, 3:], 1)
        ),
        "y = tg.clone(b); y[...] = scan_linear(a, y, 1); y": h,
        "y = tg.clone(b); y[:, ::-1] = scan_linear(a, y, 1); y": h[:, ::-1],
        "y = scan_linear(a, b, 1); y - y[:, -1:]": h - h[:, -1:],
        "y = scan_linear(a, b, 1); y[:, 1:] - y[:, :-1]": np.diff(h),
        "scan_linear(a, scan_linear(a, b, 1), 1, True)": recurrence(a, h, 1, True),
        f"tg.cumsum({running}, 1)": top.cumsum(1),
        f"tg.sum({running}, 0)": top.sum(0),
    }
    check(Fenced(target), expected, {**NAMES, "a": a, "b": b, "i": i})


def test_a_scan_that_feeds_a_product_in_a_tile(target):
    def chunks(x, w):
        y = tg.empty((x.shape[0], 32, 16))
        for i in tg.parallel(x.shape[0]):
            running = tg.associative_scan(tg.maximum, x[i], 0)
            y[i] = running @ w + tg.reduce(tg.maximum, x[:, :, :16], 0, 0) @ w[:16]
        return y

    x, w = (np.float32(random("int32", shape) % 4) for shape in [(3, 32, 48), (48, 16)])
    y = np.maximum.accumulate(x, 1) @ w + x[:, :, :16].max(0) @ w[:16]
    check(target, {"chunks(x, w)": y}, {"chunks": chunks, "x": x, "w": w})


def selective_scan(u, dt, rates, into, out_of):
    a, b = tg.exp(dt[..., None] * rates), (dt * u)[..., None] * into[:, :, None]
    return tg.sum(scan_linear(a, b, 1) * out_of[:, :, None], -1)


def selective_arguments(batch, length, width):
    u, dt = random("float32", (batch, length, width), 1), decays((batch, length, width)) / 5
    return u, dt, -decays((width, 16)), *random("float32", (2, batch, length, 16), 2)


def test_mambas_scan(target):
    arguments = selective_arguments(2, 21, 70)
    u, dt, rates, into, out_of = map(np.float64, arguments)
    a, b = np.exp(dt[..., None] * rates), (dt * u)[..., None] * into[:, :, None]
    y, size = ((recurrence(a, f(b), 1) * f(out_of)[:, :, None]).sum(-1) for f in (np.real, abs))
    near = Near(y, "float32", 0, 21 * 4 * np.finfo("float32").eps * size)
    check(
        target,
        {"f(u, d, r, i, o)": near},
        dict(zip("udrio", arguments, strict=True), f=selective_scan),
    )


@pytest.mark.parametrize("length", [512, LONG])
def test_mambas_states_never_reach_memory(length):
    plan = tg.jit(selective_scan).compile(*selective_arguments(1, length, 64))
    (kernel,) = plan.kernels
    # Nor does a tile keep more than one step of them: its buffers lie at small constant offsets.
    offsets = re.findall(r"memory \+ \((.*)\)\)", kernel.source)
    assert 0 < max(map(int, offsets)) < 16 * 64 * 4 * 16


def test_operands_whose_sizes_are_spelled_differently_give_whole_results():
    def function(x):
        shifted = torch.cat([x[:1] * 0, x[:-1]])
        sums = tg.associative_scan(lambda a, b: (a[0] + b[0], a[1] + b[1]), (shifted, x), 0)
        return torch.cat(sums, 1)

    assert tg.jit(function).reference(torch.ones(3, 1)).tolist() == [[0, 1], [1, 2], [2, 3]]


def test_the_totals_of_a_scan_share_a_kernel():
    a, b = random("float32", (2, 100, 300))
    assert kernel_count(lambda a, b: tg.associative_scan(linear, (a.exp(), b), 1), a, b) == 1
    assert kernel_count(lambda x: tg.cummax(x, 0), a) == 1


@pytest.mark.parametrize("length", [5, 64, 333, 8192 + 77])
def test_reductions_of_tuples(target, length):
    x = np.float32(random("int32", (3, length)) % 50)
    at = np.broadcast_to(np.arange(length), x.shape)
    wide = random("float64", (3, length))
    spread = Near(wide.var(1) * length, "float64", 0, 1e-13 * wide.var(1) * length)
    expected = {
        "tg.reduce(first_largest, (x, at), 1, (-inf, -1))": (x.max(1), x.argmax(1)),
        "tg.reduce(moments, (wide * 0 + 1, wide, wide * 0), -1, (0, 0, 0))[2]": spread,
        "tg.reduce(tg.add, x, None, x[0, 0])": x.sum() + x[0, 0],
    }
    check(Fenced(target), expected, {**NAMES, "x": x, "at": at, "wide": wide})


def test_a_reductions_bits_depend_on_nothing_else(target, threads):
    threads(2)
    for length in (20, 1000, 9001):
        x = random("float32", (6, length))
        codes = [
            "tg.reduce(tg.add, x, 1, 0)",
            "tg.reduce(tg.add, columns, 0, 0)",
            "tg.reduce(tg.add, x[:1], 1, 0)",
            "by_rows(lambda x: [tg.reduce(tg.add, x, 1, 0)], [x], [x[:, 0]])[0]",
        ]
        arguments = {**NAMES, "x": x, "columns": x.T.copy()}
        results = [y for _, run in runners(target, codes, None) for y in run(arguments).values()]
        for y in results:
            np.testing.assert_array_equal(y, results[0][: len(y)])


def test_verify_follows_inexact_steps(target):
    def totals(arguments):
        x = arguments["x"]
        tiled = by_rows(lambda x: [tg.associative_scan(log_add, x, 1, reverse=True)], [x], [x])
        return tg.associative_scan(log_add, x, 0), tg.reduce(log_add, x, 1, -30), tiled

    x = random("float32", (6, 70))
    function = tg.jit(totals)
    target.call(function.verify, {"x": x})
    down, across, _ = function.reference({"x": x})
    np.testing.assert_allclose(down, np.logaddexp.accumulate(np.float64(x)), 1e-6, 1e-6)
    np.testing.assert_allclose(across, np.logaddexp.reduce(np.float64(x), 1), 1e-6)


def test_verify_finds_a_combiner_that_does_not_commute():
    def largest(left, right):
        wins = left[0] >= right[0]
        return tg.where(wins, left[0], right[0]), tg.where(wins, left[1], right[1])

    x = np.zeros(100, np.float32) + np.arange(100) % 77
    x[90] = 76
    for combine, at in [(largest, np.arange(100)), (linear, x)]:
        function = tg.jit(lambda x, at, combine: tg.reduce(combine, (x, at), 0, (-1, -1)))
        with pytest.raises(ValueError, match=r"\[reduce\] combine must be commutative") as error:
            function.verify(x, at, combine)
        assert __file__ in str(error.value)
    function.verify(x, np.arange(100), first_largest)


def test_calls_outside_jit_follow_what_the_combiner_reads():
    decay = 0.5

    def fade(left, right):
        return left * decay + right

    assert tg.associative_scan(fade, np.ones(3), 0).tolist() == [1, 1.5, 1.75]
    decay = 2.0
    assert tg.associative_scan(fade, np.ones(3), 0).tolist() == [1, 3, 7]
    assert torch.equal(tg.reduce(tg.mul, torch.arange(1, 6), 0, 2), torch.tensor(240))


def update(left, right):
    left += right
    return left


def in_a_branch(left, right):
    with tg.when(left > 0):
        left[...] = right
    return left


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tg.associative_scan(lambda a, b: a + x[0], x, 1), tg.TraceError, "elementwise"),
        (
            lambda x: tg.associative_scan(lambda a, b: tg.stack([a, b]).sum(), x, 1),
            tg.TraceError,
            "elementwise|must not write",
        ),
        (lambda x: tg.associative_scan(update, x, 1), tg.TraceError, "must not write"),
        (lambda x: tg.associative_scan(in_a_branch, x, 1), tg.TraceError, "tg.where"),
        (
            lambda x: tg.associative_scan(tg.floor_divide, x.to(tg.int64), 1),
            tg.TraceError,
            "dividing",
        ),
        (lambda x: tg.associative_scan(tg.gt, x, 1), TypeError, "float32 and returns bool"),
        (lambda x: tg.associative_scan(lambda a, b: a[:1], (x, x), 1), ValueError, "2 .* got 1"),
        (lambda x: tg.associative_scan(lambda a, b: 1.0, x, 1), TypeError, "return tensors"),
        (lambda x: tg.associative_scan("add", x, 1), TypeError, "must be a function"),
        (lambda x: tg.associative_scan(linear, (x, x[0]), 0), ValueError, "shapes must match"),
        (lambda x: tg.associative_scan(linear, (), 0), ValueError, "at least one"),
        (lambda x: tg.associative_scan(tg.add, x, 2), IndexError, "dim"),
        (lambda x: tg.reduce(linear, (x, x), 0, 1), ValueError, "one initial value for each"),
        (lambda x: tg.reduce(tg.add, x.to(tg.int64), 0, 0.5), TypeError, "is a float"),
        (lambda x: tg.reduce(tg.add, x, 0, x[0]), TypeError, "0-d tensor"),
    ],
)
def test_what_is_refused(call, error, message):
    with pytest.raises(error, match=message) as caught:
        tg.jit(call)(np.ones((2, 3), np.float32))
    assert isinstance(caught.value, tg.Error)
    assert re.match(r"\[(associative_scan|reduce)\]", str(caught.value))
    assert f"{__file__}:{call.__code__.co_firstlineno}" in str(caught.value)


def test_cummax_and_cummin(target):
    x = np.float32(random("int32", (5, 70)) % 9)
    x[1, [30, 50]], x[2, 0], x[3, :3] = np.nan, -np.inf, [0, -0.0, 0]
    long = np.cumsum(random("int64", (2, 1100)) % 7 - 3, 1)
    cases = [
        "tg.cummax(x, 1)",
        "tg.cummin(x, 0)",
        "tg.cummin(x.to(tg.bfloat16), -1)",
        "tg.cummax(x > 6, 1)",
        "tg.cummax(long, 1)",
        "tg.cummin(long[0].float(), 0)",
        "tg.cummax(x[:, :0], 1)",
        "tg.cummax(x[0, 0], 0)",
    ]
    check_twins(target, cases, {"x": x, "long": long})


def test_logcumsumexp(target):
    x = random("float32", (6, 70)) * 100
    x[1, :5], x[2, [9, 20]], x[3, 30], x[4] = -np.inf, np.inf, np.nan, -np.inf
    # Each term raises the maximum, and adds less than a rounding of f32 to the result.
    ramp = np.float32(np.arange(3000 if target.is_simulated else 300_000) * 1e-6 + 100)
    expected = {
        f"tg.logcumsumexp({name}, {dim})": Near(
            np.logaddexp.accumulate(np.float64(data), dim), "float32", 1
        )
        for name, data, dim in [("x", x, 1), ("x", x, 0), ("ramp", ramp, 0)]
    }
    check(target, expected, {"x": x, "ramp": ramp})
