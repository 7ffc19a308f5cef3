"""`python -m fuzz FIRST COUNT` checks the programs of COUNT seeds, taking the ISAs in turn."""

import os
import sys

from tegula._core import supported_isas

from .check import report
from .programs import generate

first, count = map(int, sys.argv[1:])
failures = 0
for seed in range(first, first + count):
    isa = os.environ["TEGULA_ISA"] = supported_isas()[seed % len(supported_isas())]
    found = report(generate(seed))
    if found:
        failures += 1
        print(f"seed {seed}, {isa}:\n{found}\n", flush=True)
print(f"{count - failures} passed, {failures} failed")
sys.exit(1 if failures else 0)
