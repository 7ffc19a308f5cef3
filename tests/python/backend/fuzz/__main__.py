"""Checks a random module for each seed against eager, and prints each failure as code."""

import argparse
import collections
import logging
import os
import sys
import time
from pathlib import Path

import tegula.torch

from .programs import generate, report

parser = argparse.ArgumentParser(prog="python -m backend.fuzz", description=__doc__)
parser.add_argument("first", type=int, help="seed")
parser.add_argument("count", type=int, help="of seeds")
parser.add_argument("--also", type=int, nargs="+", default=[], help="seeds to check first")
parser.add_argument("--quick", action="store_true", help="build kernels at -O0")
parser.add_argument("--no-shrink", action="store_true", help="print failures at full length")
options = parser.parse_args()
if options.quick:
    script = Path(__file__).parents[2] / "fuzz" / "quick_compiler.sh"
    os.environ["CXX"] = f"sh {os.path.relpath(script)} {os.environ.get('CXX', 'g++')}"

# PyTorch logs the calls that are meant to be refused.
logging.disable(logging.ERROR)
fallbacks = collections.Counter()
failures, start = 0, time.monotonic()
seeds = [*options.also, *range(options.first, options.first + options.count)]
for done, seed in enumerate(seeds, 1):
    if found := report(generate(seed), not options.no_shrink):
        failures += 1
        print(f"# seed {seed}\n{found}\n", flush=True)
    # These hide nothing from the comparison, but much from the kernels.
    fallbacks.update({f"{each.op}: {each.reason}" for each in tegula.torch.report().fallbacks})
    if done % 50 == 0 or done == len(seeds):
        counts = f"{done - failures} passed, {failures} failed"
        print(f"# to seed {seed}: {counts}, in {time.monotonic() - start:.0f} s", flush=True)
for fallback, count in fallbacks.most_common():
    print(f"# {count} fell back at {fallback}")
sys.exit(1 if failures else 0)
