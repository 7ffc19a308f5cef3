"""Tegula's own operators, and those of `custom_op`, need no entry in the table."""

from tegula.torch._operator import OPERATORS
from tegula.torch.lowering.elementwise import fma
from tegula.torch.lowering.table import LOWERINGS, Lowering


def lowering_for(op: object) -> Lowering | None:
    """The table's entry, or for one of our operators its jit function, which is then inlined."""
    # It exists only once Inductor is imported, which takes long.
    if getattr(op, "_name", "") == "prims::fma":
        return Lowering(fma)
    return Lowering(OPERATORS[op].function) if op in OPERATORS else LOWERINGS.get(op)  # type: ignore[call-overload]
