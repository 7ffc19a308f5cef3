"""The forms of an operator: the one that returns its results, and those that write them."""

import enum
import functools

import torch

from tegula.torch.lowering.table import Op

TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")


class Form(enum.IntEnum):
    PLAIN = 0
    IN_PLACE = 1
    OUT = 2


def short_name(op: Op) -> str:
    return str(op._schema.name.partition("::")[2])


def has_kernel(op: Op, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def returns_tensors(op: Op) -> bool:
    return all(isinstance(each.type, torch.TensorType) for each in op._schema.returns)


def _inputs(op: Op) -> dict[str, str]:
    return {each.name: str(each.type) for each in op._schema.arguments if not each.is_out}


@functools.cache
def functional_of(op: Op) -> tuple[Form, Op]:
    """The form of `op`, and the overload that returns what it writes. That may be `op` itself."""
    schema, name = op._schema, short_name(op)
    if op.namespace != "aten" or not schema.is_mutable or not returns_tensors(op):
        return Form.PLAIN, op
    outs = sum(each.is_out for each in schema.arguments)
    if outs:
        form, names = Form.OUT, [name]
    elif name.startswith("__i"):
        form, names = Form.IN_PLACE, ["__" + name[3:]]
    else:
        form, names = Form.IN_PLACE, [name[:-1], name + "functional"] if name[-1] == "_" else []
    wanted = _inputs(op)
    for packet in filter(None, (getattr(torch.ops.aten, each, None) for each in names)):
        for other in (getattr(packet, overload) for overload in packet.overloads()):
            # A factory's `out` stands for its options.
            inputs = {
                parameter: kind
                for parameter, kind in _inputs(other).items()
                if parameter in wanted or parameter not in TENSOR_OPTIONS
            }
            is_functional = not any(each.is_out for each in other._schema.arguments)
            counts = {len(other._schema.returns), len(schema.returns), max(outs, 1)}
            if is_functional and inputs == wanted and len(counts) == 1 and returns_tensors(other):
                return form, other
    return Form.PLAIN, op
