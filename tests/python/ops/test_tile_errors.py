"""Bad input to the tile ops and to products, found while tracing or by the kernel."""

import re

import numpy as np
import pytest

import tegula as tg

from .fences import runs_of
from .harness import run_code

ARGUMENTS = {
    "x": np.ones((3, 4), np.float32),
    "h": np.ones((4, 3), np.float16),
    "q": np.ones((4, 4), np.int8),
    "k": np.ones((4, 4), np.int32),
    "image": np.ones((2, 4, 5, 5), np.float32),
    "w": np.ones((6, 4, 3, 3), np.float32),
}

# The error must name the outermost op.
BAD_CALLS = {
    TypeError: """
        tg.matmul(x, h) | tg.matmul(k, k) | tg.matmul(q, k) | tg.matmul(x, q)
        tg.matmul(q > 0, q > 0)
        tg.matmul(h.T, h.to(tg.bfloat16)) | tg.matmul(q, q, acc=q) | tg.matmul(h, h.T, acc=h @ h.T)
        tg.matmul(q, q, bias=0.5) | tg.matmul(q, q, bias=x[0]) | tg.matmul(q, q, True)
        tg.matmul(q, q, out_dtype='int8') | tg.head_matmul(x[None], image[0, :3, :4].to(tg.float16))
        tg.requantize(k, tg.int8, bias=x[0]) | tg.requantize(k > 0, tg.int8) | tg.requantize(k)
        tg.conv(image, w.to(tg.float16)) | tg.conv(image, w, stride=1.5) | tg.max_pool(image > 0, 2)
        tg.conv(image, w, padding='same') | tg.max_pool(image, None) | tg.to_blocked(x, (2.0, 2))
        tg.assemble_(x, h, (0, 0)) | tg.assemble_(x, 1.0, (0, 0)) | tg.assemble_(x, x, (0.5, 0))
        tg.assemble_(x, x) | tg.assemble_(x, [x]) | tg.atomic_(k, q, (0, 0))
        tg.atomic_(k > 0, k > 0, (0, 0)) | tg.loop(0.5) | tg.loop(0, x[0, 0]) | tg.loop(0, k[0])
        tg.parallel(2.0) | tg.parallel((2, None)) | tg.when(x > 0) | tg.when('yes') | tg.check(True)
    """,
    ValueError: """
        tg.matmul(x, x) | tg.matmul(x, x.T, trans_b=True) | tg.matmul(x[0], x[:, 0])
        tg.matmul(x[0, 0], x) | tg.matmul(x, 2.0) | tg.matmul(x[0], x, trans_a=True)
        tg.matmul(x[:, :1], x) | tg.matmul(image, image[:, :3]) | tg.matmul(q, q, acc=k[0])
        tg.matmul(q, q, acc=k[:1]) | tg.matmul(q, q, bias=k[0, :3]) | tg.matmul(q[:1], q, bias=k)
        tg.matmul(q, q, scale=image[:, :, :4, :4]) | tg.matmul(q, q, out_layout='zn')
        tg.matmul(q, q[0], out_layout='nz') | tg.head_matmul(x, x.T) | tg.head_matmul(w[0], w[0])
        tg.head_matmul(image[0], image[0, :1]) | tg.requantize(k[0], tg.int8, post_bias=k)
        tg.to_blocked(x[0]) | tg.to_blocked(x, (0, 4)) | tg.to_blocked(x, (4,))
        tg.from_blocked(x, (3, 4)) | tg.from_blocked(image, (21, 10))
        tg.from_blocked(image, (20,))
        tg.from_blocked(image, (15, 10)) | tg.from_blocked(image, (20, -10))
        tg.conv(x, x) | tg.conv(image, w[0]) | tg.conv(image[:, :3], w)
        tg.conv(image, w, groups=2)
        tg.conv(image, w[:, :1], groups=4) | tg.conv(image, w, groups=0)
        tg.conv(image, w, stride=0)
        tg.conv(image, w, stride=(1, 1, 1)) | tg.conv(image, w, dilation=0)
        tg.conv(image, w[..., :0])
        tg.conv(image, w, padding=-1) | tg.conv(image, w, padding=(0, (1, -1)))
        tg.conv(image, w, dilation=3) | tg.conv(image[..., :2], w) | tg.conv(image, w, bias=x[0])
        tg.conv(image, w, scale=w) | tg.conv(image, w, padding=2**62) | tg.max_pool(x, 2)
        tg.max_pool(image, 0) | tg.max_pool(image, 6) | tg.max_pool(image, 3, padding=2)
        tg.max_pool(image, (2, 2, 2)) | tg.max_pool(image, 2, 0) | tg.max_pool(image, 2, padding=-1)
        tg.assemble_(x, x, (0, -1)) | tg.assemble_(x, x[0], (0, 0)) | tg.assemble_(x, x, (0,))
        tg.assemble_(x, [(x[:2], (0, 0)), (x, (1, 3))], parallel=True) | tg.atomic_(x, x, (-1, 0))
        tg.atomic_(x, x, (0, 0), 'mul') | tg.assemble_(x.flatten(), x[0], (0,)) | tg.loop(0, 4, 0)
        tg.parallel(4, 0) | tg.parallel(4, -1) | tg.parallel(()) | tg.parallel((2, 2), (1, 1, 1))
        tg.parallel((2**40, 2**40)) | tg.check(x.shape[0] == 4, 'rows') | tg.check(x < 0, 'sign')
    """,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("code", "error"),
    [
        (code, error)
        for error, table in BAD_CALLS.items()
        for code in re.split(r" \| |\n\s*", table.strip())
    ],
)
def test_a_bad_call_names_its_op(code, error, dynamic):
    function = tg.jit(lambda given: run_code(code, {"tg": tg, **given}), dynamic=dynamic)
    op = re.match(r"tg\.(\w+)", code)[1]
    with pytest.raises(error, match=rf"^\[{op}\]") as caught:
        function.reference({name: array.copy() for name, array in ARGUMENTS.items()})
    assert isinstance(caught.value, tg.Error)


def use_each_number(x, n):
    for i in tg.parallel(x.shape[0]):
        x[i] += tg.fill_pad(tg.view(x[i], (8,), (n[0],)))
        tg.assemble_(x[i], x[i] + 1, (n[1],))
        tg.atomic_(x[i], x[i] + 1, (n[2],))
        for j in tg.loop(0, 2, n[3]):
            x[i, j] += x[i, n[4]]
        x[i, n[5]] = 1
        tg.check(n[6] + i != 3, "the last row is off")
        x[i] += tg.fill_pad(tg.view(x[i], (8,), (0,), valid_shape=(n[7],)))
        for j in tg.loop(n[8]):
            x[i, j] = 2
        x[i, 0] = 8 // n[9]
    for i in tg.parallel(2, n[10]):
        x[i] = 3


# Which number, its bad values, and the line after the `def`.
FAULTS = [
    (0, [-1, -(2**63)], 2, ValueError, r"\[view\] offsets must not be negative"),
    (1, [-1, -300], 3, ValueError, r"\[assemble_\] offsets must not be negative"),
    (2, [-1, -(2**40)], 4, ValueError, r"\[atomic_\] offsets must not be negative"),
    (3, [0], 5, ValueError, r"\[loop\] step must not be zero"),
    (4, [8, -9, 2**32, 2**63 - 1, -(2**63)], 6, IndexError, r"\[index\] .* out of range"),
    (5, [8, -9, 200, 2**61], 7, IndexError, r"\[copy_\] .* out of range"),
    (6, [1], 8, ValueError, r"\[check\] the last row is off"),
    (7, [-1, -(2**63)], 9, ValueError, r"\[view\] valid_shape"),
    (8, [9, 2**62], 11, IndexError, r"\[copy_\] .* out of range"),
    (9, [0], 12, ZeroDivisionError, r"\[floor_divide\] integer division by zero"),
    (10, [0, -1], 13, ValueError, r"\[parallel\] step must"),
]
GOOD = [1, 1, 1, 1, -8, 7, 0, 8, 8, 1, 1]


def test_a_bad_number_from_a_tensor_is_an_error_and_touches_nothing_else(target):
    first_line = use_each_number.__code__.co_firstlineno
    for run in runs_of(target, use_each_number):
        for which, values, line, error, pattern in FAULTS:
            for value in values:
                n = np.array([*GOOD[:which], value, *GOOD[which + 1 :]])
                with pytest.raises(error, match=pattern) as caught:
                    run({"x": np.ones((3, 8), np.float32), "n": n})
                assert f"{__file__}:{first_line + line}" in str(caught.value)
        x = np.ones((3, 8), np.float32)
        run({"x": x, "n": np.array(GOOD)})
        assert x[:, 0].tolist() == [3, 3, 8]


def test_a_tile_whose_size_has_no_bound_is_refused_with_the_fix():
    @tg.jit
    def f(n):
        for i in tg.parallel(2):
            n[i] = tg.ones((n[i],)).sum()

    with pytest.raises(tg.InvalidValueError, match=r"\[ones\] .*needs a bound.*valid_shape"):
        f(np.array([1, 2]))


def test_a_tile_that_no_memory_could_hold_is_refused_with_its_size(target):
    def f(given):
        for i in tg.parallel(2):
            tile = tg.zeros((2**24, 2**24))
            tile[given["n"][i]] = 1
            given["n"][i] = tile[1, 1]

    with pytest.raises(tg.OutOfMemoryError, match=r"2251799\d{9} bytes"):
        target.call(tg.jit(f), {"n": np.array([1, 2])})


@pytest.mark.parametrize(
    ("line", "value"),
    [
        (lambda x: tg.amax(x, 0)[0], 4),
        (lambda x: tg.argmin(x, 0)[1], 0),
        (lambda x: x[2, 1], 5),
        (lambda x: tg.topk(x, 2, 0).values[1, 0], 2),
        (lambda x: x.sum() / (12 // x.shape[0]), 3.75),
    ],
)
def test_a_check_in_a_body_fails_only_if_the_body_runs(line, value):
    @tg.jit
    def f(x, flag):
        out = tg.full((), -1.0)
        with tg.when(x.shape[0] > 0):
            out[...] = line(x)
        with tg.when(flag):
            out[...] = line(x)
        return out

    x, off, on = np.arange(6.0).reshape(3, 2), np.array(False), np.array(True)
    for run in (f, f.reference):
        assert [run(x[:0], off), run(x, off), run(x[:0], off)] == [-1, value, -1]
        with pytest.raises(tg.Error):
            run(x[:0], on)
