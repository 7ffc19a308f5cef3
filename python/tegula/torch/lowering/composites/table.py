"""Lowerings for the hot operators that a graph would decompose.

A graph's plan fuses the parts again. Eager calls would launch each, so these stay whole.
"""

from collections.abc import Callable

from tegula.torch.lowering.table import Function, Lowering, Op

COMPOSITES: dict[Op, Lowering] = {}
"""Their results are cast to eager's dtypes afterwards."""


def composite(*ops: Op) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        COMPOSITES.update(dict.fromkeys(ops, Lowering(function)))
        return function

    return register
