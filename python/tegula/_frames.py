"""Whether the body of a branch was left by a jump."""

import ast
import dis
import functools
import linecache
from collections.abc import Iterator
from types import CodeType, FrameType

_BEFORE_EXIT = ("LOAD_CONST", "LOAD_COMMON_CONSTANT", "DUP_TOP", "POP_BLOCK")


def early_exit(frame: FrameType, line: int) -> int | None:
    """The line of a jump out of the `with` statement at `line`, which `frame` is now leaving."""
    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    for node in _with_statements(source):
        if any(
            item.context_expr.lineno <= line <= (item.context_expr.end_lineno or 0)
            for item in node.items
        ):
            return next(_jumps(node, in_loop=False), None)
    # Without the source, go by the bytecode. A jump leaves a marker, or moves the result aside,
    # just before the exit is called.
    for instruction in reversed(_instructions(frame.f_code)):
        is_call = instruction.opname in _BEFORE_EXIT or "CALL" in instruction.opname
        if instruction.offset < frame.f_lasti and not is_call:
            return line if instruction.opname in ("NOP", "SWAP", "ROT_TWO") else None
    return None


@functools.lru_cache(maxsize=8)
def _with_statements(source: str) -> list[ast.With]:
    try:
        return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.With)]
    except SyntaxError:
        return []


@functools.lru_cache(maxsize=8)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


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
