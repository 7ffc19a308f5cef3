"""What the body of a loop or branch did to the Python function around it."""

import ast
import ctypes
import dis
import functools
import linecache
import sys
from collections.abc import Iterator
from types import FrameType


def own_variables(frame: FrameType) -> dict[str, object]:
    """The function's variables, without those that it shares with a function around it."""
    code = frame.f_code
    values = frame.f_locals
    return {name: values[name] for name in code.co_varnames + code.co_cellvars if name in values}


def assign(frame: FrameType, values: dict[str, object]) -> None:
    if not values:
        return
    frame.f_locals.update(values)
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def early_exit(frame: FrameType, line: int) -> int | None:
    """The line of a jump out of the `with` statement at `line`, which `frame` is now leaving."""
    tree = _parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    for node in ast.walk(tree):
        if isinstance(node, ast.With) and any(
            item.context_expr.lineno <= line <= (item.context_expr.end_lineno or 0)
            for item in node.items
        ):
            return next(_jumps(node, in_loop=False), None)
    # Without the source, go by the bytecode. A jump leaves a marker, or moves the result aside,
    # just before the exit is called.
    for instruction in reversed(list(dis.get_instructions(frame.f_code))):
        is_call = instruction.opname in ("LOAD_CONST", "DUP_TOP", "PRECALL", "POP_BLOCK")
        if instruction.offset < frame.f_lasti and not (is_call or "CALL" in instruction.opname):
            return line if instruction.opname in ("NOP", "SWAP", "ROT_TWO") else None
    return None


@functools.lru_cache(maxsize=8)
def _parse(source: str) -> ast.AST:
    try:
        return ast.parse(source)
    except SyntaxError:
        return ast.parse("")


def _jumps(node: ast.AST, in_loop: bool) -> Iterator[int]:
    if isinstance(node, ast.Return) or (
        isinstance(node, (ast.Break, ast.Continue)) and not in_loop
    ):
        yield node.lineno
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
        return
    for child in ast.iter_child_nodes(node):
        is_body = isinstance(node, (ast.For, ast.While)) and child in node.body
        yield from _jumps(child, in_loop or is_body)
