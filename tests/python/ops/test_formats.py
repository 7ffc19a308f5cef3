"""Casts to and from the dtypes that are for storage only, and what else takes them."""

import functools

import numpy as np
import pytest

import tegula as tg

from .formats import (
    BEYOND,
    FOUR_BITS,
    ML_DTYPES,
    MODES,
    STORAGE,
    codes_of,
    encode,
    ladder,
    random_codes,
    stored,
    values_of,
)
from .harness import check, check_error, difference, jit_of, run_code
from .numbers import DTYPES, every_code, is_float, numpy_dtype, width
from .test_cast import boundaries, exact_casts

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def every_mode(dtype):
    modes = [mode for mode in MODES if (dtype, mode) != ("float8_e8m0", "odd")]
    return [(mode, saturate) for mode in modes for saturate in (False, True)]


def two_modes(dtype):
    """One that ties decide, and one that any lost bit would change."""
    return [("nearest_even", True), ("ceil", False)]


def to_storage(x, modes=every_mode, source="x"):
    """The codes come back as they are, or as uint4 widened to bytes."""
    expected = {}
    for dtype in STORAGE:
        unsigned = "uint4" if dtype in FOUR_BITS else "uint8"
        for mode, saturate in modes(dtype):
            cast = f"tg.cast({source}, tg.{dtype}, rounding={mode!r}, saturate={saturate})"
            expected[f"{cast}.bitcast(tg.{unsigned}).to(tg.uint8)"] = encode(
                x, dtype, mode, saturate
            )
    return expected


def samples(source):
    """Every code, or else the values on and beside each value and each tie of every format."""
    if width(source) <= 16:
        return every_code(source)
    sizes = [ladder(dtype)[0] for dtype in BEYOND] + [np.arange(18.0)]
    marks = np.concatenate(sizes + [(size[1:] + size[:-1]) / 2 for size in sizes])
    if not is_float(source):
        marks = marks[marks < np.iinfo(source).max]
    bits = marks.astype(source).view(f"uint{width(source)}")
    near = np.unique([bits - 1, bits, bits + 1]).view(source)
    return np.concatenate([near, -near, boundaries(source)])


def values_to_cast(source):
    return values_of(source).astype(np.float64 if source in BEYOND else np.int8)


def from_codes(source):
    unsigned = "uint4" if source in FOUR_BITS else "uint8"
    return f"{source}.to(tg.{unsigned}).bitcast(tg.{source})"


@functools.cache
def from_float32():
    halves = [every_code(dtype).astype(np.float32) for dtype in ("float16", "bfloat16")]
    x = np.concatenate([samples("float32"), *halves])
    return to_storage(x), {"x": x}


@functools.cache
def from_storage(source):
    values = values_to_cast(source)
    expected = {
        code.replace("(x,", f"({from_codes(source)},"): wanted
        for code, wanted in exact_casts(values).items()
    }
    expected |= to_storage(values, source=from_codes(source))
    # A cast to the same dtype is a move, which keeps even the payload of a NaN.
    moves = [code for code in expected if f"tg.{source}, rounding" in code and "=False" in code]
    return expected | dict.fromkeys(moves, codes_of(source))


def check_calculator(expected, arguments):
    results = jit_of(None, tuple(expected), True).reference(arguments)
    found = {code: difference(results[code], expected[code], arguments) for code in expected}
    assert not {code: problem for code, problem in found.items() if problem}


def test_the_reference_agrees_with_ml_dtypes_and_the_documented_values():
    x = from_float32()[1]["x"]
    for dtype in ML_DTYPES.keys() & BEYOND.keys():
        applies = (x >= 2.0**-126) if dtype == "float8_e8m0" else ~np.isnan(x)
        theirs = x[applies].astype(ML_DTYPES[dtype]).view(np.uint8)
        assert np.array_equal(encode(x[applies], dtype), theirs), dtype
    values = values_of("hifloat8")
    documented = {0x08: 1, 0x10: 2, 0x18: 0.5, 0x40: 16, 0x6E: 32768, 0x7E: 2**-15, 0x01: 2**-22}
    assert {code: values[code] for code in documented} == documented
    assert len(set(values[np.isfinite(values)])) == 253
    edges = np.array([40959, 40960, 2**-23, 0.99 * 2**-23, -0.0])
    assert encode(edges, "hifloat8", "nearest_away").tolist() == [0x6E, 0x6F, 1, 0, 0]


@pytest.mark.every_isa
def test_every_mode_from_float32_and_every_16_bit_float(target):
    check(target, *from_float32(), dynamic=True)


@pytest.mark.parametrize("source", [dtype for dtype in DTYPES if dtype != "float32"] + STORAGE)
def test_every_pair_and_mode_in_the_calculator(source):
    if source in STORAGE:
        check_calculator(from_storage(source), {source: codes_of(source)})
    else:
        check_calculator(to_storage(samples(source)), {"x": samples(source)})


@pytest.mark.parametrize("source", ["bool", "int16", "bfloat16", "float64", "uint64"])
def test_other_sources_round_once(target, source):
    x = samples(source)
    check(target, to_storage(x, two_modes), {"x": x}, dynamic=True)


@pytest.mark.every_isa
def test_every_code_widens(target):
    wanted = [f"tg.{dtype}, rounding='floor', saturate=False" for dtype in ("float32", "bfloat16")]
    wanted += [f"tg.{dtype}, rounding='ceil', saturate=True" for dtype in ("int8", "float16")]
    wanted += ["tg.float8_e5m2, rounding='nearest_even', saturate=True"]
    expected = {
        code: result
        for source in STORAGE
        for code, result in from_storage(source).items()
        if any(part in code for part in wanted)
    }
    check(target, expected, {source: codes_of(source) for source in STORAGE}, dynamic=True)


def test_default_rounding_scalars_and_chains(target):
    x = np.array([-2.5, -0.0, 0.3, 1.0625, 2.5, 3, 17, 300], np.float32)
    expected = {}
    for dtype in STORAGE:
        mode = {"hifloat8": "nearest_away", "int4": "trunc", "uint4": "trunc"}.get(dtype)
        values = values_of(dtype)[encode(x, dtype, mode or "nearest_even")].astype(np.float32)
        expected[f"x.to(tg.{dtype}).float()"] = values
        expected[f"tg.cast(2.5, tg.{dtype}).float()"] = values[4]
    expected["(-x.to(tg.hifloat8).float()).to(tg.hifloat8).float()[1]"] = np.float32(0)
    expected["(-x.to(tg.float8_e8m0).float()).to(tg.float8_e8m0).float()[4]"] = np.float32("nan")
    check(target, expected, {"x": x})


@pytest.mark.parametrize("dtype", ["float8_e5m2", "int4"])
def test_data_movement(target, dtype):
    codes = random_codes(dtype, (5, 38))
    x = values_of(dtype)[codes].astype(np.float32)
    height, length = 16, 64 if dtype in FOUR_BITS else 32
    blocks = np.pad(x, ((0, 11), (0, 26))).reshape(1, height, -1, length).transpose(2, 0, 1, 3)
    written = x.copy()
    written[1:, 1:] = x[:-1, :-1]
    cases = {
        "x.T": x.T,
        "x[1:, 3::3].reshape(-1)": x[1:, 3::3].reshape(-1),
        "tg.cat([x, x.flip(1)], 1)": np.concatenate([x, x[:, ::-1]], 1),
        "tg.pad(x, (1, 2), 3)": np.pad(x, ((0, 0), (1, 2)), constant_values=3),
        "tg.where(x.float() > 0, x, 2)": np.where(x > 0, x, 2),
        "x.triu()": np.triu(x),
        "x.index_select(1, tg.arange(5) * 7)": x[:, :35:7],
        "tg.to_blocked(x)": blocks,
        "x.bitcast(tg.uint8)[:, :16].bitcast(tg.int64).bitcast(x.dtype)": x[:, : length // 2],
    }
    start = f"x = raw.bitcast(tg.{dtype})"
    expected = {f"{start}; {code}.float()": wanted for code, wanted in cases.items()}
    expected[f"{start}.clone(); x[1:, 1:] = x[:-1, :-1]; x.float()"] = written
    expected[f"{start}; x.flip(0).bitcast(tg.uint8)"] = stored(codes[::-1], dtype)
    check(target, expected, {"raw": stored(codes, dtype)})


REFUSED = {
    "add": "x + x",
    "mul": "x * 2.0",
    "sub": "x - x.float()",
    "exp": "x.exp()",
    "eq": "x == x",
    "signbit": "x.signbit()",
    "logical_not": "x.logical_not()",
    "sum": "x.sum()",
    "argmax": "x.argmax()",
    "sort": "tg.sort(x)",
    "cumsum": "x.cumsum(0)",
    "softmax": "x.softmax(0)",
    "combine": "tg.combine([x, x])",
    "cat": "tg.cat([x, x.float()])",
    "max_pool": "x[None, None].max_pool(1)",
    "atomic_": "tg.atomic_(x.clone(), x, (0,))",
}


@pytest.mark.parametrize("dtype", STORAGE)
def test_arithmetic_is_refused(dtype):
    for op, code in REFUSED.items():
        function = tg.jit(
            lambda x, code=code: run_code(code, {"tg": tg, "x": x.to(getattr(tg, dtype))})
        )
        with pytest.raises(TypeError, match=rf"\[{op}\] {dtype} is for storage"):
            function.reference(np.ones(4, numpy_dtype("float32")))


def test_bad_casts(target):
    arguments = {"x": np.ones(3, np.float32)}
    check_error(target, "tg.cast(x, tg.float8_e8m0, rounding='odd')", ValueError, "cast", arguments)
    check_error(target, "x.to(tg.int4).bitcast(tg.uint8)", ValueError, "bitcast", arguments)
    check_error(target, "tg.full(3, 8, dtype=tg.int4)", OverflowError, "full", arguments)
