"""The loss of connectionist temporal classification, and its gradient.

A path steps through states: the targets, with a blank before, between and after them.
"""

import math
from collections.abc import Sequence
from functools import reduce

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.accumulation import added_at
from tegula.torch.lowering.operands import (
    Size,
    aten,
    convert,
    filled,
    larger,
    padded,
    positions,
    wrapped,
)
from tegula.torch.lowering.table import lowers

Lengths = Tensor | Sequence[Size]


def _as_tensor(lengths: Lengths) -> Tensor:
    if isinstance(lengths, Tensor):
        return convert(lengths, tg.int64)
    stacked: Tensor = tg.stack([wrapped(length, tg.int64) for length in lengths])
    return stacked


def _log_of_sum(*logs: Tensor) -> Tensor:
    top = reduce(tg.maximum, logs)
    top = tg.where(top == -math.inf, 0, top)
    return top + tg.log(reduce(tg.add, [tg.exp(log - top) for log in logs]))


def _paths(emissions: Tensor, labels: Tensor) -> Tensor:
    """The log probability of all paths up to each time and state."""
    batch, steps, states = emissions.shape
    may_skip = labels != padded(labels, 1, 2, 0)[:, :states]
    # Two unreachable states come first. So does a time, at which all paths are in the first blank.
    is_start = (positions(steps + 1, 0, 2) == 0) & (positions(states + 2) == 2)
    starts = tg.where(is_start, 0, wrapped(-math.inf, emissions.dtype))
    totals = tg.clone(tg.expand(starts, (batch, steps + 1, states + 2)))
    for row in tg.parallel(batch):
        for time in tg.loop(0, steps):
            before = totals[row, time]
            skipping = tg.where(may_skip[row], before[:states], -math.inf)
            arriving = _log_of_sum(before[2:], before[1 : states + 1], skipping)
            totals[row, time + 1, 2:] = arriving + emissions[row, time]
    return totals[:, :, 2:]


class _Lattice:
    """Tensors are [batch, time, states]. What lies beyond a row's lengths cannot be reached."""

    def __init__(
        self,
        log_probs: Tensor,
        targets: Tensor,
        input_lengths: Lengths,
        target_lengths: Lengths,
        states: Size,
        blank: Size,
    ) -> None:
        steps, batch, classes = log_probs.shape
        self.durations, lengths = _as_tensor(input_lengths), _as_tensor(target_lengths)
        tg.check((blank >= 0) & (blank < classes), "blank must be in label range")
        tg.check(self.durations.shape[0] == batch, "input_lengths must be of size batch_size")
        tg.check(lengths.shape[0] == batch, "target_lengths must be of size batch_size")
        tg.check((self.durations >= 0) & (self.durations <= steps), "an input length is invalid")
        tg.check(lengths >= 0, "a target length is negative")
        self.last_state = 2 * lengths[:, None, None]
        self.last_time = self.durations[:, None, None] - 1
        self.state, self.time = positions(states), positions(steps, 1, 3)
        self.is_inside = (self.state <= self.last_state) & (self.time <= self.last_time)

        is_target = (self.state % 2 == 1) & (self.state < 2 * lengths[:, None])
        if targets.ndim == 1:
            tg.check(tg.sum(lengths) == targets.shape[0], "the target lengths do not add up")
            places = [(tg.cumsum(lengths, 0) - lengths)[:, None] + self.state // 2]
        else:
            places = [positions(batch, 0, 2), self.state // 2]
        given = tg.index(convert(targets, tg.int64), places, mask=is_target)
        self.labels = tg.where(is_target, given, blank)
        labels = tg.expand(self.labels[:, None], (batch, steps, states))
        self.emissions = self._gathered(tg.transpose(log_probs, 0, 1), self.time, labels)

    def _gathered(self, x: Tensor, times: Tensor, columns: Tensor) -> Tensor:
        places = [positions(x.shape[0], 0, 3), times, columns]
        tg.check((columns >= 0) | ~self.is_inside, "a target is negative")
        return tg.index(x, places, mask=self.is_inside, fill=-math.inf)

    def mirrored(self, x: Tensor) -> Tensor:
        """Each row from its last time and state to its first."""
        return self._gathered(x, self.last_time - self.time, self.last_state - self.state)

    def paths_from_the_end(self) -> Tensor:
        labels = tg.gather(self.labels, 1, tg.maximum(self.last_state[:, 0] - self.state, 0))
        return self.mirrored(_paths(self.mirrored(self.emissions), labels)[:, 1:])


@lowers(aten._ctc_loss.default)
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Sequence[Size],
    target_lengths: Sequence[Size],
    blank: Size = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    longest = reduce(larger, target_lengths)
    lattice = _Lattice(log_probs, targets, input_lengths, target_lengths, 2 * longest + 1, blank)
    totals = _paths(lattice.emissions, lattice.labels)
    rows, last = positions(totals.shape[0]), lattice.last_state[:, 0, 0]
    ends = [
        tg.index(totals, [rows, lattice.durations, state], mask=state >= 0, fill=-math.inf)
        for state in (last, last - 1)
    ]
    return -_log_of_sum(*ends), totals[:, 1:]


@lowers(aten._ctc_loss_backward.default, aten._ctc_loss_backward.Tensor)
def ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    losses: Tensor,
    log_alpha: Tensor,
    blank: Size,
    zero_infinity: bool = False,
) -> Tensor:
    """As in PyTorch, this is the gradient by the logits, which `log_softmax` passes unchanged."""
    steps, batch, classes = log_probs.shape
    lattice = _Lattice(log_probs, targets, input_lengths, target_lengths, log_alpha.shape[2], blank)
    through = log_alpha + lattice.paths_from_the_end() + losses[:, None, None] - lattice.emissions
    visits = tg.where(lattice.is_inside, tg.exp(through), 0)
    zeros = filled((batch, classes, steps), 0, visits.dtype)
    by_class = added_at(zeros, [positions(batch, 0, 2), lattice.labels], visits.mT)
    slopes = tg.exp(log_probs) - tg.permute(by_class, (2, 0, 1))
    is_impossible = (losses == math.inf)[:, None]
    slopes = tg.where(is_impossible | (log_probs == -math.inf), math.nan, slopes)
    counts = positions(steps, 0, 3) < lattice.durations[:, None]
    if zero_infinity:
        counts = counts & ~is_impossible
    return tg.where(counts, slopes * grad[:, None], 0)
