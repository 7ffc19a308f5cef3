"""Special functions that Tegula has no primitive for."""

import math

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import as_float, aten, convert, prims, widened
from tegula.torch.lowering.table import lowers


@lowers(aten.erfinv.default, prims.erf_inv.default)
def erfinv(y: Tensor) -> Tensor:
    """Winitzki's approximation, good to 0.2%, then Halley's method, which triples the digits."""
    y = as_float(y)
    size, a = tg.abs(widened(y)), 0.147
    tail = -tg.log1p(-size) - tg.log1p(size)
    middle = 2 / (math.pi * a) - tail / 2
    estimate = tg.sqrt(tg.sqrt(middle * middle + tail / a) - middle)
    # Near 0 that difference cancels, and the tangent is better.
    x = tg.where(size < 0.1, size * (math.sqrt(math.pi) / 2), estimate)
    for _ in range(3 if y.dtype == tg.float64 else 2):
        excess = tg.where(size < 0.5, tg.erf(x) - size, (1 - size) - tg.erfc(x))
        step = excess * tg.exp(x * x) * (math.sqrt(math.pi) / 2)
        x = x - step / (1 + x * step)
    return convert(tg.copysign(tg.where(size == 1, math.inf, x), widened(y)), y.dtype)
