"""Random ops. Their streams are Tegula's, so only the distributions are PyTorch's."""

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import Number, aten, convert, filled, widened
from tegula.torch.lowering.table import Randomness, lowers


@lowers(aten.native_dropout.default, is_random=True)
def dropout(
    randomness: Randomness, x: Tensor, p: Number, train: bool | None
) -> tuple[Tensor, Tensor]:
    if train is False:
        return tg.clone(x), filled(x.shape, True, tg.bool)
    is_kept = randomness.uniform(x.shape) >= p
    scale = (p != 1) / (1 - p + (p == 1))
    return convert(widened(x) * is_kept * scale, x.dtype), is_kept
