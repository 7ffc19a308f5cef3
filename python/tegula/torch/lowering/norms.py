"""The norms and losses whose decompositions will not do."""

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import Number, Size, aten, convert, widened
from tegula.torch.lowering.table import lowers

_NO_REDUCTION, _MEAN = 0, 1


@lowers(aten.native_group_norm.default)
def group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: Size,
    eps: Number,
) -> tuple[Tensor, ...]:
    """The decomposition needs `as_strided`."""
    rows = tg.reshape(widened(x), (batch, groups, channels // groups, area))
    mean = tg.mean(rows, (2, 3), keepdim=True)
    scale = tg.rsqrt(tg.var(rows, (2, 3), keepdim=True, correction=0) + eps)
    y = (rows - mean) * scale
    if weight is not None:
        y = y * tg.reshape(weight, (groups, channels // groups, 1))
    if bias is not None:
        y = y + tg.reshape(bias, (groups, channels // groups, 1))
    results = tg.reshape(y, x.shape), mean[..., 0, 0], scale[..., 0, 0]
    return tuple(convert(result, x.dtype) for result in results)


@lowers(aten.binary_cross_entropy.default)
def binary_cross_entropy(
    x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    """The decomposition gives NaN where eager raises."""
    p, truth = widened(x), widened(target)
    tg.check((p >= 0) & (p <= 1), "all elements of input should be between 0 and 1")
    tg.check((truth >= 0) & (truth <= 1), "all elements of target should be between 0 and 1")
    loss = (truth - 1) * tg.maximum(tg.log1p(-p), -100) - truth * tg.maximum(tg.log(p), -100)
    if weight is not None:
        loss = loss * weight
    if reduction != _NO_REDUCTION:
        loss = tg.mean(loss) if reduction == _MEAN else tg.sum(loss)
    return convert(loss, x.dtype)
