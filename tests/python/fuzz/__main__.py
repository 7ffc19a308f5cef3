"""`python -m fuzz FIRST COUNT [TARGET...]` checks COUNT seeds, taking the targets in turn.

Each seed gives a whole-tensor program and a tile program.
"""

import itertools
import sys

from . import programs, tile_programs
from .check import TARGETS, report

first, count = map(int, sys.argv[1:3])
targets = sys.argv[3:] or TARGETS
failures = 0
for seed, kind in itertools.product(range(first, first + count), [programs, tile_programs]):
    target = targets[seed % len(targets)]
    found = report(kind.generate(seed), target)
    if found:
        failures += 1
        print(f"seed {seed}, {target}:\n{found}\n", flush=True)
print(f"{2 * count - failures} passed, {failures} failed")
sys.exit(1 if failures else 0)
