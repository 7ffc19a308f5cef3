"""Which parameters a function's source plainly writes to. A schema must say so before any trace."""

import ast
import inspect
import textwrap
import tokenize
from collections.abc import Callable
from typing import Any


def _root(node: ast.AST) -> str | None:
    """The variable that the expression may be a view of."""
    if isinstance(node, ast.Subscript | ast.Attribute):
        return _root(node.value)
    return node.id if isinstance(node, ast.Name) else None


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.AugAssign):
        return [node.target]
    if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
        return [node.value]
    if not isinstance(node, ast.Call):
        return []
    name = getattr(node.func, "attr", getattr(node.func, "id", ""))
    if not name.endswith("_") or name.endswith("__"):
        return [each.value for each in node.keywords if each.arg == "out"]
    is_method = isinstance(node.func, ast.Attribute) and _root(node.func) not in (
        "tg",
        "tegula",
        "torch",
    )
    return [node.func] if is_method else node.args[:1]


def plainly_written(function: Callable[..., Any]) -> set[str]:
    """Those that are never given another value. Tracing refuses any write that this misses."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(inspect.unwrap(function))))
    except (OSError, TypeError, SyntaxError, tokenize.TokenError):
        return set()
    nodes = list(ast.walk(tree))
    updated = {node.target for node in nodes if isinstance(node, ast.AugAssign)}
    assigned = {
        node.id
        for node in nodes
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node not in updated
    }
    roots = {_root(target) for node in nodes for target in _targets(node)}
    return {name for name in roots if name is not None} - assigned
