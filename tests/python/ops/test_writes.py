"""copy_, assignment and in-place operators, and which results alias their source."""

import numpy as np
import pytest

from fuzz.arrays import in_layout

from .harness import check, check_error, run_code, twins
from .numbers import from_torch, random, to_torch


def check_writes(target, code, make_arguments, twin=None, dynamic=False):
    """Compares the arguments afterwards with those that NumPy leaves."""
    after = make_arguments()
    result = run_code(twin or code, after)
    arrays = {name: value for name, value in after.items() if isinstance(value, np.ndarray)}
    check(target, {code: result}, make_arguments, afterwards=arrays, dynamic=dynamic)


def matrices(layout="contiguous"):
    x, y = random("int32", (19, 19), 1), random("int32", (19, 19), 2)
    return {"x": in_layout(x, layout), "y": y, "n": 3, "i": np.array(-2)}


@pytest.mark.parametrize(
    "code",
    [
        "x[1] = y[2]; x[:, -1] = 7; x[2:9:3, ::-2] = y[0, :10]; x[3] = y[None, :1]; x[5:5] = 1; x",
        "x[n] = n; x[i, n:] += y[0, n:]; x[:i, 0] = -1; x[i]",
        "before = x + 0; x += y; after = x * 2; x[0] = 0; before - after",
        "row = x[4]; x += 1; row *= 2; row + x[4]",
        "x[0, 0] = x[1, 1]; x[1, 1] = x[0, 0] + 1; x[0, 0] += x[1, 1]; None",
        "z = x + y; column = z[:, 1]; z[2] = 0; column += 1; z",
        "z = x + 0; x[...] = y; y[...] = z; None",
    ],
)
def test_writes_take_effect_in_order(target, code):
    check_writes(target, code, matrices)


@pytest.mark.parametrize("layout", ["transposed", "stepped", "reversed"])
def test_writes_to_strided_arguments(target, layout):
    check_writes(target, "x += y; x[1:, 2] = 0; None", lambda: matrices(layout))


@pytest.mark.parametrize(
    "code",
    [
        "x[1:] = x[:-1]",
        "x[:, 1:] += x[:, :-1]",
        "x[:, :-n] = x[:, n:]",
        "x[...] = x.T",
        "x[...] = x[::-1, ::-1]",
        "x -= x[3]",
        "x -= x.sum(0, keepdims=True, dtype=np.int32)",
    ],
)
def test_overlap_reads_first(target, code):
    check_writes(target, f"{code}; None", matrices, dynamic=True)


@pytest.mark.parametrize("shift", [0, 1, -1, 50])
def test_arguments_that_overlap(target, shift):
    def arguments():
        memory = np.arange(200)
        return {"x": memory[60:110], "y": memory[60 + shift : 110 + shift]}

    check_writes(target, "x += y; y * 1", arguments)


def test_views_alias_their_source(target):
    views = {
        "tg.view(x, (2, 30), (1, 3))": "x[1:3, 3:]",
        "tg.permute(x, (1, 0))[2]": "x[:, 2]",
        "tg.transpose(x, 0, 1)[3]": "x[:, 3]",
        "x.mT[4]": "x[:, 4]",
        "tg.squeeze(x[5:6])": "x[5]",
        "tg.unsqueeze(x, 1)[6]": "x[6]",
        "tg.reshape(x, (-1,), alias=True)[::7]": "x.reshape(-1)[::7]",
        "tg.split(x, 4)[2]": "x[8:12]",
        "tg.chunk(x, 2, 1)[1]": "x[:, 10:]",
    }
    code, twin = (
        "".join(f"v = {view}; v += {2**k}; " for k, view in enumerate(side)) + "None"
        for side in (views, views.values())
    )
    check_writes(target, code, matrices, twin)


@pytest.mark.parametrize(
    "value",
    [
        *["tg.clone(x)", "tg.compact(x)", "tg.fill_pad(x)", "+x", "x.to(x.dtype)", "tg.cat([x])"],
        *["tg.expand(x, x.shape)", "tg.pad(x, ())", "tg.flip(x, ())", "tg.bitcast(x, x.dtype)"],
        *["tg.floor(x)", "x ** 1", "tg.combine([x])", "tg.repeat_interleave(x, 1, 0)"],
    ],
)
def test_other_values_are_copies(target, value):
    rest = "; v[0] = 100; x[1] = 200; v"
    check_writes(target, f"v = {value}{rest}", matrices, f"v = x.copy(){rest}")


def test_a_plain_reshape_does_not_see_later_writes(target):
    code = "v = tg.reshape(x, -1); x[1] = 200; v"
    check_writes(target, code, matrices, code.replace("tg.reshape(x, -1)", "x.flatten()"))


def test_in_place_operators(target):
    operators = ["+", "-", "*", "//", "%", "**", "&", "|", "^", "<<", ">>"]
    code = "".join(f"x[{k}] {op}= abs(y[{k}]) % 3 + 1; " for k, op in enumerate(operators))
    check_writes(target, code + "None", matrices)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "bfloat16"])
def test_copy_casts_and_broadcasts(target, dtype):
    def arguments():
        return {"x": random(dtype, (4, 37)), "y": random("float32", 37, 1), "real": 2.75}

    code = "x[0] = real; x[1] = True; x[2:].copy_(y)"
    after = {name: to_torch(v) if name != "real" else v for name, v in arguments().items()}
    result = run_code(code, after)
    expected = {code.replace("x[2:].copy_(y)", "tg.copy_(x[2:], y)"): result}
    check(target, expected, arguments, afterwards={"x": from_torch(after["x"])})


def test_in_place_results_keep_the_dtype(target):
    arguments = {"x": random("float32", 37), "k": random("int64", 37) * 50}
    cases = [
        "h = x.to(tg.float16); h += x; h",
        "h = x.to(tg.bfloat16); h /= k; h",
        "b = k.to(tg.int8); b *= k; b",
        "m = x > 0; m |= k > 0; m += x < -3; m",
    ]
    check(target, twins(cases, arguments), arguments)


def test_a_failed_index_writes_nothing(target):
    memory = np.zeros(12, np.int32)
    arguments = {"x": memory[4:8], "i": np.array(5)}
    check_error(target, "x[i] = 1; None", IndexError, "copy_", arguments)
    assert not memory.any()


def test_unwritable_arguments(target):
    frozen = np.zeros(3)
    frozen.flags.writeable = False
    repeated = np.lib.stride_tricks.as_strided(np.zeros(1), (3,), (0,))
    for x in [frozen, repeated]:
        check_error(target, "tg.copy_(x, 1)", ValueError, "copy_", {"x": x})
