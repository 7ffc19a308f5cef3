"""`python -m fuzz FIRST COUNT [TARGET...]` checks COUNT seeds, taking the targets in turn."""

import sys

from .check import TARGETS, report
from .programs import generate

first, count = map(int, sys.argv[1:3])
targets = sys.argv[3:] or TARGETS
failures = 0
for seed in range(first, first + count):
    target = targets[seed % len(targets)]
    found = report(generate(seed), target)
    if found:
        failures += 1
        print(f"seed {seed}, {target}:\n{found}\n", flush=True)
print(f"{count - failures} passed, {failures} failed")
sys.exit(1 if failures else 0)
