"""An operator's parameters and results, in the types of PyTorch's schemas."""

import dataclasses
import inspect
import string
import types
import typing
from collections.abc import Sequence
from typing import Any

import torch

import tegula as tg
from tegula.torch._dtypes import torch_dtype

REQUIRED: Any = inspect.Parameter.empty

_TYPES: dict[object, str] = {
    tg.Tensor: "Tensor",
    torch.Tensor: "Tensor",
    float: "float",
    int: "int",
    tg.Size: "SymInt",
    bool: "bool",
    str: "str",
    tg.DType: "ScalarType",
    torch.dtype: "ScalarType",
}
_RUN_TIME_TYPES = ("SymInt", "SymInt?", "SymInt[]")


@dataclasses.dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    default: object = REQUIRED
    keyword_only: bool = False

    @property
    def is_tensor(self) -> bool:
        return self.type in ("Tensor", "Tensor?")

    def written_as(self, alias: str) -> "Parameter":
        return dataclasses.replace(self, type=self.type.replace("Tensor", f"Tensor({alias}!)"))

    def __str__(self) -> str:
        default = "" if self.default is REQUIRED else f"={_spell(self.default)}"
        return f"{self.type} {self.name}{default}"


MASK = Parameter("outputs", "bool[]?", None, keyword_only=True)


def destinations_for(fields: Sequence[str]) -> list[Parameter]:
    """One for each field, since torch.compile cannot functionalise a list that holds a None."""
    if len(fields) == 1:
        return [Parameter("out", "Tensor(a!)", keyword_only=True)]
    return [
        Parameter("out_" + field, f"Tensor({alias}!)?", None, keyword_only=True)
        for field, alias in zip(fields, string.ascii_lowercase, strict=False)
    ]


def requested(
    operator: str, fields: Sequence[str], mask: Sequence[bool] | None
) -> list[str] | None:
    """The fields that a mask names, if there is one."""
    if mask is None:
        return None
    if len(mask) != len(fields):
        raise tg.InvalidValueError(
            f"[{operator}] outputs must have one item for each of ({', '.join(fields)}), but has "
            f"{len(mask)}"
        )
    return [field for field, on in zip(fields, mask, strict=True) if on]


def parameter_for(operator: str, given: inspect.Parameter, kind: str | None = None) -> Parameter:
    """Unless `kind` gives its type, that follows the annotation, else the default."""
    kind = kind or _type_of(given)
    default = given.default
    if kind is None or given.kind in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
        raise tg.InvalidTypeError(
            f"[{operator}] an operator cannot have the parameter '{given}'. It takes tensors, "
            "floats, ints, tg.Size, bools, strings, dtypes and sequences of ints or floats, each "
            "of which may be optional"
        )
    if default is None:
        kind = kind.removesuffix("?") + "?"
    elif default is not REQUIRED:
        if kind.startswith("ScalarType"):
            default = torch_dtype(default) or default
        elif kind in ("float", "float?") and isinstance(default, int):
            default = float(default)
    return Parameter(given.name, kind, default, given.kind is given.KEYWORD_ONLY)


def schema_of(parameters: Sequence[Parameter], fields: Sequence[str]) -> str:
    """What follows the name in a schema."""
    positional = [str(each) for each in parameters if not each.keyword_only]
    keywords = [str(each) for each in parameters if each.keyword_only]
    listed = ", ".join([*positional, "*", *keywords] if keywords else positional)
    results = ", ".join(f"Tensor {field}" for field in fields)
    return f"({listed}) -> " + ("Tensor" if len(fields) == 1 else f"({results})")


def signature_of(parameters: Sequence[Parameter]) -> inspect.Signature:
    """As `tg.jit` needs it."""
    made = inspect.Parameter
    return inspect.Signature(
        [
            made(
                each.name,
                made.KEYWORD_ONLY if each.keyword_only else made.POSITIONAL_OR_KEYWORD,
                default=each.default,
                annotation=tg.Size if each.type in _RUN_TIME_TYPES else made.empty,
            )
            for each in parameters
        ]
    )


def _type_of(given: inspect.Parameter) -> str | None:
    if given.annotation is not given.empty:
        return _annotated_type(given.annotation)
    default = given.default
    if default is None or default is given.empty:
        return "Tensor"
    if isinstance(default, tuple | list):
        return "float[]" if any(isinstance(item, float) for item in default) else "int[]"
    return _TYPES.get(type(default))


def _annotated_type(annotation: object) -> str | None:
    origin = typing.get_origin(annotation)
    parts = [part for part in typing.get_args(annotation) if part is not ...]
    if origin in (typing.Union, types.UnionType):
        others = [part for part in parts if part is not types.NoneType]
        inner = _annotated_type(others[0]) if len(others) == 1 else None
        return inner and inner + "?"
    if origin in (tuple, list, Sequence):
        is_numbers = set(parts) in ({int}, {float})
        return _TYPES[parts[0]] + "[]" if is_numbers else None
    if origin is typing.Literal:
        kinds = {type(part) for part in parts}
        return _TYPES.get(kinds.pop()) if len(kinds) == 1 else None
    return next((name for known, name in _TYPES.items() if known == annotation), None)


def _spell(default: object) -> str:
    if isinstance(default, torch.dtype):
        return str(default).removeprefix("torch.")
    if isinstance(default, str):
        return '"' + default.replace("\\", "\\\\").replace('"', '\\"') + '"'
    if isinstance(default, tuple | list):
        return f"[{', '.join(map(_spell, default))}]"
    return repr(default)
