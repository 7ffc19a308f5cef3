"""The norms that have no decomposition, or one that will not do."""

import tegula as tg
from tegula import Tensor, _core
from tegula.torch.lowering.operands import Number, Size, aten, convert, widened
from tegula.torch.lowering.table import lowers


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
    # Each channel first: on channels-last data, those sums run side by side.
    y, mean, scale = _core.normalize(rows, [[3], [2]], eps)
    if weight is not None:
        y = y * tg.reshape(weight, (groups, channels // groups, 1))
    if bias is not None:
        y = y + tg.reshape(bias, (groups, channels // groups, 1))
    # As in eager, the statistics have the dtype of the parameters, which may be the wider.
    kept = next(each.dtype for each in (weight, bias, x) if each is not None)
    statistics = (convert(each[..., 0, 0], kept) for each in (mean, scale))
    return convert(tg.reshape(y, x.shape), x.dtype), *statistics


@lowers(aten._weight_norm_interface_backward.default)
def weight_norm_backward(
    grad: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    units = widened(direction) / norms
    others = [other for other in range(direction.ndim) if other != dim]
    of_length = tg.sum(grad * units, others, keepdim=True) if others else grad * units
    of_direction = widened(length) / norms * (grad - units * of_length)
    return convert(of_direction, direction.dtype), convert(of_length, length.dtype)
