"""Scans, sorts and searches."""

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import Size, aten
from tegula.torch.lowering.table import lowers

lowers(aten.cumsum.default)(tg.cumsum)
lowers(aten.cumprod.default)(tg.cumprod)


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    values, indices = tg.sort(x, dim, descending)
    return values, indices


@lowers(aten.topk.default)
def topk(
    x: Tensor, k: Size, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> tuple[Tensor, Tensor]:
    values, indices = tg.topk(x, k, dim, largest)
    return values, indices
