"""Every op in the registry: the calculator against a reference, and each target against that."""

import numpy as np
import pytest
import torch

import tegula as tg

from . import definitions, philox
from .harness import Near, difference, jit_of, run_code
from .numbers import from_torch, is_float, to_torch
from .references import ARGUMENTS, TABLES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def code_of(op, row):
    return row.around.format(f"tg.{op}({row.arguments})")


def as_expected(value, ulps):
    if isinstance(value, tuple | list):
        return [as_expected(item, ulps) for item in value]
    if isinstance(value, torch.Tensor):
        value = from_torch(value)
    is_wide = isinstance(value, np.ndarray) and value.dtype == np.float64
    return Near(value, "float32", ulps) if is_wide else value


def reference_of(op, row):
    """`tg` is not among the names that a reference can use."""
    code = row.reference or f"torch.{op}({row.arguments})"
    names = {"loops": definitions, "philox": philox, "F": torch.nn.functional}
    for name, x in ARGUMENTS.items():
        wide = x.astype(np.float64 if is_float(x.dtype.name) else x.dtype)
        names[name] = wide if code.startswith(("np.", "loops.")) else to_torch(wide)
    return as_expected(run_code(code, names), row.ulps)


def function_of(target, table):
    return jit_of(target, tuple(code_of(op, row) for op, row in TABLES[table].items()), False)


def test_every_op_has_one_reference():
    assert sorted(op for table in TABLES.values() for op in table) == sorted(tg._core.ops)


@pytest.mark.parametrize("table", TABLES)
def test_the_calculator_matches_the_references(table, capfd, tmp_path):
    path = str(tmp_path / "dumped.npy")
    results = function_of(None, table).reference({**ARGUMENTS, "path": path})
    traces = {"path": path, "printed": capfd.readouterr().out}
    problems = {}
    for op, row in TABLES[table].items():
        actual = run_code(row.observed, traces) if row.observed else results[code_of(op, row)]
        problems[op] = difference(actual, reference_of(op, row), {})
    assert {op: problem for op, problem in problems.items() if problem} == {}


@pytest.mark.parametrize("table", TABLES)
def test_the_target_matches_the_calculator(target, table, tmp_path):
    target.call(function_of(target, table).verify, {**ARGUMENTS, "path": str(tmp_path / "unused")})
