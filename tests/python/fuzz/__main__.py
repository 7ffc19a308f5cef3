"""Checks a whole-tensor program and a tile program for each seed, taking the targets in turn."""

import argparse
import itertools
import sys

from . import programs, tile_programs
from .check import TARGETS, report

parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
parser.add_argument("first", type=int, help="seed")
parser.add_argument("count", type=int, help="of seeds")
parser.add_argument("targets", nargs="*", default=TARGETS)
parser.add_argument("--no-compile", action="store_true", help="stop each check after the passes")
options = parser.parse_args()

seeds, failures = range(options.first, options.first + options.count), 0
for done, (seed, kind) in enumerate(itertools.product(seeds, [programs, tile_programs]), 1):
    target = options.targets[seed % len(options.targets)]
    if found := report(kind.generate(seed), target, not options.no_compile):
        failures += 1
        print(f"seed {seed}, {target}:\n{found}\n", flush=True)
    if done % 100 == 0 or done == 2 * len(seeds):
        print(f"to seed {seed}: {done - failures} passed, {failures} failed", flush=True)
sys.exit(1 if failures else 0)
