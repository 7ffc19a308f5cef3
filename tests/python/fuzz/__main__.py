"""Checks a program of each kind for each seed, on targets in turn."""

import argparse
import faulthandler
import itertools
import os
import sys
import warnings
from pathlib import Path

from . import gradient_programs, product_programs, programs, tile_programs
from .check import PRODUCT_TARGETS, report, with_random_choices

KINDS = {
    "tensor": programs,
    "tile": tile_programs,
    "product": product_programs,
    "gradient": gradient_programs,
}

parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
parser.add_argument("first", type=int, help="seed")
parser.add_argument("count", type=int, help="of seeds")
parser.add_argument("targets", nargs="*", default=PRODUCT_TARGETS)
parser.add_argument("--no-compile", action="store_true", help="stop each check after the passes")
parser.add_argument("--only", choices=KINDS, help="one kind of program")
parser.add_argument("--quick", action="store_true", help="build CPU kernels at -O0: half the time")
parser.add_argument("--timeout", type=float, default=600, help="seconds until a program has hung")
options = parser.parse_args()
# PyTorch warns of some odd shapes.
warnings.simplefilter("ignore", UserWarning)
if options.quick:
    script = Path(__file__).with_name("quick_compiler.sh")
    os.environ["CXX"] = f"sh {os.path.relpath(script)} {os.environ.get('CXX', 'g++')}"

seeds, failures, refusals = range(options.first, options.first + options.count), 0, 0
kinds = [KINDS[options.only]] if options.only else KINDS.values()
for done, (seed, kind) in enumerate(itertools.product(seeds, kinds), 1):
    target = options.targets[seed % len(options.targets)]
    if sys.stderr.isatty():
        print(f"seed {seed}", end="\r", file=sys.stderr)
    faulthandler.dump_traceback_later(options.timeout, exit=True)
    found = report(with_random_choices(kind.generate(seed), seed), target, not options.no_compile)
    # Tiles are ragged at random, so a few programs look like running results that lose data.
    if found and "hold successive tiles" in found:
        refusals += 1
    elif found:
        failures += 1
        print(f"seed {seed}, {target}:\n{found}\n", flush=True)
    if done % 100 == 0 or done == len(kinds) * len(seeds):
        counts = f"{done - failures - refusals} passed, {refusals} refused, {failures} failed"
        print(f"to seed {seed}: {counts}", flush=True)
sys.exit(1 if failures else 0)
