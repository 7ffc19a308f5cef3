"""The losses that have no decomposition, or one that gives a number where eager raises."""

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import at_least_1d, aten, convert, widened
from tegula.torch.lowering.table import lowers

_NO_REDUCTION, _MEAN = 0, 1


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction == _NO_REDUCTION:
        return losses
    return tg.mean(losses) if reduction == _MEAN else tg.sum(losses)


@lowers(aten.binary_cross_entropy.default)
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    p, truth = widened(x), widened(target)
    tg.check((p >= 0) & (p <= 1), "all elements of input should be between 0 and 1")
    tg.check((truth >= 0) & (truth <= 1), "all elements of target should be between 0 and 1")
    loss = (truth - 1) * tg.maximum(tg.log1p(-p), -100) - truth * tg.maximum(tg.log(p), -100)
    if weight is not None:
        loss = loss * weight
    return convert(_reduced(loss, reduction), x.dtype)


class _Margins:
    """How far each class that is not a target comes within 1 of each target."""

    def __init__(self, x: Tensor, target: Tensor) -> None:
        x, self._target = widened(at_least_1d(x)), at_least_1d(target)
        self.classes = x.shape[-1]
        tg.check((target >= -1) & (target < self.classes), "a target is out of range")
        # A row's targets end at its first -1.
        self._is_listed = tg.cumsum(self._target < 0, -1) == 0
        self.is_target = self.summed_at_targets(tg.ones_like(self._target)) > 0
        scores = tg.gather(x, -1, self._target, mask=self._is_listed)
        margins = 1 - scores[..., None] + x[..., None, :]
        counts = self._is_listed[..., None] & ~self.is_target[..., None, :] & (margins > 0)
        self.values = tg.where(counts, margins, 0)
        """[..., targets, classes]"""

    def summed_at_targets(self, counts: Tensor) -> Tensor:
        zeros = tg.zeros_like(counts)
        return tg.scatter(zeros, -1, self._target, counts, reduce="add", mask=self._is_listed)


@lowers(aten.multilabel_margin_loss_forward.default)
def multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    margins = _Margins(x, target)
    loss = _reduced(tg.sum(margins.values, (-2, -1)) / margins.classes, reduction)
    return convert(loss, x.dtype), tg.reshape(convert(margins.is_target, x.dtype), target.shape)


@lowers(aten.multilabel_margin_loss_backward.default)
def multilabel_margin_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    margins = _Margins(x, target)
    is_active = margins.values > 0
    pulls = tg.sum(is_active, -2) - margins.summed_at_targets(tg.sum(is_active, -1))
    share = widened(grad)[..., None] / (x.numel() if reduction == _MEAN else margins.classes)
    return tg.reshape(convert(pulls * share, x.dtype), x.shape)
