"""What the kernel must know of an operator before any call. The enums are `operator.h`'s."""

import enum
import functools
import re
from collections.abc import Iterator

import torch

from tegula.torch._operator import OPERATORS
from tegula.torch.device._dispatch.implementations import USERS, implementations_of, lowerings_for
from tegula.torch.device._dispatch.quantization import QUANTIZATION
from tegula.torch.device._dispatch.schemas import Answer, base_type, overload_named
from tegula.torch.lowering.forms import Form, functional_of, returns_tensors, short_name
from tegula.torch.lowering.operands import aten
from tegula.torch.lowering.readers import READERS
from tegula.torch.lowering.table import Op


class Treatment(enum.IntEnum):
    FIXED = 0
    RUN_TIME = 1
    FACTOR = 2
    EXPONENT = 3
    MOVED = 4
    TRUSTED = 5


_TAKE_HOST_OPERANDS = "eq ne lt le gt ge maximum minimum".split()
# PyTorch does not tag all of these as pointwise.
_ALSO_ELEMENTWISE = """__lshift__ __rshift__ _prelu_kernel copy elu elu_backward fill floor_divide
    gelu gelu_backward hardshrink_backward hardsigmoid_backward hardswish hardswish_backward
    hardtanh_backward leaky_relu leaky_relu_backward masked_fill mish_backward rsub
    softplus_backward softshrink_backward""".split()
_PRODUCTS = "addmm baddbmm bmm mm".split()
# Libraries expect of every accelerator that these take integers, as CUDA's do.
_BEYOND_THE_CPU = ["histc"]
# Their composite kernels would do, but slower or not at all.
_TAKEN_FROM_COMPOSITES = """arange convolution convolution_backward cummax cummin embedding
    embedding_sparse_backward logcumsumexp masked_fill""".split()

# Sizes by the schema, but a model has few of each, and kernels gain much from knowing them.
_FIXED_SIZES = """dilation groups group ignore_index kernel_size normalized_shape output_padding
    padding padding_idx stride""".split()
# Sizes and offsets, though the schema calls them plain ints.
_VARYING_INTS = "bins diagonal fill_value k output_size size".split()
# The CPU's kernels for these check each index. Others may reach through a bad one.
_CHECK_INDICES = re.compile(
    r"_?(index|gather|scatter|take|put|embedding$|nll_loss|max_unpool|multi\w*_margin_loss"
    r"|searchsorted).*"
)
_INDICES = re.compile(r".*(index|indices|targets?|lengths|offset.*|bag_size|sorter)")
_BY_NAME = {
    **dict.fromkeys(("alpha", "beta"), Treatment.FACTOR),
    **dict.fromkeys(("correction", "exponent", "ord", "p"), Treatment.EXPONENT),
}


def checks_indices(op: Op) -> bool:
    return _CHECK_INDICES.fullmatch(short_name(op)) is not None


def holds_indices(parameter: str) -> bool:
    return _INDICES.fullmatch(parameter) is not None


def _is_elementwise(op: Op) -> bool:
    is_named = torch.Tag.pointwise in op.tags or short_name(op) in _ALSO_ELEMENTWISE
    return (
        op.namespace == "aten"
        and is_named
        and len(op._schema.returns) == 1
        and returns_tensors(op)
        and torch.Tag.nondeterministic_seeded not in op.tags
    )


def _treatment(functional: Op, parameter: torch.Argument) -> Treatment:
    kind = base_type(parameter)
    if kind == "Tensor":
        is_indices = str(parameter.type) == "List[Optional[Tensor]]"
        is_operand = short_name(functional) in _TAKE_HOST_OPERANDS and not parameter.is_out
        is_moved = functional.namespace == "aten" and (is_indices or is_operand)
        if is_moved:
            return Treatment.MOVED
        checks = checks_indices(functional)
        is_trusted = holds_indices(parameter.name) and not (checks or parameter.is_out)
        return Treatment.TRUSTED if is_trusted else Treatment.FIXED
    if kind in ("number", "float"):
        is_own = functional in OPERATORS
        if is_own and kind == "number":
            return Treatment.EXPONENT
        return Treatment.RUN_TIME if is_own else _BY_NAME.get(parameter.name, Treatment.RUN_TIME)
    if kind in ("SymInt", "int") and not lowerings_for(functional) and functional not in READERS:
        # A decomposition checks little, so each value is rehearsed. What it calls compiles once.
        return Treatment.FIXED
    if kind == "SymInt":
        is_window = parameter.name in _FIXED_SIZES and "_pad" not in short_name(functional)
        return Treatment.FIXED if is_window and functional not in OPERATORS else Treatment.RUN_TIME
    varies = short_name(functional) == "random" or parameter.name.endswith(("_lengths", "steps"))
    varies = varies or (functional.namespace == "aten" and parameter.name in _VARYING_INTS)
    return Treatment.RUN_TIME if varies and kind == "int" else Treatment.FIXED


def describe(name: str) -> Answer:
    op = overload_named(name)
    form, functional = functional_of(op)
    lowerings = lowerings_for(op)
    is_elementwise = _is_elementwise(functional)
    has_users = functional in USERS
    collapses = is_elementwise and bool(lowerings) and not has_users
    runs_on_cpu = torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CPU")
    is_as_on_cpu = op.namespace == "aten" and short_name(functional) not in _BEYOND_THE_CPU
    # The fallback is a run on the CPU already.
    is_native = form is not Form.PLAIN or bool(implementations_of(op))
    is_rehearsed = runs_on_cpu and is_as_on_cpu and is_native and op not in QUANTIZATION
    is_product = op.namespace == "aten" and short_name(functional) in _PRODUCTS
    is_random = any(each.is_random for each in lowerings)
    hides_writes = "batch_norm" in name
    flags = is_rehearsed, is_elementwise, is_product, collapses, is_random, hides_writes, has_users
    treatments = [_treatment(functional, each) for each in op._schema.arguments]
    return Answer([int(each) for each in (form, *flags, *treatments)], text=functional.name())


def _composites_to_take() -> Iterator[Op]:
    """Those for which a composite kernel would come before ours, and should not."""

    def registered(*keys: str) -> set[str]:
        names = map(torch._C._dispatch_get_registrations_for_dispatch_key, keys)
        return {name for each in names for name in each if name.startswith("aten::")}

    # Its composite kernel calls the `out=` form, which would resize it.
    yield torch.ops.aten.addr_.default
    # Its composite kernel refuses any device that it does not know.
    yield torch.ops.aten.mode.values
    # Their composite kernels call helpers that have no lowering.
    yield from (aten.cummax.out, aten.cummin.out, aten.logcumsumexp.out)
    on_cpu = registered("CPU") - registered("PrivateUse1")
    # These only allocate, and call their `out=` form.
    structured = on_cpu & registered("CompositeExplicitAutogradNonFunctional")
    yield from map(overload_named, sorted(structured))
    composite = registered("CompositeExplicitAutograd", "CompositeImplicitAutograd")
    for op in map(overload_named, sorted(on_cpu & composite - structured)):
        if lowerings_for(op) and not op.is_view:
            yield op
    for packet in (getattr(torch.ops.aten, name) for name in _TAKEN_FROM_COMPOSITES):
        for op in (getattr(packet, overload) for overload in packet.overloads()):
            if op.name() in composite - on_cpu and not op._schema.is_mutable:
                yield op


@functools.cache
def operators_to_take() -> frozenset[Op]:
    """As they were found before the device took them."""
    return frozenset(_composites_to_take())
