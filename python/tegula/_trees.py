"""The tensors within arguments and results, which may nest in containers."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tegula import _core
from tegula._core import Tensor
from tegula.arguments import Constant


def is_traced(leaf: object) -> bool:
    return type(leaf) is Tensor


def traced_in(tree: object) -> list[Tensor]:
    return list(filter(is_traced, _core.leaves_of(tree)))


def replaced(leaves: Iterable[Any], test: Callable[[Any], bool], new: Iterable[Any]) -> list[Any]:
    """`leaves`, with the next of `new` for each that passes the test."""
    following = iter(new)
    return [next(following) if test(leaf) else leaf for leaf in leaves]


def call_on(function: Callable[[Any], Any], tree: object, tensors: Iterable[Tensor]) -> Any:
    """`function(tree)`, with other tensors in the tree."""
    leaves = replaced(_core.leaves_of(tree), is_traced, tensors)
    return _core.call_with_leaves(function, tree, leaves)


class Nesting(Constant):
    """The containers of a tree, and where its tensors lie among its other leaves."""

    def __init__(self, tree: object, is_tensor: Sequence[bool]) -> None:
        self._is_tensor = is_tensor
        self._containers = _core.with_leaves(tree, [object()] * len(is_tensor))

    def around(self, tensors: Iterable[Any], others: Iterable[Any]) -> Any:
        sources = iter(others), iter(tensors)
        leaves = list(map(next, map(sources.__getitem__, self._is_tensor)))
        return _core.with_leaves(self._containers, leaves)


def take_apart(
    tree: object, test: Callable[[Any], bool] = is_traced
) -> tuple[Nesting, list[Any], list[Any]]:
    """Its nesting, its tensors, and its other leaves."""
    leaves = _core.leaves_of(tree)
    return (
        Nesting(tree, list(map(test, leaves))),
        list(filter(test, leaves)),
        [leaf for leaf in leaves if not test(leaf)],
    )
