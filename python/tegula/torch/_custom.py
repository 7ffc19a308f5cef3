"""A user's own jit functions as a PyTorch operator."""

import inspect
import keyword
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

import torch

import tegula as tg
from tegula import _core
from tegula._gradients import Rule
from tegula._jit import options_of
from tegula.torch import _autocast, _autograd
from tegula.torch._operator import OPERATORS, Arguments, Operator
from tegula.torch._schema import MASK, REQUIRED, Parameter, parameter_for, requested, schema_of
from tegula.torch._written import plainly_written

_libraries: dict[str, torch.library.Library] = {}


def custom_op(
    name: str,
    forward: Callable[..., Any],
    backward: Callable[..., Any] | None = None,
    *,
    results: Sequence[str] = ("y",),
    writes: Sequence[str] | None = None,
    autocast: Literal["lower_precision", "float32", "promote"] | None = None,
) -> Callable[..., Any]:
    """Registers a jit function, tuned or not, as the operator `name`, such as "mine::swiglu".

    `forward` returns a tensor, or a tuple with one for each name in `results`, or None if that is
    empty. Its parameters are tensors unless their annotations or defaults say otherwise. `writes`
    names those that it writes to; by default, those that its source plainly does.

    Without `backward`, the gradients are derived. That jit function asks for what it needs by the
    names of its parameters: an argument of `forward`, a result such as `y`, or its gradient `dy`.
    It returns a gradient, or None, for each tensor parameter of `forward`. Those that a call does
    not need are not computed.

    `autocast` is what `torch.autocast` casts the float arguments to: its own dtype, float32, or
    the widest among them. By default they are left alone.

    The operator is returned, and is also in `torch.ops`. Using a name again replaces it.
    """
    namespace, short_name = _split(name)
    fields = _checked_results(results)
    if autocast not in (None, *_autocast.POLICIES):
        raise tg.InvalidValueError(
            f"[custom_op] autocast must be None or one of {', '.join(_autocast.POLICIES)}, "
            f"got {autocast!r}"
        )
    parameters = [parameter_for("custom_op", each) for each in _parameters_of("forward", forward)]
    if not any(each.type == "Tensor" for each in parameters):
        raise tg.InvalidTypeError("[custom_op] forward needs a tensor that is not optional")
    _require_distinct(parameters, fields)
    tensors = [each.name for each in parameters if each.is_tensor]
    written = _checked_writes(writes, forward, tensors)
    if written and autocast is not None:
        raise tg.InvalidValueError("[custom_op] autocast would lose the writes to what it casts")
    gradients = ["d" + each for each in tensors]
    wanted = [] if backward is None else _backward_parameters(backward, parameters, fields)
    declared = [
        each.written_as(f"w{place}") if each.name in written else each
        for place, each in enumerate(parameters)
    ]
    _require_schema(short_name, declared, fields)
    _require_schema(short_name, wanted, gradients)
    backward_name = short_name + "_backward"

    def plain_forward(arguments: Arguments) -> Sequence[tg.Tensor | None]:
        return _run(short_name, forward, arguments, fields, written, allows_none=False)

    def pull(arguments: Arguments) -> Arguments:
        assert backward is not None
        given = _run(backward_name, backward, arguments, gradients, (), allows_none=True)
        return dict(zip(tensors, given, strict=True))

    def run_forward(arguments: Arguments) -> Sequence[tg.Tensor | None]:
        if backward is None:
            return plain_forward(arguments)
        optional = {each.name: each.type == "Tensor?" for each in wanted}
        return Rule(short_name, fields, optional, pull).apply(plain_forward, arguments)

    def run_backward(arguments: Arguments) -> Sequence[tg.Tensor | None]:
        needed = requested(backward_name, gradients, arguments.pop(MASK.name))
        results = zip(gradients, pull(arguments).values(), strict=True)
        return [result if needed is None or field in needed else None for field, result in results]

    library = _new_library(namespace, short_name, backward_name)
    operator = Operator(library, short_name, declared, fields, run_forward, **_options(forward))
    operator.reads_own_writes = bool(written)
    _autograd.serve_torch_func(operator)
    if backward is None or written:
        _autograd.derive_backward(operator)
    else:
        gradient = Operator(
            library, backward_name, [*wanted, MASK], gradients, run_backward, **_options(backward)
        )
        _autograd.differentiate_by(_autograd.Derivative(operator, gradient))
        _autograd.refuse_backward(gradient)
    if autocast is not None:
        _autocast.cast_by(operator, _autocast.POLICIES[autocast])
    return operator.overload


def _is_name(text: object) -> bool:
    return (
        isinstance(text, str)
        and text.isascii()
        and text.isidentifier()
        and not keyword.iskeyword(text)
    )


def _split(name: str) -> tuple[str, str]:
    parts = name.split("::") if isinstance(name, str) else []
    if len(parts) != 2 or not all(map(_is_name, parts)):
        raise tg.InvalidValueError(
            f"[custom_op] the name must look like 'my_library::my_op', got {name!r}"
        )
    if parts[0] in ("tegula", "aten", "prim", "prims"):
        raise tg.InvalidValueError(f"[custom_op] the namespace '{parts[0]}' is taken. Use your own")
    return parts[0], parts[1]


def _checked_results(results: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(results, tuple | list) or not all(map(_is_name, results)):
        raise tg.InvalidValueError(
            f"[custom_op] results must be a tuple of names, such as ('y', 'rstd'), got {results!r}"
        )
    return tuple(results)


def _checked_writes(
    writes: Sequence[str] | None, forward: Callable[..., Any], tensors: Sequence[str]
) -> Collection[str]:
    if writes is None:
        return plainly_written(forward).intersection(tensors)
    if not isinstance(writes, tuple | list) or not all(each in tensors for each in writes):
        raise tg.InvalidValueError(
            f"[custom_op] writes must be a tuple of some of {', '.join(tensors)}, got {writes!r}"
        )
    return writes


def _parameters_of(role: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    if not isinstance(function, tg.Function | tg.Tuned):
        raise tg.InvalidTypeError(f"[custom_op] {role} must be a tg.jit function, got {function!r}")
    try:
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
    except NameError as error:
        raise tg.InvalidTypeError(f"[custom_op] in an annotation of {role}, {error}") from error
    if any(each.kind is each.POSITIONAL_ONLY for each in parameters):
        raise tg.InvalidTypeError(f"[custom_op] {role} cannot have positional-only parameters")
    return [each for each in parameters if each.name not in _candidates_of(function)]


def _require_distinct(parameters: Sequence[Parameter], fields: Sequence[str]) -> None:
    names = [each.name for each in parameters] + [*fields] + ["d" + field for field in fields]
    for name in names:
        if name == MASK.name:
            raise tg.InvalidValueError(f"[custom_op] the name '{name}' is kept for output masks")
        if names.count(name) > 1:
            raise tg.InvalidValueError(
                f"[custom_op] '{name}' names more than one of forward's parameters, its results "
                f"({', '.join(fields)}) and their gradients. Choose other names in `results`"
            )


def _backward_parameters(
    backward: Callable[..., Any], parameters: Sequence[Parameter], fields: Sequence[str]
) -> list[Parameter]:
    types = {each.name: each.type for each in parameters}
    types |= {prefix + field: "Tensor" for prefix in ("", "d") for field in fields}
    incoming = ["d" + field for field in fields]
    wanted = []
    for each in _parameters_of("backward", backward):
        if each.name not in types or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise tg.InvalidValueError(
                f"[custom_op] backward's parameter '{each}' is not one of forward's, a result or "
                f"the gradient of one. It can ask for {', '.join(types)}"
            )
        is_optional = each.name in incoming and each.default is None
        kind = "Tensor?" if is_optional else types[each.name]
        wanted.append(Parameter(each.name, kind, REQUIRED, each.kind is each.KEYWORD_ONLY))
    if not any(each.name in incoming for each in wanted):
        raise tg.InvalidValueError(
            f"[custom_op] backward must take the gradient of a result: {' or '.join(incoming)}"
        )
    return wanted


def _require_schema(name: str, parameters: Sequence[Parameter], fields: Sequence[str]) -> None:
    schema = name + schema_of(parameters, fields)
    try:
        torch._C.parse_schema(schema)
    except (RuntimeError, ValueError, IndexError) as error:
        raise tg.InvalidValueError(
            f"[custom_op] PyTorch refuses the schema {schema}. A default must be a finite constant "
            "of its parameter's type"
        ) from error


def _new_library(namespace: str, name: str, backward_name: str) -> torch.library.Library:
    earlier = _libraries.pop(f"{namespace}::{name}", None)
    if earlier is not None:
        for overload in [key for key, each in OPERATORS.items() if each.library is earlier]:
            del OPERATORS[overload]
        earlier._destroy()
    for each in (name, backward_name):
        if torch._C._jit_get_schemas_for_operator(f"{namespace}::{each}"):
            raise tg.InvalidValueError(
                f"[custom_op] PyTorch already has an operator {namespace}::{each}"
            )
    library = _libraries[f"{namespace}::{name}"] = torch.library.Library(namespace, "FRAGMENT")
    return library


def _candidates_of(function: Callable[..., Any]) -> Mapping[str, Sequence[Any]]:
    return function._candidates if isinstance(function, tg.Tuned) else {}


def _options(function: Callable[..., Any]) -> dict[str, Any]:
    plain = function._function if isinstance(function, tg.Tuned) else function
    return options_of(plain) | {"candidates": _candidates_of(function)}


def _run(
    name: str,
    function: Callable[..., Any],
    arguments: Arguments,
    fields: Sequence[str],
    written: Collection[str],
    allows_none: bool,
) -> Sequence[tg.Tensor | None]:
    """Traces the user's function, and holds it to the schema."""
    tensors = {k: v for k, v in arguments.items() if isinstance(v, tg.Tensor)}
    before = {key: _core.last_write(tensor) for key, tensor in tensors.items()}
    # The dispatcher makes lists of tuples.
    returned = function(**{k: tuple(v) if isinstance(v, list) else v for k, v in arguments.items()})
    # In a graph, an argument may be another view of what is written.
    allowed = {_core.last_write(tensors[key]) for key in written if key in tensors}
    for key, tensor in tensors.items():
        if _core.last_write(tensor) not in (before[key], *allowed):
            way = "Return a new tensor" if allows_none else f"Declare it with writes=('{key}',)"
            raise tg.TraceError(f"[{name}] wrote to an argument, '{key}'. {way}")
    given = list(returned) if isinstance(returned, tuple | list) else [returned]
    if returned is None and not fields:
        return []
    kinds = (tg.Tensor, type(None)) if allows_none else tg.Tensor
    if len(given) != len(fields) or not all(isinstance(each, kinds) for each in given):
        raise tg.InvalidTypeError(
            f"[{name}] must return a tensor{' or None' if allows_none else ''} for each of "
            f"({', '.join(fields)}), but returned ({', '.join(type(x).__name__ for x in given)})"
        )
    return given
