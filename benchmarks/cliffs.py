"""Looks for cliffs: random fusions beside eager and Inductor. FIRST_SEED picks another hundred."""

import functools
import os
import statistics
from collections.abc import Callable

import torch

import tegula as tg
from fusions import Fusion
from harness import duration, print_table, race, ratio
from peers import Times, inductor

COUNT, ROUNDS, SHOWN = 100, 9, 8


def measure(fusion: Fusion) -> Times:
    torch.compiler.reset()
    arguments, eager = fusion.arguments(), fusion.function(torch)
    functions: dict[str, Callable[..., torch.Tensor]] = {
        "ours": tg.jit(fusion.function(tg), order="keep"),
        "eager": eager,
        "inductor": inductor(fusion.function(torch)),
    }
    exact = eager(*(x.double() if x.is_floating_point() else x for x in arguments))
    own, peer = (
        (functions[name](*arguments).double() - exact).norm() for name in ("ours", "eager")
    )
    # The error of a chain of roundings has no useful bound, so ours is held to eager's.
    allowed = 4 * peer + 16 * torch.finfo(fusion.dtype).eps * exact.norm()
    assert own <= allowed, f"an error of {own}, where eager has {peer}: {fusion}"
    calls = {name: functools.partial(function, *arguments) for name, function in functions.items()}
    return Times(**race(calls, rounds=ROUNDS), copy=0, in_graphs=None)


def cliffs() -> None:
    first = int(os.environ.get("FIRST_SEED", "3900"))
    fusions = {seed: Fusion(seed) for seed in range(first, first + COUNT)}
    times = {seed: measure(fusion) for seed, fusion in fusions.items()}
    rows = [
        [
            str(seed),
            f"`{fusions[seed]}`",
            *map(duration, times[seed][:3]),
            ratio(times[seed].speed_up),
        ]
        for seed in sorted(times, key=lambda seed: times[seed].speed_up)[:SHOWN]
    ]
    header = ["Seed", "Fusion", "Tegula", "Eager", "Inductor", "Speed-up on best peer"]
    print_table(f"The slowest of {COUNT} random fusions", header, rows)
    speed_ups = [each.speed_up for each in times.values()]
    print(
        f"\nOf seeds {first} to {first + COUNT - 1}, the geometric mean is "
        f"{ratio(statistics.geometric_mean(speed_ups))}; {sum(s < 1 for s in speed_ups)} are "
        f"under 1x, and {sum(s < 0.8 for s in speed_ups)} under 0.8x."
    )
