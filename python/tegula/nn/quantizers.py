"""What the `quant` argument takes."""

from typing import Any, NamedTuple

from tegula import _core


class Static(NamedTuple):
    """`q = cast(y / scale + zero_point)`, or with `div_mode=False`, `cast(y * scale + zero_point)`.

    `scale` and `zero_point` are shaped like a row, have one element, or are numbers.
    """

    scale: Any
    zero_point: Any = None
    div_mode: bool = True
    dtype: Any = _core.int8


class Dynamic(NamedTuple):
    """`q = cast(u / scale)`, where `u = y * smooth`, and each row's scale just fits its peak."""

    smooth: Any = None
    dtype: Any = _core.int8
