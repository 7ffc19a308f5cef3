"""One call as a jit function of its arrays and run-time numbers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

import tegula as tg
from tegula import _core
from tegula.torch.device._dispatch.formats import blocks_like
from tegula.torch.device._dispatch.schemas import as_call, base_type, memory_order
from tegula.torch.lowering.forms import Form, functional_of
from tegula.torch.lowering.operands import convert, dtype_of, wrapped
from tegula.torch.lowering.table import Lowering, Op, Randomness

_BLOCKED = "BLT"


class _Slot(NamedTuple):
    """An argument that arrives at launch. `Call` in `call.h` explains the roles."""

    role: str
    dtype: torch.dtype | None = None


class _Result(NamedTuple):
    dtype: torch.dtype
    order: tuple[int, ...]


class _Recipe(NamedTuple):
    """All that a trace depends on, but for the arrays."""

    op: Op
    lowering: Lowering
    arguments: dict[str, Any]
    results: list[_Result | None] | None
    """Nothing if the lowering knows best."""
    destination: int | None
    """The array that takes the result."""
    dynamic: bool
    default_dtype: torch.dtype


def leaves_of(arguments: Sequence[Any]) -> Iterator[Any]:
    for value in arguments:
        yield from value if isinstance(value, list) else [value]


def _map_leaves(change: Callable[[Any], Any], value: Any) -> Any:
    return [change(item) for item in value] if isinstance(value, list) else change(value)


def _trace(recipe: _Recipe, arrays: Sequence[tg.Tensor], scalars: Sequence[Any]) -> Any:
    next_array, next_scalar = iter(arrays), iter(scalars)
    randomness = None
    if recipe.lowering.is_random:
        randomness = Randomness(tg.full((), next(next_scalar), dtype=tg.int64))

    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, _Slot):
            return leaf
        if leaf.role == "A":
            return next(next_array)
        if leaf.role in _BLOCKED:
            sizes = next(next_scalar), next(next_scalar)
            if leaf.role == "T":
                return tg.from_blocked(next(next_array), sizes[::-1]).mT
            return tg.from_blocked(next(next_array), sizes)
        number = next(next_scalar)
        return number if leaf.dtype is None else wrapped(number, dtype_of(leaf.dtype))

    arguments = {name: _map_leaves(fill, value) for name, value in recipe.arguments.items()}
    gives_blocks = any(each == _Slot("L") for each in recipe.arguments.values())
    for each in () if recipe.dynamic else recipe.op._schema.arguments:
        if base_type(each) == "SymInt" and arguments[each.name] is not None:
            arguments[each.name] = _map_leaves(int, arguments[each.name])
    with _core.blaming(recipe.op.name(), "", 0):
        returned = recipe.lowering.apply(
            *as_call(functional_of(recipe.op)[1], arguments), randomness
        )
        if recipe.destination is not None:
            destination = arrays[recipe.destination]
            if returned is not None:
                result = convert(returned, destination.dtype)
                tg.copy_(destination, tg.to_blocked(result) if gives_blocks else result)
            return ()
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        for place, wanted in enumerate(recipe.results or ()):
            if wanted is None or results[place] is None:
                results[place] = None
            else:
                result = convert(results[place], wanted.dtype)
                results[place] = tg.with_dim_order(result, wanted.order or [*range(result.ndim)])
        if gives_blocks:
            results = [tg.to_blocked(results[0])]
        made = iter(_core.unaliased([each for each in results if each is not None]))
        return [each if each is None else next(made) for each in results]


class _Traced(NamedTuple):
    function: tg.Function
    is_defined: list[bool]
    """Of each result, once it has been traced."""


_traced: dict[tuple[Lowering, str], _Traced] = {}


def _function_for(recipe: _Recipe) -> _Traced:
    # By its text, in which 1, 1.0 and True differ.
    key = recipe.lowering, repr(recipe)
    if key not in _traced:
        is_defined: list[bool] = []

        def plan(arrays: list[tg.Tensor], *scalars: tg.Size) -> Any:
            results = _trace(recipe, arrays, scalars)
            is_defined[:] = [each is not None for each in results]
            return results

        # A `custom_op` is inlined here, so its own option would count for nothing.
        order: Any = getattr(recipe.lowering.function, "_order", "contiguous")
        function = tg.jit(plan, dynamic=recipe.dynamic, order=order)
        _traced.setdefault(key, _Traced(function, is_defined))
    return _traced[key]


def _placeholder(x: torch.Tensor, role: str, gpu: int) -> _core.Placeholder:
    like = x if role == "A" else blocks_like(x.mT if role == "T" else x)
    return _core.Placeholder(x.dtype, like.shape, like.stride(), gpu, x.data_ptr(), on_device=True)


def compile_plan(
    op: Op,
    lowering: Lowering,
    roles: str,
    arguments: dict[str, Any],
    expected: Sequence[torch.Tensor | None],
    destination: torch.Tensor | None,
    gpu: int,
    dynamic: bool,
) -> list[int]:
    """The plan's handle, and then whether each result is defined."""
    arrays: list[_core.Placeholder] = []
    scalars: list[float] = [0] if lowering.is_random else []
    next_role = iter(roles)

    def take(leaf: Any) -> Any:
        role = next(next_role)
        if role == "C":
            return None if isinstance(leaf, torch.Generator | torch.device) else leaf
        if role == "A" or role in _BLOCKED:
            arrays.append(_placeholder(leaf, role, gpu))
            scalars.extend(leaf.shape[-2:] if role in _BLOCKED else ())
            return _Slot(role)
        number = leaf.item() if role == "H" else leaf
        scalars.append(number if isinstance(number, float) else int(number))
        return _Slot(role, leaf.dtype if role == "H" else None)

    slots = {name: _map_leaves(take, value) for name, value in arguments.items()}
    form = functional_of(op)[0]
    if destination is not None and form is Form.PLAIN:
        arrays.append(_placeholder(destination, "A", gpu))
    results = None
    if form is Form.IN_PLACE or destination is not None:
        place = 0 if form is Form.IN_PLACE else len(arrays) - 1
    else:
        place = None
        results = [x if x is None else _Result(x.dtype, memory_order(x)) for x in expected] or None

    recipe = _Recipe(op, lowering, slots, results, place, dynamic, torch.get_default_dtype())
    function, is_defined = _function_for(recipe)
    handle = _core.device_plan(function.compile(arrays, *scalars))
    return [handle, *map(int, is_defined)]
