"""Mamba's selective scan by `associative_scan`, against the same as a tile loop."""

from functools import partial

import torch

import tegula as tg
from harness import duration, print_table, race, verdict
from tegula import Tensor

# Batch, length and channels.
SHAPES = [(2, 512, 512), (8, 128, 256), (1, 2048, 1536), (4, 1000, 200), (1, 32768, 256)]
STATES = 16
CHANNELS_IN_A_TILE = 64

Pair = tuple[Tensor, Tensor]


def compose(earlier: Pair, later: Pair) -> Pair:
    """Of two maps `h -> a * h + b`."""
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


@tg.jit
def by_scan(x: Tensor, dt: Tensor, rates: Tensor, into: Tensor, out_of: Tensor) -> Tensor:
    decays = tg.exp(dt[..., None] * rates)
    inputs = (dt * x)[..., None] * into[:, :, None]
    states: Tensor = tg.associative_scan(compose, (decays, inputs), dim=1)[1]
    return tg.sum(states * out_of[:, :, None], -1)


@tg.jit
def by_loop(x: Tensor, dt: Tensor, rates: Tensor, into: Tensor, out_of: Tensor) -> Tensor:
    batch, length, channels = x.shape
    y = tg.empty_like(x)
    for item, first in tg.parallel((batch, channels), step=(1, CHANNELS_IN_A_TILE)):
        window = partial(tg.view, shape=(CHANNELS_IN_A_TILE,), offsets=(first,))
        own_rates = tg.view(rates.T, (STATES, CHANNELS_IN_A_TILE), (0, first))
        state = tg.zeros(own_rates.shape)
        for t in tg.loop(0, length):
            elapsed = window(dt[item, t])
            added = elapsed * window(x[item, t]) * into[item, t, :, None]
            state[...] = state * tg.exp(elapsed * own_rates) + added
            tg.assemble_(y[item, t], tg.sum(state * out_of[item, t, :, None], 0), (first,))
    return y


def recurrences() -> None:
    rows = []
    for shape in SHAPES:
        batch, length, channels = shape
        # States that never faded would gather the roundings of all steps.
        rates, matrices = -0.1 - torch.rand(channels, STATES), torch.randn(2, batch, length, STATES)
        arguments = [torch.randn(shape), torch.rand(shape) / 5, rates, *matrices]
        scan, loop = partial(by_scan, *arguments), partial(by_loop, *arguments)
        torch.testing.assert_close(scan(), loop(), rtol=1e-5, atol=1e-4)
        times = race({"scan": scan, "loop": loop})
        speed_up = verdict(times["loop"] / times["scan"], 1, suffix="x")
        rows.append(["x".join(map(str, shape)), *map(duration, times.values()), speed_up])
    header = ["Shape", "`associative_scan`", "Tile loop", "Speed-up"]
    print_table(f"A selective scan with {STATES} states", header, rows)
