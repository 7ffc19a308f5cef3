"""Lowerings that are not in the table: of Tegula's own operators and those of `custom_op`, and of
ops that exist only once another package is imported."""

from tegula.torch._operator import OPERATORS
from tegula.torch.lowering import grouped_products
from tegula.torch.lowering.elementwise import fma
from tegula.torch.lowering.table import LOWERINGS, Lowering, Op

_BY_NAME = {
    "prims::fma": Lowering(fma),
    "transformers::grouped_mm_fallback": Lowering(grouped_products.by_rows),
    "transformers::grouped_mm_fallback_backward": Lowering(grouped_products.rows_backward),
}


def lowering_for(op: object) -> Lowering | None:
    """For one of our operators it is its jit function, which is then inlined."""
    if isinstance(op, Op) and op not in OPERATORS and op.namespace != "aten":
        # Once a name is used again, the dispatcher may still give the object of its first use.
        op = next((each for each in OPERATORS if each.name() == op.name()), op)
    if op in OPERATORS:
        return Lowering(OPERATORS[op].function)
    return LOWERINGS.get(op) or _BY_NAME.get(getattr(op, "_name", ""))  # type: ignore[call-overload]
