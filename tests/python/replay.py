"""Prints a digest of the kernel sources of each fuzzer program and benchmark, for several machines.

Nothing is compiled or run. Compare the output before and after a change to see what it touched.
"""

import argparse
import contextlib
import hashlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import tegula as tg
from fuzz import indexing, programs, tile_programs

TARGETS = ["cpu:zen3x2", "cpu:sapphirerapids", "cuda:sm_90"]


def digest(function, arguments, target):
    """The sources are what TEGULA_DEBUG prints, before `no_compile` stops the build."""
    with tempfile.TemporaryFile() as log, mock.patch.dict(os.environ, TEGULA_DEBUG="2"):
        errors = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            with tg.no_compile(), contextlib.suppress(tg.CompileError, tg.TraceError):
                function.compile(*arguments, target=target)
        finally:
            os.dup2(errors, 2)
            os.close(errors)
        log.seek(0)
        kernels = [part for part in log.read().split(b"[tegula] ") if part.startswith(b"kernel ")]
    return f"{len(kernels)}:{hashlib.sha256(b''.join(kernels)).hexdigest()[:12]}"


def fuzzed(count):
    for seed in range(indexing.FIRST_SEED, indexing.FIRST_SEED + count):
        for name, kind in (("tensor", programs), ("tile", tile_programs)):
            program = kind.generate(seed)
            yield f"{name} {seed}", program.function(), list(program.arguments().values())


def benchmarks():
    sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
    import layouts
    import rows
    from fusions import Fusion

    cases = {name: (*case, [layouts.BF16]) for name, case in rows.FAMILY.items()} | layouts.CASES
    # That one goes through torch.compile.
    del cases["upsample"]
    for name, (workload, shapes, kinds) in cases.items():
        for shape in shapes:
            for data in kinds:
                ours = workload.ours
                function = ours if hasattr(ours, "compile") else tg.jit(ours)
                yield f"{name} {shape} {data.dtype}", function, workload.arguments(shape, data)
    for seed in range(30):
        fusion = Fusion(seed)
        yield f"fusion {seed}", tg.jit(fusion.function(tg), order="keep"), fusion.arguments()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="of the fuzzer's seeds")
    for source in (fuzzed(parser.parse_args().count), benchmarks()):
        for title, function, arguments in source:
            print(title, *(digest(function, arguments, target) for target in TARGETS))
