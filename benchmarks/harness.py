"""Timing that is fair to every contender, and the table that reports it."""

import os
import platform
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

# Freed memory stays in the process, so that nobody pays for page faults on fresh outputs.
NO_PAGE_FAULTS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "17179869184"}

ROUNDS = 21
SECONDS_PER_SAMPLE = 0.01
# Such a call is a sample by itself, and no cache holds its data.
LONG_CALL_SECONDS = 0.04
# Without AVX-512, one bf16 matmul can take PyTorch many seconds.
SLOW_CALL_SECONDS = 1.5
SLOW_ROUNDS = 3


def restart_without_page_faults() -> None:
    """The allocator reads its settings when the process starts."""
    if any(os.environ.get(name) != value for name, value in NO_PAGE_FAULTS.items()):
        os.execve(sys.executable, sys.orig_argv, {**os.environ, **NO_PAGE_FAULTS})


def _seconds_per_call(
    contender: Callable[[], object], calls: int, wait: Callable[[], None]
) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        contender()
    wait()
    return (time.perf_counter() - start) / calls


def race(
    contenders: Mapping[str, Callable[[], object]],
    wait: Callable[[], None] = lambda: None,
    rounds: int = ROUNDS,
    prepare: Callable[[str], None] = lambda _: None,
) -> dict[str, float]:
    """The median seconds per call of each. They take turns, so that drift hits all alike.

    `wait` returns once the work that they have started is done. `prepare` is given a
    contender's name before each of its samples.
    """
    calls = {}
    for name, contender in contenders.items():
        contender()  # may compile
        seconds = _seconds_per_call(contender, 2, wait)
        if seconds > SLOW_CALL_SECONDS:
            rounds = SLOW_ROUNDS
        else:
            seconds = _seconds_per_call(contender, 3, wait)
        calls[name] = (
            1 if seconds > LONG_CALL_SECONDS else max(3, round(SECONDS_PER_SAMPLE / seconds))
        )
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    # A cache takes several calls to settle, which favours whoever follows a user of the same data.
    chance = random.Random(0)
    for _ in range(rounds):
        for name, contender in chance.sample(list(contenders.items()), len(contenders)):
            prepare(name)
            if calls[name] > 1:
                contender()  # refills the caches that the last contender took over
            samples[name].append(_seconds_per_call(contender, calls[name], wait))
    return {name: statistics.median(times) for name, times in samples.items()}


def duration(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def verdict(value: float, target: float | None, *, suffix: str = "", at_most: bool = False) -> str:
    """`value`, and how it stands to its target."""
    if target is None:
        return f"{value:.2f}{suffix}"
    met = value <= target if at_most else value >= target
    return f"{value:.2f}{suffix} ({'meets' if met else 'MISSES'} {target:g}{suffix})"


def ratio(value: float) -> str:
    return f"{value:.2f}x"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def processor_name() -> str:
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    if "model name" not in fields:
        return platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def run_chosen(
    benchmarks: Sequence[Callable[[], None]], parts: Mapping[str, Callable[[], object]] = {}
) -> None:
    """Runs those that the command line names, or else all of `benchmarks`."""
    whole = {benchmark.__name__: benchmark for benchmark in benchmarks}
    by_name = {**whole, **parts}
    if not set(sys.argv[1:]) <= set(by_name):
        sys.exit(f"the benchmarks are: {', '.join(by_name)}")
    for name in sys.argv[1:] or whole:
        by_name[name]()
