"""Writes the ops' type stubs, and their table in the manual, from the compiled op table."""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

from tegula import _core

ROOT = Path(__file__).resolve().parent.parent
STUB = ROOT / "python/tegula/ops.pyi"
NN_STUB = ROOT / "python/tegula/nn/operators.pyi"
MANUAL = ROOT / "docs/operations.md"
TABLE_HEADING = "## All operations\n"

STUB_HEAD = """# Written by tools/describe_ops.py from python/bindings/ops.cpp.
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from tegula._core import Array, DType, Scalar, Tensor
from tegula.results import ValuesAndIndices

Number: TypeAlias = float | np.number[Any] | Scalar | Tensor
Integer: TypeAlias = int | np.integer[Any] | Scalar | Tensor
Operand: TypeAlias = Number | Array
# NumPy's and PyTorch's dtypes serve too.
DTypeLike: TypeAlias = DType | Any
Rounding: TypeAlias = Literal["nearest_even", "nearest_away", "floor", "ceil", "trunc", "odd"]
Precision: TypeAlias = Literal["high", "fast"]
"""
NN_STUB_HEAD = """# Written by tools/describe_ops.py from src/descriptors/operators.h.
from collections.abc import Collection, Sequence
from typing import Any, Literal

from tegula._core import Array, Tensor
from tegula.nn import results
from tegula.nn.quantizers import Dynamic, Static
from tegula.ops import DTypeLike, Integer, Number, Operand
"""
ALIASES = {"dim": "axis", "keepdim": "keepdims"}


def parameters_of(op: _core.Function, spread: bool = False) -> list[str]:
    """The annotated parameters. With `spread`, the last positional one is given item by item."""
    parameters = inspect.signature(op).parameters.values()
    parts: dict[bool, list[str]] = {False: [], True: []}
    for parameter in parameters:
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        annotated = f"{parameter.name}: {op.__annotations__[parameter.name]}{default}"
        parts[parameter.kind is parameter.KEYWORD_ONLY].append(annotated)
    for parameter in parameters:
        if parameter.name in ALIASES and parameter.default is not parameter.empty:
            parts[True].append(
                f"{ALIASES[parameter.name]}: {op.__annotations__[parameter.name]} = ..."
            )
    if spread:
        return [
            *parts[False][:-1],
            "*" + parts[False][-1].split(" | ")[0].split(" = ")[0],
            *parts[True],
        ]
    return [*parts[False], *(["*", *parts[True]] if parts[True] else [])]


def definitions(name: str, op: _core.Function, forms: list[tuple[list[str], str]]) -> str:
    """One `def` for each (parameters, result), as overloads if there are several."""
    decorator = "@overload\n" if len(forms) > 1 else ""
    doc = textwrap.fill(f'"""{op.__doc__}"""', 92, subsequent_indent="    ")
    bodies = [f"\n    {doc}", *[" ..."] * (len(forms) - 1)]
    return "".join(
        f"{decorator}def {name}({', '.join(parameters)}) -> {result}:{body}\n"
        for (parameters, result), body in zip(forms, bodies, strict=True)
    )


def formatted(source: str) -> str:
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(STUB)]
    return subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout


def stub() -> str:
    functions, methods = [], []
    for name, op in _core.ops.items():
        result = op.__annotations__["return"]
        ways = [parameters_of(op, spread) for spread in (False, True)[: 1 + op._last_spreads]]
        first, _, first_type = ways[0][0].partition(": ")
        # On real arrays, an op gives arrays of the caller's kind.
        forms = [(parameters, "Any") for parameters in ways]
        if first_type == "Operand" and result != "Any":
            forms = [([f"{first}: Tensor", *rest[1:]], result) for rest in ways] + forms
        functions.append(definitions(name, op, forms))
        if first_type == "Operand" and name != "view":
            methods.append(definitions(name, op, [(["self", *rest[1:]], result) for rest in ways]))
    body = "".join(f"    {line}\n" for line in "".join(methods).splitlines())
    return formatted(f"{STUB_HEAD}\n{''.join(functions)}\nclass _TensorMethods:\n{body}")


def nn_stub() -> str:
    functions = []
    for name, op in _core.nn.items():
        is_bare = sum(op._fields.values()) == 1
        result = "Any" if is_bare else f"results.{op.__annotations__['return']}"
        functions.append(definitions(name, op, [(parameters_of(op), result)]))
    return formatted(f"{NN_STUB_HEAD}\n{''.join(functions)}")


def as_cell(text: str) -> str:
    return text.replace("|", r"\|")


def manual() -> str:
    rows = [
        f"| `{name}{inspect.signature(op)}` | {as_cell(op.__doc__ or '')} |\n"
        for name, op in _core.ops.items()
    ]
    prose = MANUAL.read_text().partition(TABLE_HEADING)[0]
    return f"{prose}{TABLE_HEADING}\n| Operation | Result |\n| --- | --- |\n{''.join(rows)}"


def main() -> None:
    generated = {STUB: stub(), NN_STUB: nn_stub(), MANUAL: manual()}
    stale = [
        path for path, text in generated.items() if not path.exists() or path.read_text() != text
    ]
    if stale and "--check" in sys.argv:
        sys.exit(f"out of date: {', '.join(path.name for path in stale)}; run `make stubs`")
    for path in stale:
        path.write_text(generated[path])


if __name__ == "__main__":
    main()
