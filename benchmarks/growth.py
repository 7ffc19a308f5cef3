"""How a call's time and memory grow with the size of its data."""

import ctypes
import functools
import json
import subprocess
import sys
from pathlib import Path

from harness import duration, print_table, race, verdict
from peers import Data, Shape
from scaling import peak_kilobytes
from sweep import WORKLOADS

# Even the first fills a typical last-level cache, which would flatter a smaller one.
SHAPES = {"base": (1024, 16384), "rows": (10240, 16384), "width": (1024, 163840)}
# Ten times the work, and a fifth more for a machine's noise.
LIMIT = 12


def measure(number: int, shape: Shape) -> list[float]:
    """Seconds for a call, and the megabytes that the first adds to the process."""
    workload = WORKLOADS[number]
    workload.ours(*workload.arguments((1, shape[1]), Data()))
    call = functools.partial(workload.ours, *workload.arguments(shape, Data()))
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse what the process has kept
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak
    before = peak_kilobytes()
    call()
    grown = peak_kilobytes() - before
    return [race({"ours": call}, rounds=7)["ours"], grown / 1024]


def size_scaling() -> None:
    rows = []
    for number, workload in enumerate(WORKLOADS):
        output = subprocess.check_output([sys.executable, __file__, str(number)])
        (seconds, megabytes), *larger = json.loads(output)
        row = [workload.title, f"{duration(seconds)}, {megabytes:.0f} MB"]
        for more_seconds, more_megabytes in larger:
            growth = verdict(more_seconds / seconds, LIMIT, suffix="x", at_most=True)
            row.append(f"{growth}, {more_megabytes:.0f} MB")
        rows.append(row)
    header = ["Workload", "1024x16384", "Ten times the rows", "Ten times the width"]
    print_table("Time and memory at ten times the size", header, rows)


if __name__ == "__main__":
    print(json.dumps([measure(int(sys.argv[1]), shape) for shape in SHAPES.values()]))
