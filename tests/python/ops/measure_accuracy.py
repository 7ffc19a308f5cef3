"""Prints the table of largest errors in docs/numerics.md, from the inputs that the tests use.

Run `python -m ops.measure_accuracy` in tests/python.
"""

import collections
import re

import numpy as np

from . import test_binary, test_unary
from .conftest import Cpu
from .harness import Near, jit_of
from .numbers import FLOATS, round_to, ulp_distance


def largest_errors(target, expected, arguments):
    results = target.call(jit_of(target, tuple(expected), False), arguments)
    for code, near in expected.items():
        if isinstance(near, Near) and np.any(near.ulps):
            errors = ulp_distance(results[code], round_to(near.true, near.dtype))
            yield re.match(r"tg\.(\w+)", code)[1], int(errors[~np.isnan(near.true)].max())


def main():
    worst = collections.defaultdict(lambda: dict.fromkeys(FLOATS, 0))
    for module in (test_unary, test_binary):
        for dtype in FLOATS:
            for target in Cpu().variants():
                for op, ulps in largest_errors(target, *module.float_cases(dtype)):
                    worst[op][dtype] = max(worst[op][dtype], ulps)
    rows = collections.defaultdict(list)
    for op, by_dtype in worst.items():
        rows[tuple(by_dtype.values())].append(f"`{op}`")
    print("| Ops |", " | ".join(FLOATS), "|\n|" + " --- |" * (len(FLOATS) + 1))
    for errors, ops in sorted(rows.items()):
        print("|", ", ".join(ops), "|", " | ".join(map(str, errors)), "|")


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
