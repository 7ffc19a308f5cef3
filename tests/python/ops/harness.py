"""Runs tables of expressions and compares their results with what is expected.

A case is a line of code, such as "tg.add(x, y)", so that a failure names itself. All cases of a
table go into one jit function, where they share a few kernels. Ints and floats among the arguments
are run-time values; numbers written in the code are constants.
"""

import dataclasses
import functools
import math
import re

import numpy as np
import pytest
import torch

import tegula as tg

from .numbers import from_torch, is_float, numpy_dtype, round_to, to_torch, ulp_distance

CONSTANTS = {"np": np, "torch": torch, "inf": math.inf, "nan": math.nan}


@dataclasses.dataclass
class Near:
    """Floats within `ulps` of `true` rounded to `dtype`, and `slack` further from `true`.

    With no slack the sign must match too, and with `any_zero` that of a zero need not.
    """

    true: np.ndarray
    dtype: str
    ulps: int | np.ndarray = 0
    slack: float | np.ndarray | None = None
    any_zero: bool = False

    def accepts(self, actual):
        rounded = round_to(self.true, self.dtype)
        got, wanted = actual.astype(np.float64), rounded.astype(np.float64)
        close = ulp_distance(actual, rounded) <= self.ulps
        close &= np.isinf(got) == np.isinf(wanted)
        if self.slack is None:
            close &= (np.signbit(got) == np.signbit(wanted)) | (self.any_zero & (wanted == 0))
        else:
            lowest = round_to(self.true - self.slack, self.dtype)
            highest = round_to(self.true + self.slack, self.dtype)
            within = (lowest.astype(np.float64) <= got) & (got <= highest.astype(np.float64))
            for edge in (lowest, highest):
                within |= ulp_distance(actual, edge) <= self.ulps
            close |= within & np.isfinite(self.true) & np.isfinite(got)
        return np.where(np.isnan(wanted), np.isnan(got), close & ~np.isnan(got))


def difference(actual, expected, arguments):
    """What is wrong with one result, or None. Plain arrays must match in every bit but a NaN's."""
    if isinstance(expected, tuple | list):
        if not isinstance(actual, tuple | list) or len(actual) != len(expected):
            return f"{actual!r} is not {len(expected)} results"
        found = (difference(a, e, arguments) for a, e in zip(actual, expected, strict=True))
        return next(filter(None, found), None)
    if isinstance(expected, torch.Tensor):
        expected = from_torch(expected)
    if not isinstance(expected, Near | np.ndarray | np.generic):
        return None if repr(actual) == repr(expected) else f"{actual!r}, not {expected!r}"

    is_near = isinstance(expected, Near)
    wanted = np.asarray(expected.true if is_near else expected)
    dtype = numpy_dtype(expected.dtype) if is_near else wanted.dtype
    if (actual.dtype, actual.shape) != (dtype, wanted.shape):
        return f"{actual.dtype}{list(actual.shape)}, not {dtype}{list(wanted.shape)}"
    if is_near:
        right = expected.accepts(actual)
    else:
        bits = f"u{dtype.itemsize}"
        right = actual.view(bits) == wanted.view(bits)
        if is_float(dtype.name) and not right.all():
            right = right | (np.isnan(actual) & np.isnan(wanted))
    if np.all(right):
        return None
    at = tuple(int(i) for i in np.argwhere(~np.asarray(right))[0])
    inputs = {k: v[at] for k, v in arguments.items() if getattr(v, "shape", None) == actual.shape}
    count = np.size(right) - np.count_nonzero(right)
    return f"{count} wrong; at {at} {actual[at]!r}, not {wanted[at]!r}, from {inputs}"


def run_code(code, names):
    """The value of the last of the statements in `code`, which are separated by semicolons."""
    *statements, last = code.split("; ")
    names = {**CONSTANTS, **names}
    exec("\n".join(statements), names)
    return eval(last, names)


@functools.cache
def jit_of(target, codes, dynamic):
    """One function for each target, since a function keeps the code that it was compiled to."""

    def cases(arguments: tg.Size):
        return {code: run_code(code, {"tg": tg, **arguments}) for code in codes}

    return tg.jit(cases, dynamic=dynamic)


def runners(target, codes, dynamic):
    function = jit_of(target, tuple(codes), dynamic)
    if not target.repeats_another:
        yield "calculator", function.reference
    yield str(target), functools.partial(target.call, function)


def check(target, expected, arguments, *, dynamic=False, afterwards=None):
    """Checks each case of `expected` in the calculator and in compiled code.

    Cases that write need `arguments` to be a function that makes them afresh, and `afterwards`
    holds what the arguments must then be.
    """
    failures = []
    for who, run in runners(target, expected, dynamic):
        given = arguments() if callable(arguments) else arguments
        results = run(given)
        pairs = [(code, results[code], wanted) for code, wanted in expected.items()]
        pairs += [(name, given[name], wanted) for name, wanted in (afterwards or {}).items()]
        with np.errstate(all="ignore"):
            for label, actual, wanted in pairs:
                if problem := difference(actual, wanted, given):
                    failures.append(f"{who}: {label}: {problem}")
    numbers = {name: value for name, value in given.items() if np.ndim(value) == 0}
    assert not failures, "\n".join([f"{len(failures)} failures with {numbers}", *failures[:40]])


def twins(cases, arguments, library=torch):
    """What each case gives with `library` in place of `tg`. A pair is a case and its twin."""
    if library is torch:
        arguments = {
            name: to_torch(value) if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        }
    names = {"tg": library, "F": torch.nn.functional, **arguments}
    pairs = [(case, case) if isinstance(case, str) else case for case in cases]
    with np.errstate(all="ignore"):
        return {code: run_code(twin, names) for code, twin in pairs}


def check_twins(target, cases, arguments, library=torch, *, dynamic=False):
    check(target, twins(cases, arguments, library), arguments, dynamic=dynamic)


def check_error(target, code, error, op, arguments, *, dynamic=False):
    """Checks that `code` raises a `tg.Error` that is also the built-in `error`, naming `op`."""
    for _, run in runners(target, [code], dynamic):
        with pytest.raises(error, match=re.escape(f"[{op}]")) as caught:
            run(arguments)
        assert isinstance(caught.value, tg.Error)
